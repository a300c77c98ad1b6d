SET 'table.exec.state.memory-limit' = '1b';

CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');
CREATE TABLE rates (
  currency STRING PRIMARY KEY NOT ENFORCED, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/rates.json', 'format' = 'debezium-json');

-- Under this limit the join, the aggregates and the Top-N all keep pages.
SELECT * FROM (
  SELECT o.id, COUNT(DISTINCT r.rate) AS rates, MAX(r.rate) AS best FROM orders o LEFT JOIN rates r ON o.items < r.rate GROUP BY o.id
) ORDER BY rates DESC, id DESC LIMIT 2;
