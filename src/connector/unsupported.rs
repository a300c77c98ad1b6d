//! Flink's well-known connectors that are not built in, and the nearest way to do without each.

use crate::error::Error;

/// A connector is known by a word of its name, as `mysql-cdc` and `elasticsearch-7` are.
const ABSENT: &[(&[&str], &str)] = &[
    (
        &["cdc"],
        "let Debezium write the changes to Kafka, and read them with 'kafka' and the format 'debezium-json'",
    ),
    (
        &["iceberg", "paimon", "hudi", "delta", "hive", "fluss"],
        "for a lakehouse table, use 'filesystem' with the format 'parquet'",
    ),
    (
        &["kinesis", "firehose", "pulsar", "rabbitmq", "pubsub", "rocketmq", "sqs", "mqtt", "confluent"],
        "use 'kafka', or hand the messages in as a stream from Rust",
    ),
    (
        &[
            "elasticsearch",
            "opensearch",
            "hbase",
            "mongodb",
            "cassandra",
            "dynamodb",
            "redis",
            "clickhouse",
            "doris",
            "starrocks",
            "kudu",
            "bigquery",
        ],
        "write to 'upsert-kafka' or 'filesystem' and load from there, or use 'jdbc' with PostgreSQL",
    ),
    (
        &["socket", "http", "rest"],
        "hand the records in as a stream from Rust, or read a pipe with 'filesystem'",
    ),
];

pub(crate) fn unsupported_connector_error(name: &str) -> Option<Error> {
    let lower = name.trim().to_lowercase();
    let (_, instead) = ABSENT.iter().find(|(words, _)| lower.split('-').any(|word| words.contains(&word)))?;
    Some(Error::unsupported(format!("the connector '{name}'")).hint(*instead))
}
