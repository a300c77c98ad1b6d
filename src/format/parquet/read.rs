//! Reads Parquet row groups: [`open`] makes the raw batches, and [`RowGroupDecoder`] turns them into rows.
//!
//! A raw batch holds the needed column chunks of one row group, end to end, and the footer travels with it. A
//! large group makes several batches, which share its bytes. A split offset is the number of rows before it.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::footer::{Footer, append, read_footer, start};
use super::{ParquetColumns, pages, time};
use crate::config::Zone;
use crate::error::{Error, Result};
use crate::format::binary::{catch_library_panic, library_error};
use crate::message::{
    ContainerReader, DecodedBatch, Decoder, RawBatch, RawContent, SchemaAdapter, SeekableFile, SplitInfo,
    SplitOffset, as_json,
};

/// The most rows in a batch, and below, roughly the most bytes. Batches are large because each one decodes
/// its group's dictionaries again.
const BATCH_ROWS: u64 = 1 << 17;
const BATCH_BYTES: u64 = 8 << 20;

/// Appends one column chunk to `bytes`, and checks its page headers.
fn fetch(file: &dyn SeekableFile, chunk: &ColumnChunkMetaData, bytes: &mut Vec<u8>) -> io::Result<()> {
    let before = bytes.len();
    append(file, start(chunk), chunk.compressed_size() as u64, bytes)?;
    match &bytes[before..] {
        pages if pages::are_plausible(pages, chunk.uncompressed_size()) => Ok(()),
        pages if pages::are_encrypted(pages) => {
            Err(io::Error::other("it is encrypted, and Parquet's encryption is not supported"))
        }
        _ => Err(io::Error::other("a page is damaged")),
    }
}

/// Reads the footer, and returns a reader of the file's raw batches from the row `at` on. If it
/// `starts_small`, the file's first row is a batch of its own.
pub(super) fn open(
    file: Box<dyn SeekableFile>,
    split: Arc<SplitInfo>,
    mut at: SplitOffset,
    columns: &ParquetColumns,
    starts_small: bool,
) -> Result<ContainerReader> {
    let footer = read_footer(&*file)
        .map_err(|error| library_error(error).context(format!("{}, footer", split.name)))?;
    let footer = Footer::parse(footer, columns, &split.name)?;
    if at.offset > footer.rows() {
        return Err(Error::failed("it has fewer rows than the checkpoint has read").context(&split.name));
    }
    let mut rest_of_group: Option<Bytes> = None;
    Ok(Box::new(move || {
        let Some((index, group, rows)) = footer.group(at.offset) else { return Ok(None) };
        let add = |mut bytes: Vec<u8>, chunk: &ColumnChunkMetaData| {
            fetch(&*file, chunk, &mut bytes).map(|()| bytes).map_err(|error| {
                let (name, column) = (&split.name, chunk.column_path().string());
                library_error(format!("column '{column}': {error}"))
                    .context(format!("{name}, row group {}", index + 1))
            })
        };
        let blocks = match rest_of_group.take() {
            Some(blocks) => blocks,
            None => footer.chunks(group).try_fold(Vec::new(), add)?.into(),
        };
        // A decoded value takes about eight bytes, however well it was encoded.
        let size =
            |chunk: &ColumnChunkMetaData| chunk.uncompressed_size().max(chunk.num_values().saturating_mul(8));
        let size =
            footer.chunks(group).fold(1, |sum: i64, chunk| sum.saturating_add(size(chunk))).max(1) as u64;
        let width = size.div_ceil(rows.end - rows.start).min(BATCH_BYTES);
        let (first, count) = (at.offset + 1, (BATCH_BYTES / width).min(BATCH_ROWS).min(rows.end - at.offset));
        let (count, size) = match starts_small && first == 1 {
            true => (1, blocks.len()),
            false => (count, (count * width) as usize),
        };
        at.offset += count;
        rest_of_group = (at.offset < rows.end).then(|| blocks.clone());
        let content = RawContent::Blocks { header: footer.bytes.clone(), blocks };
        Ok(Some(RawBatch { split: split.clone(), first, content, next: at, size }))
    }))
}

/// The parts of a file that were fetched, each with its offset. The library reads them as if they were the
/// file.
struct FetchedRanges(Vec<(u64, Bytes)>);

impl FetchedRanges {
    fn slice(&self, at: u64, length: usize) -> Result<Bytes, ParquetError> {
        let within = |(start, bytes): &(u64, Bytes)| {
            let skipped = usize::try_from(at.checked_sub(*start)?).ok()?;
            (bytes.len().checked_sub(skipped)? >= length).then(|| bytes.slice(skipped..))
        };
        self.0
            .iter()
            .find_map(within)
            .ok_or_else(|| ParquetError::EOF("a page lies outside its column".to_owned()))
    }
}

impl Length for FetchedRanges {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for FetchedRanges {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.slice(start, 1).or_else(|_| self.slice(start, 0)).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.slice(start, length).map(|bytes| bytes.slice(..length))
    }
}

pub(super) struct RowGroupDecoder {
    columns: ParquetColumns,
    zone: Zone,
    /// The footer of the last file that was decoded.
    footer: Option<Footer>,
}

impl RowGroupDecoder {
    pub fn new(columns: ParquetColumns, zone: Zone) -> Self {
        Self { columns, zone, footer: None }
    }
}

impl Decoder for RowGroupDecoder {
    fn decode(&mut self, raw: &RawBatch) -> Result<DecodedBatch> {
        let RawContent::Blocks { header, blocks } = &raw.content else {
            return Err(Error::internal("no row group"));
        };
        let leaf = |from: &_, to: &_| time::from_file(from, to, self.zone);
        let (adapter, mut column_presences) = (SchemaAdapter { stored: true, leaf: &leaf }, Vec::new());
        let footer = match self.footer.take() {
            Some(footer) if footer.bytes == header => self.footer.insert(footer),
            _ => {
                let footer = Footer::parse(header.clone(), &self.columns, &raw.split.name)?;
                let checked = adapter.check(&footer.fields, &self.columns.declared, &self.columns.read);
                column_presences =
                    checked.map_err(|error| error.context(format!("{}, footer", raw.split.name)))?;
                self.footer.insert(footer)
            }
        };
        let wanted = raw.first - 1..raw.next.offset;
        let (index, group, rows) =
            footer.group(wanted.start).ok_or_else(|| Error::internal("no such row"))?;
        let (place, mut blocks) = (format!("{}, row group {}", raw.split.name, index + 1), blocks.clone());
        let chunks = footer
            .chunks(group)
            .map(|chunk| (start(chunk), blocks.split_to(chunk.compressed_size() as usize)));
        let (fetched, count) = (FetchedRanges(chunks.collect()), (wanted.end - wanted.start) as usize);
        let read = || -> Result<RecordBatch, ParquetError> {
            let mut reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, footer.metadata.clone())
                    .with_projection(footer.needed.clone())
                    .with_row_groups(vec![index])
                    .with_batch_size(count);
            if wanted != rows {
                reader = reader.with_offset((wanted.start - rows.start) as usize).with_limit(count);
            }
            let batch = reader.build()?.next().transpose()?.filter(|batch| batch.num_rows() == count);
            batch.ok_or_else(|| ParquetError::EOF("it has fewer rows than the footer says".to_owned()))
        };
        let show = |row: &RecordBatch| Ok(as_json(&time::legible(row, &footer.fields)?));
        catch_library_panic(&place, || {
            let rows = read().map_err(|error| library_error(error).context(&place))?;
            let decoded =
                adapter.values(&rows, &self.columns.read, &show).map_err(|error| error.context(&place))?;
            Ok(DecodedBatch { column_presences, ..decoded })
        })
    }
}
