CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), arrival AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT id FROM orders ORDER BY arrival;
