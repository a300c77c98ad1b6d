//! Reads the logical type of an Avro scalar, which says what the value means beyond how it is encoded: that
//! an `int` is a date, for example.

use arrow::datatypes::TimeUnit;
use serde_json::Value;

use super::scalar::Encoding;

/// The meaning of a scalar, as given by its `logicalType` or by a name that Kafka Connect left in the schema.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LogicalType {
    /// The schema gives the value no further meaning.
    Plain,
    /// A date. Like a time and a timestamp, it is encoded as a count, or as a string in ISO 8601.
    Date,
    Time(TimeUnit),
    Timestamp {
        unit: TimeUnit,
        is_instant: bool,
    },
    Decimal {
        precision: u64,
        scale: i32,
    },
    /// A decimal in which each value has a scale of its own.
    VariableDecimal,
    Uuid,
}

impl LogicalType {
    pub fn of(schema: &Value, encoding: Encoding) -> Self {
        logical_type(schema, encoding).or_else(|| connect_type(schema, encoding)).unwrap_or(Self::Plain)
    }
}

/// Reads the `logicalType` attribute. The specification tells a reader to ignore one that is unknown or
/// invalid.
fn logical_type(schema: &Value, encoding: Encoding) -> Option<LogicalType> {
    use Encoding::{Bytes, Fixed, Int, Long};
    let name = schema["logicalType"].as_str()?;
    Some(match (name, encoding) {
        ("date", Int) => LogicalType::Date,
        ("time-millis", Int) => LogicalType::Time(TimeUnit::Millisecond),
        ("time-micros", Long) => LogicalType::Time(TimeUnit::Microsecond),
        ("uuid", Fixed(16)) => LogicalType::Uuid,
        ("big-decimal", Bytes) => LogicalType::VariableDecimal,
        ("decimal", Bytes | Fixed(_)) => {
            let (precision, scale) =
                (schema["precision"].as_u64()?, schema.get("scale").map_or(Some(0), Value::as_u64)?);
            let room = match encoding {
                Fixed(size) => ((8.0 * size as f64 - 1.0) * std::f64::consts::LOG10_2) as u64,
                _ => u64::MAX,
            };
            ((1..=room).contains(&precision) && scale <= precision).then_some(())?;
            LogicalType::Decimal { precision, scale: scale.try_into().ok()? }
        }
        (_, Long) => {
            let local = name.strip_prefix("local-");
            let unit = match local.unwrap_or(name) {
                "timestamp-millis" => TimeUnit::Millisecond,
                "timestamp-micros" => TimeUnit::Microsecond,
                "timestamp-nanos" => TimeUnit::Nanosecond,
                _ => return None,
            };
            LogicalType::Timestamp { unit, is_instant: local.is_none() }
        }
        _ => return None,
    })
}

/// Reads the `connect.name` attribute, which is the only place where Debezium gives its units.
fn connect_type(schema: &Value, encoding: Encoding) -> Option<LogicalType> {
    use Encoding::{Bytes, Int, Long, String};
    let name = schema["connect.name"].as_str()?;
    let name =
        name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))?;
    let local = |unit| LogicalType::Timestamp { unit, is_instant: false };
    Some(match (name, encoding) {
        ("Date", Int) | ("IsoDate", String) => LogicalType::Date,
        ("Time", Int) | ("ZonedTime" | "IsoTime", String) => LogicalType::Time(TimeUnit::Millisecond),
        ("MicroTime", Long) => LogicalType::Time(TimeUnit::Microsecond),
        ("NanoTime", Long) => LogicalType::Time(TimeUnit::Nanosecond),
        ("Timestamp", Long) => local(TimeUnit::Millisecond),
        ("MicroTimestamp", Long) | ("IsoTimestamp", String) => local(TimeUnit::Microsecond),
        ("NanoTimestamp", Long) => local(TimeUnit::Nanosecond),
        ("ZonedTimestamp", String) => {
            LogicalType::Timestamp { unit: TimeUnit::Microsecond, is_instant: true }
        }
        ("Decimal", Bytes) => {
            let parameter = |name: &str| schema["connect.parameters"][name].as_str();
            let precision = parameter("connect.decimal.precision").and_then(|text| text.parse().ok());
            LogicalType::Decimal {
                precision: precision.unwrap_or(38),
                scale: parameter("scale")?.parse().ok()?,
            }
        }
        _ => return None,
    })
}
