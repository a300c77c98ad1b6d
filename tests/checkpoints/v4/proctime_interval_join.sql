CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), arrival AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT a.id, b.id AS other FROM orders a JOIN orders b ON a.items = b.items AND a.id < b.id
AND b.arrival BETWEEN a.arrival - INTERVAL '36500' DAY(5) AND a.arrival + INTERVAL '36500' DAY(5);
