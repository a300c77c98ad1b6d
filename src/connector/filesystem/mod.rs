//! `filesystem`: a file, a folder of files, a glob, or the standard input; on the disk or in a bucket.

mod commit;
mod content;
mod digest;
mod folder;
mod handle;
mod history;
mod part;
mod partition;
mod reader;
mod source;
mod split;
mod success;

mod tracked;
mod walk;
mod writer;

use std::io;
use std::path::Path;

use folder::FileSink;
use partition::Partitioning;
use source::FileSource;

use super::{Connector, TableDeclaration};
use crate::config::{ConfigValue, OptionReader, S3Access, StorageAddress};
use crate::error::{Error, Result};
use crate::storage::FileLocation;

/// Flink's options that cannot change which rows are read or written.
const WITHOUT_EFFECT: &[&str] = &[
    "auto-compaction",
    "compaction.file-size",
    "compaction.parallelism",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
    // These do nothing without a custom kind, which is refused.
    "partition.time-extractor.class",
    "sink.partition-commit.policy.class",
    "sink.partition-commit.policy.class.parameters",
];

/// The path that `'-'` stands for.
const STDIN: &str = "/dev/stdin";

pub(super) fn configure(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    for key in WITHOUT_EFFECT {
        options.get_with(key, String::parse)?;
    }
    let address =
        options.require_with("path", |text| StorageAddress::parse(if text == "-" { STDIN } else { text }))?;
    let path = FileLocation::new(&address, table.folder, S3Access::of_table(table.config, options)?);
    let writable = !is_stdin(&path);
    let partitioning = Partitioning::new(table, options)?;
    Ok(Connector {
        source: Some(Box::new(FileSource::new(path.clone(), partitioning.clone(), table, options)?)),
        sink: writable.then_some(Box::new(FileSink::new(path, partitioning, table.config, options)?)),
        formatted: true,
        files: true,
        partitioned: true,
        ..Connector::default()
    })
}

fn is_stdin(file: &FileLocation) -> bool {
    file.bucket.is_none() && file.path == Path::new(STDIN)
}

/// Whether Flink passes over a file or a folder of this name.
fn is_hidden(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_'))
}

/// Names the file, and what was being done to it.
fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::failed(format!("cannot {verb} '{}': {error}", path.display()))
}
