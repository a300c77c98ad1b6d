CREATE TABLE seats (person INT, seat STRING, PRIMARY KEY (person) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '../v1/data/seats.json', 'format' = 'debezium-json');

CREATE TABLE holders (seat STRING, person INT, PRIMARY KEY (seat) NOT ENFORCED) WITH (
  'connector' = 'upsert-kafka', 'topic' = 'holders', 'properties.bootstrap.servers' = 'MOCK_BROKERS',
  'key.format' = 'json', 'value.format' = 'json', 'scan.bounded.mode' = 'latest-offset'
);

-- In the second half each seat's latest holder leaves, and only the checkpoint knows the one before.
INSERT INTO holders SELECT seat, person FROM seats;
SELECT * FROM holders;
