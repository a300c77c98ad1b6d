//! Parquet that other programs wrote, and values that do not fit.

use ::parquet::arrow::ArrowWriter;
use ::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, ParquetMetaDataReader,
    ParquetMetaDataWriter, RowGroupMetaData,
};
use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int32Array, RecordBatch, Time64MicrosecondArray,
    TimestampMillisecondArray,
};

use super::containers::on_disk;
use super::*;

/// A file whose one column is `a`.
fn file(values: ArrayRef) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([("a", values)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_value_that_does_not_fit_is_a_bad_record() {
    let doubles = |bad| Arc::new(Float64Array::from(vec![bad, 0.5])) as ArrayRef;
    // The first has more digits than its own type allows.
    let decimals = Decimal128Array::from(vec![1000, 5]).with_precision_and_scale(2, 1).unwrap();
    let never = TimestampMillisecondArray::from(vec![253_402_214_400_000, 0]).with_timezone("UTC");
    for (values, kind, good) in [
        (doubles(1e39), Kind::Float, "0.5"),
        (doubles(f64::NAN), Kind::Decimal(2, 1), "0.5"),
        (doubles(9.96), Kind::Decimal(2, 1), "0.5"),
        (Arc::new(decimals), Kind::Decimal(3, 1), "0.5"),
        (Arc::new(never), Kind::Timestamp(9), r#""1970-01-01 00:00:00""#),
        (Arc::new(Time64MicrosecondArray::from(vec![1 << 42, 1_500_000])), Kind::Time(3), r#""00:00:01.5""#),
    ] {
        let table = Table::new("parquet", "", std::slice::from_ref(&kind));
        let decoded = table.first_batch(&file(values));
        assert_eq!(table.spell(&decoded.batch), [format!(r#"{{"a":{good}}}"#)], "{kind}");
        assert!(
            decoded.bad_records[0].error.to_string().starts_with("column 'a': a value does not fit"),
            "{kind}"
        );
    }
}

#[test]
fn an_int96_never_wraps() {
    let table =
        |digits| Table::new("parquet", "", &[array(Kind::Timestamp(digits)), Kind::Timestamp(digits)]);
    let good = r#"{"a":["2262-04-11 00:00:00.000001",null],"b":"1677-09-21 23:00:00"}"#;
    let rows = [r#"{"a":["9999-12-31 00:00:00"],"b":null}"#, good, r#"{"a":null,"b":"0001-01-01 00:00:00"}"#];
    let file = table(6).pack(&[table(6).parse(rows.join("\n"))]);
    assert_eq!(table(6).unpack(&file).unwrap(), rows);
    let decoded = table(9).first_batch(&file);
    assert_eq!(table(9).spell(&decoded.batch), [good]);
    assert!(decoded.bad_records[0].error.to_string().contains("9999-12-31 00:00:00 is out of range"));
    assert!(decoded.bad_records[1].values.as_ref().unwrap().contains(r#""b":"0001-01-01 00:00:00""#));
    assert!(
        Table::new("parquet", "", &[array(Kind::BYTES)]).unpack(&file).unwrap_err().contains("the data has")
    );
}

/// A file of the values 1, 2 and 1, whose footer has been changed by `edit`.
fn with_footer(writer: &str, edit: fn(ColumnChunkMetaData) -> ColumnChunkMetaDataBuilder) -> Vec<u8> {
    let sound = bytes::Bytes::from(file(Arc::new(Int32Array::from(vec![1, 2, 1]))));
    let footer = ParquetMetaDataReader::new().parse_and_finish(&sound).unwrap();
    let (chunk, schema) = (footer.row_group(0).column(0), footer.file_metadata().schema_descr_ptr());
    let (start, length) = chunk.byte_range();
    let group = RowGroupMetaData::builder(schema.clone()).set_num_rows(3);
    let group = group.add_column_metadata(edit(chunk.clone()).build().unwrap()).build().unwrap();
    let head = FileMetaData::new(1, 3, Some(writer.to_owned()), None, schema, None);
    let mut out = sound[..(start + length) as usize].to_vec();
    ParquetMetaDataWriter::new(&mut out, &ParquetMetaData::new(head, vec![group])).finish().unwrap();
    out
}

#[test]
fn the_known_slips_of_other_writers_are_mended() {
    let table = Table::new("parquet", "", &[Kind::Int]);
    let understated = |chunk: ColumnChunkMetaData| {
        let size = chunk.compressed_size() - 5;
        chunk.into_builder().set_total_compressed_size(size)
    };
    let no_place = |chunk: ColumnChunkMetaData| {
        chunk.into_builder().set_dictionary_page_offset(Some(0)).set_data_page_offset(4)
    };
    // Field 15 is made a list of one struct, which holds a 5, in place of a number of as many bytes.
    let mut private =
        with_footer("other", |chunk| chunk.into_builder().set_bloom_filter_length(Some(0x0777_7777)));
    let at = memchr::memmem::find(&private, b"\xee\xdd\xbb\x77").unwrap();
    private[at - 1] += 4;
    private[at..at + 4].copy_from_slice(b"\x1c\x16\x0a\x00");
    for file in [with_footer("parquet-mr", understated), with_footer("other", no_place), private] {
        assert_eq!(table.unpack(&file).unwrap().concat(), r#"{"a":1}{"a":2}{"a":1}"#);
    }
    assert!(table.unpack(&with_footer("other", understated)).unwrap_err().contains("a page is damaged"));
}

/// `foreign.py` made the files.
#[test]
fn encryption_is_named_and_blocks_only_what_it_covers() {
    let mut table = Table::new("parquet", "", &[Kind::Int, Kind::Int]);
    let whole = include_bytes!("encrypted_footer.parquet");
    assert!(table.unpack(whole).unwrap_err().contains("the file is encrypted"));
    assert!(declared(on_disk(whole)).unwrap_err().to_string().contains("the file is encrypted"));
    let partly = include_bytes!("encrypted_column.parquet");
    assert!(table.unpack(partly).unwrap_err().contains("column 'b': it is encrypted"));
    table.columns.pop();
    assert_eq!(table.unpack(partly).unwrap(), [r#"{"a":1}"#]);
}
