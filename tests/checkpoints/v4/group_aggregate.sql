CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

SELECT currency, COUNT(*) AS n, COUNT(DISTINCT items) AS sizes, SUM(items) AS items, AVG(price) AS price,
  SUM(CAST(price AS DOUBLE)) AS total, VAR_POP(CAST(items AS DOUBLE)) AS spread, MIN(ts) AS since,
  MAX(CAST(id AS STRING)) AS greatest, LAST_VALUE(id) AS latest, LISTAGG(CAST(id AS STRING)) AS ids, COLLECT(items) AS counts
FROM orders GROUP BY currency;
