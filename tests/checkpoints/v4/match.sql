CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT * FROM orders MATCH_RECOGNIZE (
  PARTITION BY currency ORDER BY ts MEASURES A.id AS first_id, COUNT(B.id) AS dearer, C.id AS last_id
  AFTER MATCH SKIP TO NEXT ROW PATTERN (A B* C) WITHIN INTERVAL '40' SECOND
  DEFINE B AS B.price > A.price, C AS C.price <= A.price
);
