//! The world to bytes, and back.
//!
//! A connector moves bytes and knows no format: it is handed a [`Framer`] to cut with, and records
//! that are already encoded. To add one, write its [`ConnectorFactory`] and name it in [`CONNECTORS`].

mod blackhole;
mod datagen;
mod faker;
mod filesystem;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod print;
mod streams;
mod unsupported;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
#[cfg(all(fuzzing, feature = "kafka"))]
pub(crate) use kafka::read_batches;
pub(crate) use streams::StreamSource;
pub(crate) use unsupported::unsupported_connector_error;

use crate::config::{OptionReader, TableConfig, Zone};
use crate::error::Result;
use crate::function::{Evaluator, Expr, FunctionRegistry};
use crate::message::{
    Batch, Committer, Container, Decoder, DiscoveredSplits, FileStates, Framer, LookupFactory, SinkWriter,
    SplitOffsets, Unpacker,
};
use crate::types::{Field, Kind, Type};

pub(crate) const CONNECTORS: &[(&str, ConnectorFactory)] = &[
    ("blackhole", blackhole::configure),
    ("datagen", datagen::configure),
    ("faker", faker::configure),
    ("filesystem", filesystem::configure),
    ("jdbc", jdbc::configure),
    ("kafka", kafka::plain),
    ("print", print::configure),
    ("upsert-kafka", kafka::upsert),
];

#[cfg(not(feature = "kafka"))]
mod kafka {
    pub(super) use self::plain as upsert;
    use super::{Connector, OptionReader, Result, TableDeclaration};
    use crate::error::Error;

    pub(super) fn plain(_: &TableDeclaration, _: &mut OptionReader) -> Result<Connector> {
        Err(Error::invalid("this build of evenkeel has no Kafka connector")
            .hint("build it with the cargo feature 'kafka'"))
    }
}

/// The longest record, which bounds what a reader holds while it looks for a record's end.
const RECORD_LIMIT: usize = 64 << 20;

/// Reads all of a connector's options, those for reading and those for writing, and opens nothing.
pub(crate) type ConnectorFactory = fn(&TableDeclaration, &mut OptionReader) -> Result<Connector>;

/// What a connector is told of its table.
pub(crate) struct TableDeclaration<'a> {
    pub name: &'a str,
    /// The physical columns.
    pub fields: &'a [Field],
    /// Indices into `fields`.
    pub partition_keys: &'a [usize],
    pub primary_key: &'a [usize],
    /// The one that is the event time, or that it is computed from.
    pub event_time: Option<usize>,
    /// What a relative path is relative to.
    pub folder: &'a Path,
    pub config: &'a TableConfig,
}

#[derive(Default)]
pub(crate) struct Connector {
    pub source: Option<Box<dyn Source>>,
    pub lookup_source: Option<Box<dyn LookupSource>>,
    pub sink: Option<Box<dyn Sink>>,
    /// Whether its records are bytes, in the format that the table names.
    pub formatted: bool,
    /// Whether those bytes are files, rather than messages.
    pub files: bool,
    /// Whether it keeps the `PARTITIONED BY` columns outside its records.
    pub partitioned: bool,
    /// Given if its records are messages, which can have keys.
    pub key_requirement: Option<KeyRequirement>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyRequirement {
    /// A key holds the columns of `key.fields`, if there are any.
    Optional,
    /// A key is the primary key, and its last message is its row.
    Upsert,
}

/// The reading side of a connector.
pub(crate) trait Source: Send + Sync {
    /// Refuses options that are wrong only for a table that is read.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it is known to end.
    fn bounded(&self) -> bool;

    /// The keys of its metadata, each with the type of its values.
    fn metadata(&self) -> Vec<(&'static str, Kind)> {
        Vec::new()
    }

    /// Lists the splits, each starting at its place in `saved` if it has one. Those that `saved`
    /// says are finished may be listed or not; they are never polled.
    fn splits(&self, scan: &ScanContext, saved: &SplitOffsets) -> Result<DiscoveredSplits>;

    /// The most splits that all readers together may have open, if each holds something scarce.
    fn max_open_splits(&self) -> Option<usize> {
        None
    }

    /// Takes the place of `splits` for a connector that also keeps the state of its files. It lists a
    /// finished file only if that has changed.
    fn resume(
        &self,
        scan: &ScanContext,
        saved: &SplitOffsets,
        _files: &FileStates,
    ) -> Result<DiscoveredSplits> {
        self.splits(scan, saved)
    }

    /// Whether a job that resumes from a checkpoint can read on from its bookmarks.
    fn can_resume(&self) -> bool {
        true
    }

    /// Whether another process can read it.
    fn can_run_on_workers(&self) -> bool {
        self.can_resume()
    }

    /// Hears how far a stored checkpoint has read. It must not block, and a failure is no error.
    fn notify_checkpoint_complete(&self, _split_offsets: &SplitOffsets) {}

    /// Given if its raw batches must be opened before a format can read their records.
    fn unpacker(&self, _scan: &ScanContext) -> Option<Box<dyn Unpacker>> {
        None
    }

    /// Makes some of the physical columns, unless that is left to a format.
    fn decoder(&self, _fields: &[Field]) -> Option<Box<dyn Decoder>> {
        None
    }
}

/// The side of a connector that finds rows by key.
pub(crate) trait LookupSource {
    /// Each of `keys` names a column, and has the type of the values that it is compared with.
    fn lookup_factory(&self, keys: &[Field], fields: &[Field]) -> LookupFactory;
}

/// How one job reads a table.
#[derive(Clone)]
pub(crate) struct ScanContext {
    pub readers: usize,
    pub batch_size: usize,
    /// The columns that its decoders take from the records.
    pub fields: Vec<Field>,
    /// What each split must hold in its `constants`, or else each message in its `metadata`, and
    /// under which index.
    pub constants: Vec<(usize, SplitConstant)>,
    /// Whether the keys of messages are decoded.
    pub keys: bool,
    /// A formatted connector has one.
    pub framer: Option<Arc<dyn Fn() -> Box<dyn Framer> + Send + Sync>>,
    /// Cuts files in the framer's place.
    pub container: Option<Arc<dyn Container>>,
}

/// A value that all records of a split share.
#[derive(Clone)]
pub(crate) enum SplitConstant {
    /// By its key.
    Metadata(&'static str),
    /// A string, by the name of its column.
    Partition(String),
}

/// The writing side of a connector.
pub(crate) trait Sink: Send + Sync {
    /// Refuses options that are wrong only for a table that is written.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Hears that rows will be retracted, which it may refuse.
    fn expect_updates(&mut self) -> Result<()> {
        Ok(())
    }

    /// The physical columns by which a row replaces an earlier one, if no format decides that.
    fn upsert_key(&self) -> Option<Vec<usize>> {
        None
    }

    /// Whether a job that never ends must take checkpoints for its sake, even if none is kept.
    fn needs_commits(&self) -> bool {
        false
    }

    /// Whether the rows can be read back after the job, as those of a file or a database can.
    fn keeps_rows(&self) -> bool {
        true
    }

    /// Whether the rows are shown to whoever started the job, and so cannot be taken back.
    fn outputs_to_client(&self) -> bool {
        false
    }

    /// The most writers that can share the work.
    fn max_writers(&self) -> usize {
        usize::MAX
    }

    /// Gets ready for `INSERT OVERWRITE`, or says that it cannot. If the statement names one whole
    /// partition, `partition` has its keys' values, and it is replaced even if no row comes.
    fn overwrite(&mut self, _partition: &[Expr]) -> Result<bool> {
        Ok(false)
    }

    /// The metadata that messages can be given. Their columns are the value, the key, and then one
    /// for each of these, which is of the type NULL unless the table writes it.
    fn metadata(&self) -> Vec<(&'static str, Kind)> {
        Vec::new()
    }

    /// Hears, if it writes files, that their records are this container's.
    fn set_container(&mut self, _container: Arc<dyn Container>) {}

    /// What a writer takes of `rows`, besides the format's records, which are put in front of it.
    /// It runs in the stage that made the rows. A connector of messages is given those instead.
    fn prepare(&self, rows: &Batch) -> Result<Batch>;

    /// `job` is given if the job takes checkpoints. It is a UUID that this sink has in all its runs.
    fn writer(&self, publish: PublishMode, job: Option<&str>) -> Result<Box<dyn SinkWriter>>;

    /// For a job that takes checkpoints, unless the writers publish their rows themselves.
    fn committer(&self, _publish: PublishMode, _job: &str) -> Result<Option<Box<dyn Committer>>> {
        Ok(None)
    }
}

/// When a job's rows become visible, for a connector that can hide them until then.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PublishMode {
    /// From time to time, since the job may never end.
    Periodically,
    AtTheEnd,
    /// At the end, in place of the rows that were there.
    Overwriting,
}

fn cast_to_string(column: &ArrayRef, ty: &Type, zone: Zone) -> Result<StringArray> {
    let cast = FunctionRegistry::new(zone).cast(Expr::column(0, ty.clone()), &Kind::STRING.nullable())?;
    let text = Evaluator::new(&[cast])?.evaluate(&Batch::new(vec![column.clone()], column.len()))?;
    Ok(text[0].as_string().clone())
}
