CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT window_start, window_end, currency, SUM(items) AS items
FROM SESSION(TABLE orders PARTITION BY currency, DESCRIPTOR(ts), INTERVAL '9' SECOND) GROUP BY window_start, window_end, currency;
