CREATE TABLE orders (
  id INT, currency STRING, items INT, price DECIMAL(6, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/orders.csv', 'format' = 'csv');

CREATE VIEW tumbled AS SELECT * FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '25' SECOND);
SELECT a.id, b.id AS other FROM tumbled a JOIN tumbled b
ON a.items = b.items AND a.id < b.id AND a.window_start = b.window_start AND a.window_end = b.window_end;
