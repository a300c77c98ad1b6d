//! A checkpoint's contents, and its bytes. `docs/checkpoints.md` describes the format.
//!
//! Every later release must read what this one writes: change it only under a new version.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt8Array};
use arrow::datatypes::UInt8Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::matching::ScriptJob;
use crate::error::{Error, Result};
use crate::message::{Batch, Change, FileState, SplitOffset};
use crate::plan::StateIdentity;
use crate::table::Decoding;

const MAGIC: &[u8; 8] = b"EVENKEEL";
const VERSION: u32 = 3;
/// A change is stored as its index here.
const CHANGES: [Change; 4] = [Change::Insert, Change::UpdateBefore, Change::UpdateAfter, Change::Delete];

/// All that a job needs to resume. It is stored as a JSON manifest, followed by the `blobs`, to which the
/// manifest refers by index.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// A UUID that the job has in all its runs, and its place among the jobs of its script.
    pub job: String,
    pub place: usize,
    /// The jobs of that script, its own among them. It is empty before format 3.
    #[serde(default)]
    pub script: Arc<[ScriptJob]>,
    /// The name of the savepoint that the job was last started from.
    pub origin: Option<String>,
    /// When the checkpoint of format 2 that this one is, or descends from, was written, in epoch nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format_2_time: Option<u64>,
    pub number: u64,
    pub finished: bool,
    pub scans: BTreeMap<String, SavedScan>,
    pub operators: BTreeMap<String, SavedOperator>,
    pub sinks: BTreeMap<String, SavedSink>,
    #[serde(skip)]
    pub blobs: Vec<Bytes>,
}

/// The stored state of one table scan.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedScan {
    pub identity: StateIdentity,
    /// By id.
    pub splits: BTreeMap<String, SavedSplit>,
    /// How a change stream's values were read. Format 2 does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoding: Option<Decoding>,
    /// Whether operators may hold rows of a change stream that were read before format 3.
    #[serde(default)]
    pub upgraded: bool,
}

/// How far one split had been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedSplit {
    /// `None` once the split has ended.
    #[serde(rename = "bookmark")]
    pub split_offset: Option<SplitOffset>,
    pub watermark: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<SavedFile>,
}

/// A [`FileState`] in postcard and Base64. A table may have very many finished files, and in this
/// form each is small, and is encoded once rather than for every checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedFile(String);

impl SavedFile {
    pub fn new(state: &FileState) -> Result<Self> {
        let bytes = postcard::to_extend(state, Vec::new()).map_err(Error::internal)?;
        Ok(Self(BASE64_STANDARD.encode(bytes)))
    }

    pub fn state(&self) -> Result<FileState> {
        let mut bytes = BASE64_STANDARD.decode(&self.0).map_err(damaged)?;
        // The last two flags may be absent, and are then false.
        bytes.extend([0, 0]);
        postcard::from_bytes(&bytes).map_err(damaged)
    }
}

/// The stored state of one stateful operator, from all of its tasks.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedOperator {
    pub identity: StateIdentity,
    pub watermark: i64,
    /// For each task, the blob of each of its tables.
    pub tasks: Vec<Vec<usize>>,
    /// For each table, the number of rows in all tasks together.
    pub rows: Vec<usize>,
}

/// The stored state of one sink.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedSink {
    pub identity: StateIdentity,
    /// The UUID by which the sink knows its own files and transactions. Empty if it needs a new one.
    pub id: String,
    pub watermark: i64,
    /// The blob that each writer prepared.
    pub prepared: Vec<usize>,
}

impl Checkpoint {
    /// The checkpoint's file name when it is written as a savepoint.
    pub fn name(&self) -> String {
        format!("savepoint-{:.8}-{:010}", self.job, self.number)
    }

    /// Whether a sink has prepared rows that may not have been committed.
    pub fn has_rows(&self, sink: &SavedSink) -> Result<bool> {
        Ok(self.blobs(&sink.prepared)?.iter().any(|rows| !rows.is_empty()))
    }

    /// Drops what the sinks prepared. It is called when they are known to have committed it.
    pub fn forget_prepared(&mut self) {
        for blob in self.sinks.values_mut().flat_map(|sink| sink.prepared.drain(..)) {
            self.blobs.get_mut(blob).into_iter().for_each(Bytes::clear);
        }
    }

    /// Adds a blob, and returns its index.
    pub fn add_blob(&mut self, bytes: Vec<u8>) -> usize {
        self.blobs.push(bytes.into());
        self.blobs.len() - 1
    }

    pub fn blobs(&self, indices: &[usize]) -> Result<Vec<Bytes>> {
        let blob =
            |&index: &usize| self.blobs.get(index).cloned().ok_or_else(|| damaged("a part is missing"));
        indices.iter().map(blob).collect()
    }

    /// Encodes the checkpoint's file. It is returned in pieces, so that the state is not copied again.
    pub fn encode(&self) -> Result<Vec<Bytes>> {
        let manifest = Bytes::from(serde_json::to_vec(self).map_err(Error::internal)?);
        let mut pieces = vec![Bytes::from([&MAGIC[..], &VERSION.to_le_bytes()].concat())];
        for part in [&manifest].into_iter().chain(&self.blobs) {
            pieces.extend([Bytes::copy_from_slice(&(part.len() as u64).to_le_bytes()), part.clone()]);
        }
        let mut checksum = Xxh3::new();
        pieces.iter().for_each(|piece| checksum.update(piece));
        pieces.push(Bytes::copy_from_slice(&checksum.digest().to_le_bytes()));
        Ok(pieces)
    }

    /// Reads a checkpoint's file, after checking its checksum and its version.
    pub fn decode(mut file: Bytes) -> Result<Self> {
        if file.len() < MAGIC.len() + 12 || !file.starts_with(MAGIC) {
            return Err(damaged("it does not start as a checkpoint does"));
        }
        let checksum = file.split_off(file.len() - 8).get_u64_le();
        if checksum != xxh3_64(&file) {
            return Err(damaged("its checksum is wrong"));
        }
        file.advance(MAGIC.len());
        match file.get_u32_le() {
            2..=VERSION => {}
            1 => {
                return Err(Error::failed("it has format version 1, which this release does not read")
                    .hint("use another 'execution.checkpointing.dir' to start afresh"));
            }
            other => {
                return Err(Error::failed(format!(
                    "it has format version {other}, and this release reads up to {VERSION}"
                ))
                .hint("run the release that wrote it, or a later one"));
            }
        }
        let mut parts = Vec::new();
        while !file.is_empty() {
            let length = file.try_get_u64_le().ok().filter(|&length| length <= file.len() as u64);
            parts.push(file.split_to(length.ok_or_else(|| damaged("a part is cut short"))? as usize));
        }
        let (manifest, blobs) = parts.split_first().ok_or_else(|| damaged("it is empty"))?;
        Ok(Self { blobs: blobs.to_vec(), ..serde_json::from_slice(manifest).map_err(damaged)? })
    }
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::failed(format!("it is damaged: {why}"))
        .hint("restore it from a backup, or use another 'execution.checkpointing.dir' to start afresh")
}

/// Encodes one table of a snapshot as an Arrow IPC stream of one batch, whose last column holds the kinds of
/// change.
pub(super) fn encode_table(table: &Batch) -> Result<Vec<u8>> {
    let code = |row| CHANGES.iter().take_while(|&&change| change != table.change(row)).count() as u8;
    let changes = Arc::new(UInt8Array::from_iter_values((0..table.len).map(code)));
    let columns = table.columns.iter().cloned().chain([changes as _]).enumerate();
    let batch = RecordBatch::try_from_iter_with_nullable(
        columns.map(|(index, column)| (index.to_string(), column, true)),
    )?;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(table.size()), &batch.schema())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

pub(super) fn decode_table(blob: &[u8]) -> Result<Batch> {
    let batch = StreamReader::try_new(blob, None)
        .and_then(|mut reader| reader.next().transpose())
        .map_err(damaged)?;
    let mut columns = batch.map(|batch| batch.into_parts().1).unwrap_or_default();
    let changes = columns.pop().and_then(|codes| {
        codes
            .as_primitive_opt::<UInt8Type>()?
            .values()
            .iter()
            .map(|&code| CHANGES.get(usize::from(code)).copied())
            .collect()
    });
    Ok(Batch::with_changes(columns, changes.ok_or_else(|| damaged("a table has no kinds of change"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_that_is_not_read_is_named() {
        for version in [1, VERSION + 1] {
            let mut file = [&MAGIC[..], &version.to_le_bytes()].concat();
            file.extend(xxh3_64(&file).to_le_bytes());
            let error = Checkpoint::decode(file.into()).err().unwrap().to_string();
            assert!(error.contains(&format!("format version {version},")), "{error}");
        }
    }

    #[test]
    fn any_flipped_bit_and_any_cut_is_noticed() {
        let mut checkpoint = Checkpoint { number: 7, ..Checkpoint::default() };
        let table =
            Batch::with_changes(vec![Arc::new(UInt8Array::from(vec![Some(5), None]))], CHANGES[2..].to_vec());
        checkpoint.add_blob(encode_table(&table).unwrap());
        let file = checkpoint.encode().unwrap().concat();

        let read = Checkpoint::decode(file.clone().into()).unwrap();
        let restored = decode_table(&read.blobs(&[0]).unwrap()[0]).unwrap();
        assert_eq!((read.number, restored.columns, restored.changes), (7, table.columns, table.changes));
        for at in 0..file.len() {
            let mut flipped = file.clone();
            flipped[at] ^= 1 << (at % 8);
            for wrong in [flipped, file[..at].to_vec()] {
                assert!(
                    Checkpoint::decode(wrong.into())
                        .is_err_and(|error| error.to_string().contains("damaged"))
                );
            }
        }
    }
}
