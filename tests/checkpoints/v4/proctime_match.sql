CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), arrival AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT * FROM orders MATCH_RECOGNIZE (
  PARTITION BY currency ORDER BY arrival MEASURES COUNT(A.id) AS n
  AFTER MATCH SKIP PAST LAST ROW PATTERN (A{3}) DEFINE A AS A.items > 0
);
