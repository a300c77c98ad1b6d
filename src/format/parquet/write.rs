//! Writes rows into the row groups of a Parquet file.
//!
//! The library's writers take about 100 kB for each column before they hold a row, and a partitioned sink may
//! have thousands of files in progress. So rows wait as Arrow arrays until they take as much themselves.
//!
//! The library's Arrow writer has no INT96, which is Flink's default for timestamps. Twelve fixed bytes are
//! laid out in the same way, so such a column is written as those, and declared as INT96 in the footer.

use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as Outcome;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};

use super::{Parquet, time};
use crate::error::{Error, Result};
use crate::format::binary::library_error;
use crate::message::ContainerWriter;
use crate::types::{Field, Kind};

/// How many bytes of rows, for each column, are worth starting a row group for.
const WAITING_BYTES: usize = 128 << 10;
/// Estimates of the memory that the library does not report: a file's write buffer, the description of a
/// column or of one of its finished chunks, and a column writer's buffers and compressor.
const FILE_BYTES: usize = 10 << 10;
const METADATA_BYTES: usize = 1 << 10;
const COLUMN_BYTES: usize = 40 << 10;
const ZSTD_COLUMN_BYTES: usize = 1 << 20;

pub(super) struct ParquetFileWriter {
    format: Parquet,
    fields: Arc<[Field]>,
    /// The rows for which no row group has been started. Each array is less than half as long as the one
    /// before it, so that rows which arrive one by one do not each cost an array.
    waiting: Vec<ArrayRef>,
    encoder: Option<Box<FileEncoder>>,
}

impl ParquetFileWriter {
    pub fn new(format: Parquet, fields: Arc<[Field]>) -> Self {
        Self { format, fields, waiting: Vec::new(), encoder: None }
    }

    /// Arrow does not count the allocations that describe an array's buffers, which are about as large as the
    /// array's own structure.
    fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(|rows| 2 * rows.get_array_memory_size() - rows.get_buffer_memory_size()).sum()
    }

    /// Encodes the waiting rows, and returns the encoder.
    fn encode(&mut self) -> Result<&mut FileEncoder> {
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(Box::new(FileEncoder::new(&self.format, &self.fields)?)),
        };
        self.waiting.drain(..).try_for_each(|rows| encoder.write(&rows)).map_err(library_error)?;
        Ok(encoder)
    }
}

impl ContainerWriter for ParquetFileWriter {
    fn add(&mut self, records: &ArrayRef) -> Result<Vec<u8>> {
        self.waiting.extend((!records.is_empty()).then(|| records.clone()));
        if self.encoder.as_ref().is_some_and(|encoder| !encoder.columns.is_empty())
            || self.waiting_bytes() >= self.format.group_size.min(WAITING_BYTES * self.fields.len())
        {
            return Ok(std::mem::take(self.encode()?.file.inner_mut()));
        }
        while let [.., earlier, later] = &self.waiting[..]
            && earlier.len() <= 2 * later.len()
        {
            let both = concat(&[earlier, later])?;
            self.waiting.splice(self.waiting.len() - 2.., [both]);
        }
        Ok(Vec::new())
    }

    fn buffered_bytes(&self) -> usize {
        self.waiting_bytes() + self.encoder.as_ref().map_or(0, |encoder| encoder.buffered_bytes())
    }

    fn flush(&mut self) -> Result<Vec<u8>> {
        let encoder = self.encode()?;
        encoder.close_group().map_err(library_error)?;
        Ok(std::mem::take(encoder.file.inner_mut()))
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        let encoder = self.encode()?;
        encoder.close_group().and_then(|()| encoder.file.finish()).map_err(library_error)?;
        Ok(std::mem::take(encoder.file.inner_mut()))
    }
}

/// The library's writers for one file.
struct FileEncoder {
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// The column writers of the row group that is being filled. It is empty between groups.
    columns: Vec<ArrowColumnWriter>,
    group_size: usize,
}

impl FileEncoder {
    fn new(format: &Parquet, fields: &[Field]) -> Result<Self> {
        let rows = time::stored(&Kind::Row(fields.to_vec()).not_null().arrow(), format.unit);
        let DataType::Struct(fields) = rows.data_type() else { return Err(Error::internal("not a row")) };
        let schema = Arc::new(Schema::new(fields.clone()));
        let start = || -> Outcome<Self> {
            let converter = ArrowSchemaConverter::new().with_coerce_types(true).schema_root("flink_schema");
            let root = converter.convert(&schema)?.root_schema_ptr();
            let file = SerializedFileWriter::new(Vec::new(), with_int96(&root)?, format.properties.clone())?;
            let stand_in = SerializedFileWriter::new(io::sink(), root, format.properties.clone())?;
            let factory = ArrowRowGroupWriterFactory::try_new(&stand_in, schema.clone())?;
            Ok(Self { file, factory, columns: Vec::new(), group_size: format.group_size })
        };
        start().map_err(library_error)
    }

    fn write(&mut self, records: &ArrayRef) -> Outcome<()> {
        if self.columns.is_empty() {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let (records, mut writers) = (records.as_struct(), self.columns.iter_mut());
        for (field, column) in records.fields().iter().zip(records.columns()) {
            let leaves = compute_leaves(field, column)?;
            leaves.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        let size: usize = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        if size >= self.group_size { self.close_group() } else { Ok(()) }
    }

    fn buffered_bytes(&self) -> usize {
        let descriptions =
            self.file.schema_descr().num_columns() * (1 + self.file.flushed_row_groups().len());
        let unreported = match self.file.properties().compression(&"".into()) {
            Compression::ZSTD(_) => ZSTD_COLUMN_BYTES,
            _ => COLUMN_BYTES,
        };
        let columns = self.columns.iter().map(|column| column.memory_size() + unreported);
        FILE_BYTES + descriptions * METADATA_BYTES + columns.sum::<usize>()
    }

    fn close_group(&mut self) -> Outcome<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        let described = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (column, described) in self.columns.drain(..).zip(described) {
            let mut chunk = column.close()?;
            if described.physical_type() == Physical::INT96 {
                relabel(chunk.close_mut(), described)?;
            }
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }
}

/// Returns the schema with each leaf of twelve plain bytes declared as INT96.
fn with_int96(node: &TypePtr) -> Outcome<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(with_int96).collect::<Outcome<_>>()?,
        },
        Type::PrimitiveType { basic_info, type_length: 12, .. }
            if basic_info.logical_type_ref().is_none() =>
        {
            Type::primitive_type_builder(node.name(), Physical::INT96)
                .with_repetition(basic_info.repetition())
                .build()?
        }
        other => other.clone(),
    }))
}

/// Declares a finished column chunk as INT96. Its statistics are dropped, since bytes do not sort as times
/// do.
fn relabel(chunk: &mut ColumnCloseResult, described: ColumnDescPtr) -> Outcome<()> {
    let old = &chunk.metadata;
    chunk.metadata = ColumnChunkMetaData::builder(described)
        .set_encodings_mask(*old.encodings_mask())
        .set_compression(old.compression())
        .set_num_values(old.num_values())
        .set_total_compressed_size(old.compressed_size())
        .set_total_uncompressed_size(old.uncompressed_size())
        .set_data_page_offset(old.data_page_offset())
        .set_dictionary_page_offset(old.dictionary_page_offset())
        .build()?;
    chunk.column_index = None;
    Ok(())
}
