CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), arrival AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT currency, SUM(items) AS items
FROM SESSION(TABLE orders PARTITION BY currency, DESCRIPTOR(arrival), INTERVAL '36500' DAY(5))
GROUP BY window_start, window_end, currency;
