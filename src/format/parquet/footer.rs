//! Reads a Parquet file's footer, which describes its columns and row groups, and repairs the mistakes that
//! some writers are known to make in it. The reader and the decoders each parse the same footer bytes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::{ParquetColumns, thrift};
use crate::error::Result;
use crate::format::binary::{catch_library_panic, library_error};
use crate::message::{SeekableFile, matching_field};

/// A parsed footer, prepared for reading one table's columns.
pub(super) struct Footer {
    /// The footer's bytes, as [`read_footer`] returns them.
    pub bytes: Bytes,
    /// The file's columns with their true types, in which an INT96 is a timestamp.
    pub fields: Fields,
    /// The metadata that the library reads by. It declares each INT96 as twelve plain bytes, since the
    /// library's own conversion would overflow for distant years.
    pub metadata: ArrowReaderMetadata,
    /// The columns that the job reads.
    pub needed: ProjectionMask,
    /// The number of rows up to each group's end.
    ends: Vec<u64>,
}

/// Rebuilds a schema. Each leaf for which `replace` returns a physical type gets that type and no annotation.
fn relabel(
    node: &TypePtr,
    replace: &dyn Fn(&Type) -> Option<(Physical, i32)>,
) -> Result<TypePtr, ParquetError> {
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|field| relabel(field, replace)).collect::<Result<_, _>>()?,
        }),
        leaf if let Some((physical, length)) = replace(leaf) => {
            let plain = Type::primitive_type_builder(leaf.name(), physical).with_length(length);
            Arc::new(plain.with_repetition(leaf.get_basic_info().repetition()).build()?)
        }
        _ => node.clone(),
    })
}

/// Returns the file's schema without the annotations that are too new for the library. Other readers ignore
/// those too.
fn known_schema(footer: &[u8]) -> Result<SchemaDescriptor, ParquetError> {
    let unknown = |leaf: &Type| match (leaf, leaf.get_basic_info().logical_type_ref()) {
        (&Type::PrimitiveType { physical_type, type_length, .. }, Some(LogicalType::_Unknown { .. })) => {
            Some((physical_type, type_length))
        }
        _ => None,
    };
    relabel(&ParquetMetaDataReader::decode_schema(footer)?.root_schema_ptr(), &unknown)
        .map(SchemaDescriptor::new)
}

/// Decodes the footer. Statistics are skipped, since nothing uses them and a malformed one should do no harm.
fn decode(footer: &[u8], schema: Arc<SchemaDescriptor>) -> Result<ParquetMetaData, ParquetError> {
    let options = ParquetMetaDataOptions::new()
        .with_schema(schema)
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let decode = |footer: &[u8]| ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options));
    decode(footer).or_else(|error| decode(&hide_private_fields(footer)).map_err(|_| error))
}

/// Some writers kept data of their own in field 15 of a column, before Parquet gave that id to a number.
/// The library would read it as that number, so it is given an id that means nothing.
fn hide_private_fields(footer: &[u8]) -> Vec<u8> {
    let mut repaired = footer.to_vec();
    thrift::walk(&mut &footer[..], &mut |path, kind, header, _| {
        // The upper half of a header is how far its id lies beyond the previous one.
        if path == [4, 1, 3, 15] && kind != thrift::I32 && header[0] >= 16 {
            repaired[footer.len() - header.len()] |= 0xf0;
        }
    });
    repaired
}

/// Returns the offset at which a column chunk starts in its file.
pub(super) fn start(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64
}

/// Returns the file's row groups, with the offset and the size of each column chunk corrected.
fn repair_chunk_ranges(file: ParquetMetaData, footer: &[u8]) -> Result<Vec<RowGroupMetaData>, ParquetError> {
    // Up to version 1.2, parquet-mr left a dictionary's header out of a column's size. It wrote nothing
    // between columns, so the true size is the distance to the next one.
    let understates = file.file_metadata().created_by().is_some_and(|writer| {
        let version = writer.strip_prefix("parquet-mr version 1.").and_then(|rest| rest.get(..2));
        writer == "parquet-mr" || matches!(version, Some("0." | "1." | "2."))
    });
    let mut end = footer.last_chunk().map_or(0, |start| u64::from_le_bytes(*start));
    let mut groups = file.into_builder().take_row_groups();
    for chunk in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut).rev() {
        // Some writers give 0 as the offset of a dictionary that does not exist.
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        if let Some(size) = end.checked_sub(start(chunk)).filter(|_| understates) {
            *chunk = chunk.clone().into_builder().set_total_compressed_size(size as i64).build()?;
        }
        end = start(chunk);
    }
    Ok(groups)
}

/// Whether the group's count of rows agrees with each column's count of values.
fn agrees_with_columns(group: &RowGroupMetaData) -> bool {
    group.columns().iter().all(|chunk| match chunk.column_descr().max_rep_level() {
        0 => chunk.num_values() == group.num_rows(),
        _ => chunk.num_values() >= group.num_rows(),
    })
}

impl Footer {
    fn new(bytes: Bytes, columns: &ParquetColumns) -> Result<Self, ParquetError> {
        let schema = known_schema(&bytes)?;
        let fields = parquet_to_arrow_schema(&schema, None)?.fields;
        let int96 = |leaf: &Type| {
            (leaf.get_physical_type() == Physical::INT96).then_some((Physical::FIXED_LEN_BYTE_ARRAY, 12))
        };
        let schema = Arc::new(SchemaDescriptor::new(relabel(&schema.root_schema_ptr(), &int96)?));
        let file = decode(&bytes, schema.clone())?;
        let (version, claimed) = (file.file_metadata().version(), file.file_metadata().num_rows());
        let groups = repair_chunk_ranges(file, &bytes)?;
        let mut rows = 0i64;
        let ends = groups.iter().map(|group| {
            rows = rows.checked_add(group.num_rows()).filter(|&end| end >= rows)?;
            Some(rows as u64)
        });
        // Some writers leave the file's row count at 0, so the groups' counts are also accepted if their
        // columns agree with them.
        let ends = (ends.collect::<Option<Vec<_>>>())
            .filter(|_| rows == claimed || groups.iter().all(agrees_with_columns))
            .ok_or_else(|| ParquetError::General("the row groups do not add up to the file".to_owned()))?;

        let names: Vec<_> = schema.root_schema().get_fields().iter().map(|root| root.name()).collect();
        let roots =
            columns.read.iter().filter_map(|field| matching_field(&field.name, &columns.declared, &names));
        let needed = ProjectionMask::roots(&schema, roots);
        let file = ParquetMetaData::new(FileMetaData::new(version, rows, None, None, schema, None), groups);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(file), ArrowReaderOptions::new())?;
        Ok(Self { bytes, fields, metadata, needed, ends })
    }

    /// Parses the bytes that [`read_footer`] returned. `name` is the file's name, for errors.
    pub fn parse(bytes: Bytes, columns: &ParquetColumns, name: &str) -> Result<Self> {
        let place = format!("{name}, footer");
        catch_library_panic(&place, || {
            Self::new(bytes, columns).map_err(|error| library_error(error).context(&place))
        })
    }

    pub fn rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Finds the row group that holds `row`, and returns its index, its metadata and its range of rows.
    pub fn group(&self, row: u64) -> Option<(usize, &RowGroupMetaData, Range<u64>)> {
        let index = self.ends.partition_point(|&end| end <= row);
        let (end, group) = (*self.ends.get(index)?, self.metadata.metadata().row_group(index));
        Some((index, group, end - group.num_rows() as u64..end))
    }

    /// Returns the column chunks of a group that the job reads.
    pub fn chunks<'a>(
        &'a self,
        group: &'a RowGroupMetaData,
    ) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
        let leaves = group.columns().iter().enumerate();
        leaves.filter(|(leaf, _)| self.needed.leaf_included(*leaf)).map(|(_, chunk)| chunk)
    }
}

/// Appends `length` bytes of the file, from `at` on, to `out`. The range is checked first, so that a damaged
/// length cannot allocate more than the file holds.
pub(super) fn append(file: &dyn SeekableFile, at: u64, length: u64, out: &mut Vec<u8>) -> io::Result<()> {
    if at.saturating_add(length) > file.size()? {
        return Err(io::Error::other("it lies beyond the file's end"));
    }
    file.append(at..at + length, out)
}

/// Returns the footer's bytes, followed by eight bytes that give its offset in the file. That offset is where
/// the last column chunk ends.
pub(super) fn read_footer(file: &dyn SeekableFile) -> io::Result<Bytes> {
    let (end, mut tail, mut footer) = (file.size()?.saturating_sub(8), Vec::new(), Vec::new());
    append(file, end, end.min(8), &mut tail)?;
    let length = match tail[..] {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u32::from_le_bytes([a, b, c, d]).into(),
        [.., b'P', b'A', b'R', b'E'] => {
            return Err(io::Error::other("the file is encrypted, and Parquet's encryption is not supported"));
        }
        _ => return Err(io::Error::other("the file is cut short, or not Parquet")),
    };
    let start = end.saturating_sub(length);
    append(file, start, length, &mut footer)?;
    footer.extend(start.to_le_bytes());
    Ok(footer.into())
}

/// Returns the columns that a file declares. If the file also holds an Arrow schema, that tells which type of
/// timestamp an INT96 was.
pub(in crate::format) fn declared(file: &dyn SeekableFile) -> Result<SchemaRef> {
    let footer = read_footer(file).map_err(library_error)?;
    let schema = || {
        let schema = Arc::new(known_schema(&footer)?);
        let file = decode(&footer, schema.clone())?;
        parquet_to_arrow_schema(&schema, file.file_metadata().key_value_metadata())
            .or_else(|_| parquet_to_arrow_schema(&schema, None))
    };
    schema().map(Arc::new).map_err(library_error)
}
