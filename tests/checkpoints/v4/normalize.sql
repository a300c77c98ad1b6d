CREATE TABLE rates (
  currency STRING PRIMARY KEY NOT ENFORCED, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/rates.json', 'format' = 'debezium-json');

SET 'table.exec.source.cdc-events-duplicate' = 'true';
SELECT currency, rate FROM rates;
