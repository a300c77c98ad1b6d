CREATE TABLE rates (
  currency STRING PRIMARY KEY NOT ENFORCED, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
) WITH ('connector' = 'filesystem', 'path' = '../v1/data/rates.json', 'format' = 'debezium-json');

SELECT COUNT(DISTINCT rate) AS n, MIN(rate) AS least, SUM(rate) AS total, LISTAGG(currency) AS names FROM rates;
