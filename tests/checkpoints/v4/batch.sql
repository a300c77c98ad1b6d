CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SET 'execution.runtime-mode' = 'batch';
SELECT items, SUM(price) AS total, LEAD(items) OVER (ORDER BY items) AS larger FROM orders GROUP BY items ORDER BY total;
