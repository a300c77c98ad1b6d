SET 'execution.checkpointing.dir' = 'state';
SET 'execution.checkpointing.interval' = '1 h';

CREATE TABLE input (n INT) WITH (
  'connector' = 'kafka', 'topic' = 'in', 'properties.bootstrap.servers' = '${BROKERS}', 'format' = 'csv',
  'scan.startup.mode' = 'earliest-offset'
);

CREATE TABLE output (
  k STRING, v STRING, topic STRING METADATA, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  headers MAP<STRING, STRING> METADATA
) WITH (
  'connector' = 'kafka', 'topic' = 'even;odd', 'properties.bootstrap.servers' = '${BROKERS}',
  'key.format' = 'raw', 'key.fields' = 'k', 'value.format' = 'raw', 'value.fields-include' = 'EXCEPT_KEY',
  'sink.delivery-guarantee' = 'exactly-once'
);

INSERT INTO output
SELECT 'k' || CAST(n AS STRING), NULLIF(REPEAT(CAST(n AS STRING), 200), REPEAT('3', 200)), IF(n % 2 = 0, 'even', 'odd'),
  TO_TIMESTAMP_LTZ(n * 1000, 3), MAP['n', CAST(n AS STRING)]
FROM input;
