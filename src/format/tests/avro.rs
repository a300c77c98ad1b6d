//! Avro that other programs wrote: its unions, logical types and recursion, and Debezium's names.

use serde_json::{Value, json};

use super::*;
use crate::format::binary::{write_length, write_long};

fn long(value: i64) -> Vec<u8> {
    let mut out = Vec::new();
    write_long(&mut out, value);
    out
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(name, ty)| json!({"name": name, "type": ty})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// A container file of one block.
fn file(schema: &Value, records: &[Vec<u8>]) -> Vec<u8> {
    let mut out = [&b"Obj\x01\x02"[..], &sized("avro.schema"), &sized(schema.to_string()), &[0; 17]].concat();
    write_length(&mut out, records.len());
    [out, sized(records.concat()), vec![0; 16]].concat()
}

/// Reads one value of a type into a column. Gives its JSON, or the error.
fn read(ty: &Value, value: Vec<u8>, kind: Kind) -> String {
    match Table::new("avro", "", &[kind]).unpack(&file(&record("r", &[("a", ty.clone())]), &[value])) {
        Ok(rows) => rows[0][r#"{"a":"#.len()..rows[0].len() - 1].to_owned(),
        Err(error) => error,
    }
}

#[track_caller]
fn assert_reads(cases: impl IntoIterator<Item = (Value, Vec<u8>, Kind, &'static str)>) {
    for (ty, value, kind, expected) in cases {
        let found = read(&ty, value, kind.clone());
        let is_right =
            if expected.starts_with("in, ") { found.starts_with(expected) } else { found == expected };
        assert!(is_right, "{ty} as {kind}: {found}");
    }
}

const UNFIT: &str = "in, record 1: column 'a': a value does not fit";
const MISMATCH: &str = "in, header: column 'a': the data has";

#[test]
fn each_branch_of_a_union_is_resolved_alone() {
    let branch = |index, value: Vec<u8>| [long(index), value].concat();
    let numbers = || json!(["int", "null", "long", "double"]);
    let shapes = || json!([record("p", &[("a", json!("int"))]), record("q", &[("b", json!("string"))])]);
    let row = || Kind::Row(fields(&[Kind::BigInt, Kind::STRING]));
    let half = || 0.5f64.to_le_bytes().to_vec();
    assert_reads([
        (numbers(), branch(0, long(-7)), Kind::BigInt, "-7"),
        (numbers(), branch(1, vec![]), Kind::BigInt, "null"),
        (numbers(), branch(2, long(1 << 40)), Kind::BigInt, "1099511627776"),
        (numbers(), branch(3, half()), Kind::BigInt, "in, record 1: column 'a': the data has double"),
        (numbers(), branch(0, long(2)), Kind::Double, "2.0"),
        (numbers(), branch(3, half()), Kind::Double, "0.5"),
        (numbers(), branch(4, vec![]), Kind::Double, "in, record 1: it is damaged"),
        (numbers(), branch(1, vec![]), Kind::STRING, MISMATCH),
        (json!(["string"]), branch(0, sized("x")), Kind::STRING, r#""x""#),
        (json!(["string", "bytes"]), branch(1, sized("x")), Kind::STRING, r#""x""#),
        (json!(["null"]), branch(0, vec![]), Kind::Int, "null"),
        (shapes(), branch(0, long(1)), row(), r#"{"a":1,"b":null}"#),
        (shapes(), branch(1, sized("x")), row(), r#"{"a":null,"b":"x"}"#),
    ]);
}

#[test]
fn a_logical_type_counts_only_if_it_is_known_and_valid() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let decimal = |precision: i64, scale: i64| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let fixed = |size: u8, name: &str| json!({"type": "fixed", "name": "f", "size": size, "logicalType": name, "precision": 3});
    assert_reads([
        (logical("long", "furlongs"), long(5), Kind::BigInt, "5"),
        (logical("string", "date"), sized("soon"), Kind::STRING, r#""soon""#),
        (logical("int", "timestamp-millis"), long(5), Kind::Int, "5"),
        (logical("bytes", "decimal"), sized([1]), Kind::BYTES, r#""AQ==""#),
        (decimal(2, 3), sized([1]), Kind::BYTES, r#""AQ==""#),
        (decimal(2, 3), sized([1]), Kind::Decimal(9, 3), MISMATCH),
        (fixed(1, "decimal"), vec![1], Kind::Decimal(9, 0), MISMATCH),
        (fixed(2, "decimal"), vec![0xff, 0xfe], Kind::Decimal(9, 0), "-2"),
        (fixed(12, "duration"), vec![0; 12], Kind::BYTES, r#""AAAAAAAAAAAAAAAA""#),
        (fixed(16, "uuid"), vec![0x11; 16], Kind::STRING, r#""11111111-1111-1111-1111-111111111111""#),
        (decimal(100, 3), sized((-12345i16).to_be_bytes()), Kind::Decimal(9, 2), "-12.35"),
        (decimal(100, 3), sized([&[0xff; 40][..], &[0x85]].concat()), Kind::Double, "-0.123"),
        (
            logical("bytes", "big-decimal"),
            sized([sized([123]), long(1)].concat()),
            Kind::Decimal(9, 1),
            "12.3",
        ),
        (
            logical("long", "local-timestamp-nanos"),
            long(-1),
            Kind::Timestamp(3),
            r#""1969-12-31 23:59:59.999""#,
        ),
    ]);
}

#[test]
fn a_value_that_does_not_fit_is_a_bad_record() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let decimal = || json!({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 0});
    let double = |value: f64| value.to_le_bytes().to_vec();
    assert_reads([
        (json!("double"), double(1e39), Kind::Float, UNFIT),
        (json!("double"), double(f64::INFINITY), Kind::Float, r#""Infinity""#),
        (json!("double"), double(f64::NAN), Kind::Decimal(9, 2), UNFIT),
        (json!("double"), double(1e7), Kind::Decimal(9, 2), UNFIT),
        (json!("long"), long(100), Kind::Decimal(4, 2), UNFIT),
        (decimal(), sized([100]), Kind::Decimal(2, 0), UNFIT),
        (decimal(), sized([1; 40]), Kind::Decimal(38, 0), UNFIT),
        (logical("long", "timestamp-millis"), long(253_402_214_400_000), Kind::Timestamp(9), UNFIT),
        (logical("long", "time-micros"), long(90_000_000_000), Kind::Time(3), UNFIT),
        (logical("int", "time-millis"), long(-1), Kind::Time(3), UNFIT),
        (json!("string"), sized([0xff]), Kind::STRING, UNFIT),
    ]);
}

#[test]
fn the_records_around_a_bad_one_stay_and_its_letter_has_the_tables_columns() {
    let items = json!({"type": "array", "items": ["int", "string"]});
    let schema = record("r", &[("b", json!("string")), ("secret", json!("int")), ("a", items)]);
    let row = |text: &[u8], item: Vec<u8>| {
        [sized(text), long(9), long(2), long(0), long(1), item, long(0)].concat()
    };
    let (number, word) = (|| [long(0), long(2)].concat(), [long(1), sized("two")].concat());
    let records = [row(b"p", number()), row(b"q", word), row(b"\xff", number()), row(b"s", number())];
    let table = Table::new("avro", "", &[array(Kind::Int), Kind::STRING]);
    let decoded = table.first_batch(&file(&schema, &records));
    assert_eq!(table.spell(&decoded.batch), [r#"{"a":[1,2],"b":"p"}"#, r#"{"a":[1,2],"b":"s"}"#]);
    assert_eq!((&decoded.origins[..], decoded.bad_records.len()), (&[0, 3][..], 2));
    let letter: Value = decoded.bad_records[0].values.as_ref().unwrap().parse().unwrap();
    assert_eq!(letter, json!({"a": ["1", "two"], "b": "q"}));
}

#[test]
fn an_undeclared_field_is_passed_over_whatever_it_is() {
    let list = record("n.List", &[("next", json!(["null", "List"])), ("a", json!("int"))]);
    let deep = [long(1).repeat(200_000), long(0), long(5).repeat(200_001)].concat();
    for (ty, value) in [
        (list.clone(), deep),
        (
            json!(["null", "int", {"type": "map", "values": "r"}]),
            [long(2), long(1), sized("k"), long(0), long(3), long(0)].concat(),
        ),
        (json!({"type": "array", "items": "null"}), [long(1 << 40), long(0)].concat()),
        (json!({"type": "array", "items": "string"}), [long(-1), long(2), sized("x"), long(0)].concat()),
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 1000, "scale": -1}), sized([1; 99])),
        (json!({"type": "enum", "name": "e", "symbols": ["not a name"]}), long(0)),
        (json!("string"), sized([0xff])),
    ] {
        let schema = record("r", &[("other", ty), ("a", json!("int"))]);
        let rows = Table::new("avro", "", &[Kind::Int]).unpack(&file(&schema, &[[value, long(7)].concat()]));
        assert_eq!(rows.unwrap(), [r#"{"a":7}"#], "{schema}");
    }
    // A recursive type is read as deep as the table declares it.
    let next = Field::new("next", Kind::Row(fields(&[Kind::Int])).nullable());
    let two = Kind::Row([fields(&[Kind::Int]), vec![next]].concat());
    assert_eq!(read(&list, [1, 1, 0, 3, 2, 1].map(long).concat(), two), r#"{"a":1,"next":{"a":2}}"#);
    assert!(
        read(&record("loop", &[("a", json!("loop"))]), vec![], Kind::Int).contains("always holds itself")
    );
}

#[test]
fn debeziums_names_give_the_units() {
    let named =
        |base: &str, name: &str| json!({"type": base, "connect.name": format!("io.debezium.time.{name}")});
    let connect = json!({
        "type": "bytes", "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}
    });
    let variable = record(
        "io.debezium.data.VariableScaleDecimal",
        &[("scale", json!("int")), ("value", json!("bytes"))],
    );
    let (second, moment) = (1_740_824_130i64, r#""2025-03-01 10:15:30""#);
    assert_reads([
        (named("int", "Date"), long(20_148), Kind::Date, r#""2025-03-01""#),
        (named("long", "Timestamp"), long(second * 1000), Kind::Timestamp(6), moment),
        (named("long", "MicroTimestamp"), long(second * 1_000_000), Kind::Timestamp(3), moment),
        (named("long", "NanoTimestamp"), long(second * 1_000_000_000), Kind::Timestamp(6), moment),
        (named("long", "MicroTimestamp"), long(7), Kind::BigInt, "7"),
        (named("string", "ZonedTimestamp"), sized("2025-03-01T12:15:30+02:00"), Kind::Timestamp(3), moment),
        (named("string", "ZonedTimestamp"), sized("infinity"), Kind::TimestampLtz(3), UNFIT),
        (named("string", "ZonedTimestamp"), sized("infinity"), Kind::STRING, r#""infinity""#),
        (named("string", "IsoDate"), sized("2025-03-01Z"), Kind::Date, r#""2025-03-01""#),
        (named("int", "Time"), long(1500), Kind::Time(3), r#""00:00:01.5""#),
        (named("long", "MicroTime"), long(1_500_000), Kind::Time(3), r#""00:00:01.5""#),
        (named("long", "NanoTime"), long(1_500_000_000), Kind::Time(3), r#""00:00:01.5""#),
        (named("string", "ZonedTime"), sized("01:15:30+02:00"), Kind::Time(3), r#""23:15:30""#),
        (named("long", "MicroTime"), long(5), Kind::Timestamp(3), MISMATCH),
        (named("int", "Date"), long(5), Kind::Time(3), MISMATCH),
        (connect, sized(1234i16.to_be_bytes()), Kind::Decimal(9, 2), "12.34"),
        (variable.clone(), [long(3), sized(12_345i16.to_be_bytes())].concat(), Kind::Decimal(9, 2), "12.35"),
        (variable, [long(-2), sized([5])].concat(), Kind::Double, "500.0"),
    ]);
}

#[test]
fn inference_leaves_out_only_what_no_column_holds() {
    let nanos = json!({"type": "long", "logicalType": "timestamp-nanos"});
    let money = json!({"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2});
    let schema = record(
        "r",
        &[
            ("a", json!(["null", "int", "long"])),
            ("b", nanos),
            ("c", money),
            ("d", json!(["null", "r"])),
            ("e", json!(["int", "string"])),
        ],
    );
    let (_, found) = declared(containers::on_disk(&file(&schema, &[]))).unwrap().unwrap();
    assert_eq!(
        found,
        fields(&[Kind::BigInt, Kind::TimestampLtz(9), Kind::Decimal(38, 2), Kind::Null, Kind::Null])
    );
}
