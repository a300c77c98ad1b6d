CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT id, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY currency ORDER BY price DESC) AS place FROM orders)
WHERE place <= 3;
