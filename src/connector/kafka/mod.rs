//! `kafka` and `upsert-kafka`, with the options of Flink's connector.
//!
//! The unit of work is Kafka's own record `batch`. The `source` sends batches through the scan shuffle
//! unopened, and the `sink` has them built by the stage that made the rows. So all that is done for each
//! message is spread over every core, however hot one partition is. Both talk to brokers through `client`.

mod batch;
mod client;
mod sink;
mod source;

use fancy_regex::Regex;

use self::client::ClientProperties;
use self::sink::KafkaSink;
use self::source::KafkaSource;
#[cfg(fuzzing)]
pub(crate) use self::source::fuzzing::read_batches;
use super::{Connector, KeyRequirement, TableDeclaration};
use crate::config::OptionReader;
use crate::error::{Error, Result};
use crate::types::Kind;

pub(super) fn plain(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    configure(table, options, KeyRequirement::Optional)
}

pub(super) fn upsert(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    configure(table, options, KeyRequirement::Upsert)
}

fn configure(
    table: &TableDeclaration,
    options: &mut OptionReader,
    keying: KeyRequirement,
) -> Result<Connector> {
    let properties = ClientProperties::new(options)?;
    let topics = Topics::new(options)?;
    let checkpoints = table.config.checkpoint_dir.is_some();
    Ok(Connector {
        sink: Some(Box::new(KafkaSink::new(properties.clone(), &topics, keying, checkpoints, options)?)),
        source: Some(Box::new(KafkaSource::new(properties, topics, keying, checkpoints, options)?)),
        formatted: true,
        key_requirement: Some(keying),
        ..Connector::default()
    })
}

#[derive(Clone)]
enum Topics {
    /// At least one.
    Named(Vec<String>),
    /// As it was written, and as it matches a whole name.
    Pattern(String, Regex),
}

impl Topics {
    fn new(options: &mut OptionReader) -> Result<Self> {
        let name =
            |name: &str| {
                let name = name.trim();
                let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
                match (1..250).contains(&name.len()) && name.chars().all(legal) {
                    true => Ok(name.to_owned()),
                    false => Err(Error::invalid(format!("'{name}' is not a topic's name"))
                        .hint("put ';' between topics")),
                }
            };
        let pattern = |text: &str| match Regex::new(&format!("^(?:{text})$")) {
            Ok(regex) => Ok(Self::Pattern(text.to_owned(), regex)),
            Err(error) => Err(Error::invalid(format!("'{text}' is not a regular expression: {error}"))),
        };
        let named =
            options.get_with("topic", |names| names.split(';').map(name).collect::<Result<Vec<_>>>())?;
        match (named, options.get_with("topic-pattern", pattern)?) {
            (Some(mut names), None) => {
                names.sort();
                names.dedup();
                Ok(Self::Named(names))
            }
            (None, Some(pattern)) => Ok(pattern),
            _ => Err(Error::invalid("exactly one of the options 'topic' and 'topic-pattern' is needed")),
        }
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|other| other == name),
            Self::Pattern(_, regex) => regex.is_match(name).unwrap_or(false),
        }
    }
}

/// The type of a message's headers.
fn headers() -> Kind {
    Kind::Map(Box::new(Kind::STRING.nullable()), Box::new(Kind::BYTES.nullable()))
}
