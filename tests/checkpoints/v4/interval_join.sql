CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT a.id, b.id AS later FROM orders a LEFT JOIN orders b
ON a.currency = b.currency AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '10' SECOND;
