//! The `protobuf` format, against `DynamicMessage` of `prost-reflect`, whose codec it does not use.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, Kind as Proto, MessageDescriptor, ReflectMessage, Value};
use rand::prelude::*;
use serde_json::{Value as Json, json};

use super::properties::{jumble, seeds};
use super::*;
use crate::sql::parse_type;

/// A file in this folder, and a message in it.
type Schema = (&'static str, &'static str);

const PROTO3: Schema = ("kinds.proto", "kinds.All");
const PROTO2: Schema = ("older_kinds.proto", "older.Item");

const EVERY_FIELD: &str = "far INT, i32 INT, i64 BIGINT, u32 BIGINT, u64 DECIMAL(20, 0), s32 BIGINT, s64 BIGINT,
    f32 BIGINT, f64 DECIMAL(20, 0), sf32 INT, sf64 BIGINT, ratio FLOAT, price DOUBLE, flag BOOLEAN, `text` STRING,
    `data` BYTES, color STRING, maybe INT, `at` ROW<seconds BIGINT, nanos INT>, numbers ARRAY<INT>,
    loose ARRAY<DOUBLE>, colors ARRAY<SMALLINT>, points ARRAY<ROW<id INT, tags ARRAY<STRING>>>,
    by_name MAP<STRING, ROW<tags ARRAY<STRING>>>, by_number MAP<BIGINT, STRING>, by_flag MAP<BOOLEAN, STRING>,
    by_id MAP<DECIMAL(20, 0), FLOAT>, `count` INT, word STRING, point ROW<id INT, tags ARRAY<STRING>>,
    `next` ROW<word STRING, numbers ARRAY<INT>, `next` ROW<i32 INT>>, words ARRAY<STRING>";

fn row(columns: &str) -> Vec<Field> {
    let Kind::Row(fields) = parse_type(&format!("ROW<{columns}>")).unwrap().kind else { panic!() };
    fields
}

fn table((file, name): Schema, options: &str, columns: &str) -> Table {
    let format =
        format("protobuf", &format!("schema-file={file} message-class-name={name} {options}")).unwrap();
    let fields = row(columns);
    Table { format, columns: (0..fields.len()).collect(), fields, ignores: false }
}

fn descriptor((file, name): Schema) -> MessageDescriptor {
    let mut compiler = protox::Compiler::new(["src/format/tests"]).unwrap();
    compiler.open_file(file).unwrap().descriptor_pool().get_message_by_name(name).unwrap()
}

/// The bytes of a message that is given in protobuf's text format.
fn message(schema: Schema, text: &str) -> Vec<u8> {
    DynamicMessage::parse_text_format(descriptor(schema), text).unwrap().encode_to_vec()
}

fn read(table: &Table, message: &[u8]) -> String {
    table.receive(&[Some(message)]).unwrap_or_else(|error| error)
}

/// Writes a row that is given as JSON.
fn write(table: &Table, row: &str) -> Result<Vec<u8>, String> {
    let mut decoder = format("json", "").unwrap().decoder(&table.fields, &table.columns).unwrap();
    let batch =
        table.judge(decoder.as_mut(), &raw(1, RawContent::Text(row.to_owned().into()))).unwrap().batch;
    let messages = table.format.encoder(&table.fields).and_then(|encoder| encoder.messages(&batch));
    messages.map(|messages| messages.value(0).to_vec()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    assert!(text.to_string().contains(words), "{:?} lacks {words:?}", text.to_string());
}

fn random_value(rng: &mut StdRng, kind: &Proto, depth: usize) -> Value {
    let whole = if rng.random_ratio(1, 6) { 0 } else { rng.random::<i64>() >> rng.random_range(0..64) };
    let text = jumble(rng, &["a", "é", "🚀", "a stretch of text that makes a length of two bytes likely"], 3);
    match kind {
        Proto::Bool => Value::Bool(whole < 0),
        Proto::Int32 | Proto::Sint32 | Proto::Sfixed32 => Value::I32(whole as i32),
        Proto::Int64 | Proto::Sint64 | Proto::Sfixed64 => Value::I64(whole),
        Proto::Uint32 | Proto::Fixed32 => Value::U32(whole as u32),
        Proto::Uint64 | Proto::Fixed64 => Value::U64(whole as u64),
        Proto::Float => Value::F32(f32::from(whole as i8) / 4.0),
        Proto::Double => Value::F64(f64::from(whole as i16) / 4.0),
        Proto::String => Value::String(text),
        Proto::Bytes => Value::Bytes(whole.to_le_bytes()[..text.len() % 8].to_vec().into()),
        Proto::Enum(values) => Value::EnumNumber(values.values().choose(rng).unwrap().number()),
        Proto::Message(descriptor) => Value::Message(random_message(rng, descriptor, depth + 1)),
    }
}

fn random_message(rng: &mut StdRng, descriptor: &MessageDescriptor, depth: usize) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields().filter(|_| depth < 4) {
        let value = match field.kind() {
            _ if rng.random() => continue,
            // A map has one entry, since the order of a hash table would not follow from the seed.
            Proto::Message(entry) if field.is_map() => {
                let key =
                    random_value(rng, &entry.map_entry_key_field().kind(), depth).into_map_key().unwrap();
                Value::Map([(key, random_value(rng, &entry.map_entry_value_field().kind(), depth))].into())
            }
            kind if field.is_list() => {
                Value::List((0..rng.random_range(0..4)).map(|_| random_value(rng, &kind, depth)).collect())
            }
            kind => random_value(rng, &kind, depth),
        };
        message.set_field(&field, value);
    }
    message
}

/// Several messages end to end are one message, in which fields come out of order and more than once.
fn random_bytes(rng: &mut StdRng, descriptor: &MessageDescriptor) -> Vec<u8> {
    (0..rng.random_range(0..4)).flat_map(|_| random_message(rng, descriptor, 0).encode_to_vec()).collect()
}

/// The row that a proto3 message stands for.
fn expected_row(message: &DynamicMessage, fields: &[Field], all_defaults: bool) -> Json {
    let member = |Field { name, ty }: &Field| {
        let field = message.descriptor().get_field_by_name(name).unwrap();
        let has_parts = matches!(ty.kind, Kind::Row(_) | Kind::Array(_) | Kind::Map(..));
        let value = match has_parts && !all_defaults && !message.has_field(&field) {
            true => Json::Null,
            false => expected(&message.get_field(&field), &field.kind(), &ty.kind, all_defaults),
        };
        (name.clone(), value)
    };
    fields.iter().map(member).collect()
}

fn expected(value: &Value, proto: &Proto, kind: &Kind, all_defaults: bool) -> Json {
    match (value, proto, kind) {
        (Value::Message(message), _, Kind::Row(fields)) => expected_row(message, fields, all_defaults),
        (Value::List(items), _, Kind::Array(element)) => {
            items.iter().map(|item| expected(item, proto, &element.kind, all_defaults)).collect()
        }
        (Value::Map(entries), Proto::Message(entry), Kind::Map(_, inner)) => (entries.iter())
            .map(|(key, value)| {
                let key = expected(&key.clone().into(), proto, kind, all_defaults);
                let value = expected(value, &entry.map_entry_value_field().kind(), &inner.kind, all_defaults);
                (key.as_str().map_or_else(|| key.to_string(), str::to_owned), value)
            })
            .collect(),
        (Value::EnumNumber(number), Proto::Enum(values), _) if kind.is_string() => {
            json!(values.get_value(*number).unwrap().name())
        }
        (Value::I32(value) | Value::EnumNumber(value), ..) => json!(value),
        (Value::I64(value), ..) => json!(value),
        (Value::U32(value), ..) => json!(value),
        (Value::U64(value), ..) => json!(value),
        (Value::F32(value), ..) => json!(value),
        (Value::F64(value), ..) => json!(value),
        (Value::Bool(value), ..) => json!(value),
        (Value::String(value), ..) => json!(value),
        (Value::Bytes(value), ..) => json!(BASE64_STANDARD.encode(value)),
        _ => panic!("{value:?} is no {kind}"),
    }
}

#[test]
fn random_messages_are_read_and_written_as_another_codec_has_them() {
    let descriptor = descriptor(PROTO3);
    for mut rng in seeds(40) {
        let all_defaults = rng.random();
        let mut table = table(PROTO3, &format!("read-default-values={all_defaults}"), EVERY_FIELD);
        table.columns.shuffle(&mut rng);
        table.columns.truncate(rng.random_range(0..60));
        let fields = project(&table.fields, &table.columns);
        let rows = |messages: &BinaryArray| -> Vec<Json> {
            let decoded =
                messages.iter().map(|bytes| DynamicMessage::decode(descriptor.clone(), bytes.unwrap()));
            decoded.map(|message| expected_row(&message.unwrap(), &fields, all_defaults)).collect()
        };
        let messages = BinaryArray::from_iter_values((0..12).map(|_| random_bytes(&mut rng, &descriptor)));
        let batch = table.decode(RawContent::Records(messages.clone())).unwrap();
        let read: Vec<Json> = table.spell(&batch).iter().map(|row| row.parse().unwrap()).collect();
        assert_eq!(read, rows(&messages));

        // Under `read-default-values` a oneof has a message in every row, which would win.
        if !all_defaults {
            let tail = Batch::new(batch.columns.iter().map(|column| column.slice(2, 10)).collect(), 10);
            assert_eq!(rows(&table.format.encoder(&fields).unwrap().messages(&tail).unwrap()), read[2..]);
        }
    }
}

#[test]
fn a_damaged_message_is_one_bad_record_and_leaves_its_neighbours_alone() {
    let (descriptor, table, mut bad) = (descriptor(PROTO3), table(PROTO3, "", EVERY_FIELD), 0);
    let mut decoder = table.format.decoder(&table.fields, &table.columns).unwrap();
    for mut rng in seeds(300) {
        let sound = random_message(&mut rng, &descriptor, 0).encode_to_vec();
        let mut damaged = sound.clone();
        for _ in 0..rng.random_range(0..4) {
            *damaged.choose_mut(&mut rng).unwrap() = rng.random();
        }
        damaged.truncate(rng.random_range(0..2 * sound.len()));
        let messages = BinaryArray::from_iter_values([&sound, &damaged, &sound]);
        let decoded = decoder.decode(&raw(0, RawContent::Records(messages))).unwrap();
        decoded.batch.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
        let (rows, alone) = (table.spell(&decoded.batch), read(&table, &sound));
        assert_eq!([&rows[0], &rows[rows.len() - 1]], [&alone, &alone]);
        assert_eq!(rows.len() + decoded.bad_records.len(), 3);
        assert!(decoded.bad_records.iter().all(|record| record.at == (1..2)));
        bad += decoded.bad_records.len();
    }
    assert!(bad > 100, "{bad}");
}

#[test]
fn what_cannot_be_read_says_why() {
    let groups = |depth: usize| [[0xa3, 0x06].repeat(depth), [0xa4, 0x06].repeat(depth)].concat();
    let cases = [
        ("i32 INT", b"\x72\x05abc".to_vec(), "cut short, or not a message of type kinds.All"),
        ("i32 INT", b"\x72\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01".to_vec(), "damaged"),
        ("i32 INT", b"\0\0\0\0\x2a\0\x08\x01".to_vec(), "Confluent's framing (with the schema id 42)"),
        ("i32 INT", groups(100), r#"{"i32":0}"#),
        ("i32 INT", groups(100_000), "damaged"),
        ("i32 INT", b"\x0a\x01x".to_vec(), "column 'i32': field 1 of the message is not of type int32"),
        (
            "i32 BIGINT",
            b"\x08\x80\x80\x80\x80\x10".to_vec(),
            "4294967296 is out of range for a field of type int32",
        ),
        ("u32 INT", message(PROTO3, "u32: 2147483647"), r#"{"u32":2147483647}"#),
        (
            "u32 INT",
            message(PROTO3, "u32: 2147483648"),
            "cannot read 2147483648 as INT; declare it as BIGINT",
        ),
        ("f64 BIGINT", message(PROTO3, "f64: 9223372036854775808"), "declare it as DECIMAL(20, 0)"),
        ("color TINYINT", message(PROTO3, "color: BLUE"), "cannot read 300 as TINYINT"),
        ("`text` STRING", b"\x72\x01\xff".to_vec(), "column 'text': '\\xff' is not UTF-8"),
        ("`text` BYTES", b"\x72\x01\xff".to_vec(), r#"{"text":"/w=="}"#),
        ("`at` TIMESTAMP(3)", message(PROTO3, "at { nanos: -1 }"), "0 seconds and -1 nanoseconds"),
        ("`at` TIMESTAMP(9)", message(PROTO3, "at { seconds: 99999999999 }"), "as TIMESTAMP(9)"),
    ];
    for (columns, bytes, words) in cases {
        assert_says(read(&table(PROTO3, "", columns), &bytes), words);
    }
}

#[test]
fn a_recursive_message_is_read_only_as_deep_as_the_table() {
    let mut bytes = Vec::new();
    for _ in 0..5000 {
        let mut outer = b"\x08\x07\xf2\x01".to_vec();
        prost_reflect::prost::encode_length_delimiter(bytes.len(), &mut outer).unwrap();
        bytes = [outer, bytes].concat();
    }
    assert_eq!(read(&table(PROTO3, "", "`next` ROW<i32 INT>"), &bytes), r#"{"next":{"i32":7}}"#);
}

#[test]
fn proto3_reads_defaults_for_scalars_and_names_an_unknown_enum() {
    let columns = "maybe INT, word STRING, color STRING, ratio DOUBLE, `at` TIMESTAMP(3), numbers ARRAY<INT>";
    assert_eq!(
        table(PROTO3, "", columns).receive(&[None, Some(b"")]).unwrap(),
        r#"{"maybe":0,"word":"","color":"NONE","ratio":0.0,"at":null,"numbers":null}"#
    );
    assert_eq!(
        read(&table(PROTO3, "read-default-values=true", columns), &message(PROTO3, "color: 9 ratio: 0.5")),
        r#"{"maybe":0,"word":"","color":"UNRECOGNIZED","ratio":0.5,"at":"1970-01-01 00:00:00","numbers":[]}"#
    );
    assert_eq!(read(&table(PROTO3, "", "color INT"), &message(PROTO3, "color: 9")), r#"{"color":9}"#);
    let entries = ["1 value: 'a'", "2", "1 value: 'b'"]
        .map(|entry| message(PROTO3, &format!("by_number {{ key: {entry} }}")));
    assert_eq!(
        read(&table(PROTO3, "", "by_number MAP<BIGINT, STRING>"), &entries.concat()),
        r#"{"by_number":{"2":"","1":"b"}}"#
    );
}

#[test]
fn proto2_has_nulls_defaults_required_fields_closed_enums_and_groups() {
    let columns =
        "id INT, `count` BIGINT, name STRING, size STRING, `inner` ROW<id INT>, extra ROW<ratio FLOAT>";
    let (plain, bare) = (table(PROTO2, "", columns), message(PROTO2, "id: 0"));
    let nulls = r#"{"id":0,"count":null,"name":null,"size":null,"inner":null,"extra":null}"#;
    assert_eq!(read(&plain, &bare), nulls);
    assert_eq!(write(&plain, nulls).unwrap(), bare);
    assert_eq!(
        read(&table(PROTO2, "read-default-values=true", columns), &bare),
        r#"{"id":0,"count":-7,"name":"none","size":"SMALL","inner":{"id":0},"extra":{"ratio":1.5}}"#
    );
    let full = message(PROTO2, "id: 1 count: 0 name: '' size: LARGE inner { id: 2 } Extra { ratio: 2 }");
    let row = r#"{"id":1,"count":0,"name":"","size":"LARGE","inner":{"id":2},"extra":{"ratio":2.0}}"#;
    assert_eq!(read(&plain, &full), row);
    assert_eq!(write(&plain, row).unwrap(), full);

    let enums = table(PROTO2, "", "size INT, sizes ARRAY<STRING>, by_name MAP<STRING, STRING>");
    let unknown = "id: 1 size: 9 sizes: [2, 9] by_name { key: 'a' value: 9 }";
    assert_eq!(read(&enums, &message(PROTO2, unknown)), r#"{"size":null,"sizes":["LARGE"],"by_name":null}"#);
    assert_says(read(&enums, b""), "the required field older.Item.id is missing");
    let both = [message(PROTO2, "id: 1 left: 1"), message(PROTO2, "right: 2")].concat();
    assert_eq!(read(&table(PROTO2, "", "`left` INT"), &both), r#"{"left":null}"#);
}

#[test]
fn timestamps_are_read_and_written() {
    let bytes = message(PROTO3, "at { seconds: -1 nanos: 123456000 }");
    for (kind, text) in [("TIMESTAMP(6)", "23:59:59.123456"), ("TIMESTAMP_LTZ(9)", "23:59:59.123456Z")] {
        let (table, row) =
            (table(PROTO3, "", &format!("`at` {kind}")), format!(r#"{{"at":"1969-12-31 {text}"}}"#));
        assert_eq!(read(&table, &bytes), row);
        assert_eq!(write(&table, &row).unwrap(), bytes);
    }
    let coarse = table(PROTO3, "", "`at` TIMESTAMP(3)");
    let mut decoder = coarse.format.decoder(&coarse.fields, &[0]).unwrap();
    let decoded =
        decoder.decode(&raw(0, RawContent::Records(BinaryArray::from_iter_values([bytes])))).unwrap();
    assert_eq!(coarse.spell(&decoded.batch), [r#"{"at":"1969-12-31 23:59:59.123"}"#]);
    assert_says(&decoded.decode_warnings[0].text, "without its last digits");
}

#[test]
fn rows_are_written_byte_for_byte_as_another_codec_writes_them() {
    let cases = [
        (
            "`text` STRING, i64 BIGINT, i32 INT, maybe INT",
            r#"{"text":"x","i64":0,"i32":-1,"maybe":0}"#,
            "i32: -1 text: 'x' maybe: 0",
        ),
        (
            "numbers ARRAY<INT>, loose ARRAY<DOUBLE>",
            r#"{"numbers":[-1,null],"loose":[null,1]}"#,
            "numbers: [-1, 0] loose: [0, 1]",
        ),
        ("numbers ARRAY<INT>, point ROW<id INT>", r#"{"numbers":[],"point":{}}"#, "point {}"),
        (
            "words ARRAY<STRING>, colors ARRAY<STRING>",
            r#"{"words":[null,""],"colors":[null,"DARK"]}"#,
            "words: ['?', ''] colors: [NONE, DARK]",
        ),
        ("points ARRAY<ROW<id INT>>", r#"{"points":[null,{"id":1}]}"#, "points {} points { id: 1 }"),
        ("word STRING, `count` INT", r#"{"word":"x","count":1}"#, "count: 1"),
        ("word STRING, `count` INT", r#"{"word":"x","count":0}"#, "word: 'x'"),
        ("word STRING, `count` INT", r#"{"count":0}"#, "count: 0"),
    ];
    for (columns, row, text) in cases {
        let table = table(PROTO3, "write-null-string-literal=?", columns);
        assert_eq!(write(&table, row).unwrap(), message(PROTO3, text), "{row}");
    }
    // Java's library writes both parts of an entry, even if they have their defaults.
    let entries = table(PROTO3, "", "by_name MAP<STRING, ROW<id INT>>");
    assert_eq!(write(&entries, r#"{"by_name":{"":null}}"#).unwrap(), b"\xba\x01\x04\x0a\x00\x12\x00");
}

#[test]
fn what_cannot_be_written_says_why() {
    let cases = [
        (PROTO3, "u32 INT", r#"{"u32":-1}"#, "column 'u32': cannot write -1 as uint32"),
        (PROTO3, "s32 BIGINT", r#"{"s32":2147483648}"#, "cannot write 2147483648 as sint32"),
        (PROTO3, "color STRING", r#"{"color":"PINK"}"#, "cannot write 'PINK' as kinds.Color"),
        (PROTO3, "ratio DOUBLE", "{}", "declare it as FLOAT"),
        (PROTO2, "id INT, size INT", r#"{"id":1,"size":9}"#, "cannot write 9 as older.Size"),
        (PROTO2, "id INT", "{}", "column 'id' is NULL, but the field older.Item.id is required"),
        (PROTO2, "id INT, items ARRAY<ROW<id INT>>", r#"{"id":1,"items":[null]}"#, "'items.id' is NULL"),
        (PROTO2, "name STRING", "{}", "older.Item.id is required, and the table has no column 'id'"),
    ];
    for (schema, columns, row, words) in cases {
        assert_says(write(&table(schema, "", columns), row).unwrap_err(), words);
    }
}

#[test]
fn a_column_that_does_not_suit_is_refused_even_if_it_is_not_read() {
    let cases = [
        (
            "colour STRING",
            "column 'colour' is not in kinds.All: unknown field 'colour'; did you mean 'color'?",
        ),
        ("point ROW<x INT>", "column 'point.x' is not in kinds.All.Point"),
        (
            "i64 INT",
            "column 'i64': INT does not suit the field kinds.All.i64 of type int64; declare it as BIGINT",
        ),
        ("numbers INT", "of type repeated sint32; declare it as ARRAY<INT>"),
        ("i32 ARRAY<INT>", "declare it as INT"),
        ("by_number ARRAY<STRING>", "declare it as MAP<BIGINT, STRING>"),
        ("by_number MAP<STRING, STRING>", "column 'by_number'"),
        ("point TIMESTAMP(3)", "declare it as ROW<...>"),
    ];
    for (columns, words) in cases {
        let Table { format, fields, .. } = table(PROTO3, "", columns);
        assert_says(format.decoder(&fields, &[]).err().unwrap(), words);
        assert_says(format.encoder(&fields).err().unwrap(), words);
    }
}

/// Whether the message of this name has a field `id`, or else the error. The file's path is relative to
/// `folder`.
fn find(folder: &Path, file: Option<&str>, name: &str) -> Result<()> {
    let options = [("protobuf.schema-file", file), ("protobuf.message-class-name", Some(name))];
    let options: Options = (options.into_iter())
        .filter_map(|(key, text)| {
            Some((key.to_owned(), OptionValue { text: text?.to_owned(), ..OptionValue::default() }))
        })
        .collect();
    let format = by_name("protobuf", &mut OptionReader::new(&options), None, Zone::UTC, folder)?;
    assert_says(format.container(&[], &[]).err().unwrap(), "the protobuf format holds messages, not files");
    format.decoder(&row("id INT"), &[0]).map(drop)
}

#[test]
fn a_message_is_found_by_its_java_class_or_its_own_name() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("my_2nd-file.proto", "", "My2NdFile$Order$Line"),
        ("orders.proto", "package shop;", "shop.Orders$Order$Line"),
        ("orders.proto", "package shop;", "shop.Orders.Order.Line"),
        ("orders.proto", "package shop; option java_package = 'com.x';", "shop.Order.Line"),
        ("order.proto", "package shop; option java_package = 'com.x';", "com.x.OrderOuterClass$Order$Line"),
        ("line.proto", "package shop;", "shop.LineOuterClass$Order$Line"),
        ("order.proto", "package shop; option java_outer_classname = 'All';", "shop.All$Order$Line"),
        (
            "order.proto",
            "option java_package = 'com.x'; option java_multiple_files = true;",
            "com.x.Order$Line",
        ),
    ];
    for (file, head, name) in cases {
        let source =
            format!("syntax = 'proto3'; {head} message Order {{ message Line {{ int32 id = 1; }} }}");
        fs::write(folder.path().join(file), source).unwrap();
        find(folder.path(), Some(file), name).unwrap();
    }
    assert_says(
        find(folder.path(), Some("order.proto"), "org.y.Order").unwrap_err(),
        "did you mean 'com.x.Order'?",
    );
}

#[test]
fn a_schema_comes_from_a_proto_file_with_its_imports_or_from_a_descriptor_set() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, shop) = (folder.path(), folder.path().join("protos/shop"));
    fs::create_dir_all(&shop).unwrap();
    for (file, source) in [
        ("near.proto", "message Near {}"),
        ("far.proto", "message Far {}"),
        ("broken.proto", "\nmessage Broken { int32 id = }"),
        ("lost.proto", "import 'nowhere.proto';"),
        (
            "order.proto",
            "import 'near.proto'; import 'shop/far.proto'; import 'google/protobuf/duration.proto';
            message Order { int32 id = 1; Near near = 2; Far far = 3; google.protobuf.Duration wait = 4; }",
        ),
    ] {
        fs::write(shop.join(file), format!("syntax = 'proto3'; {source}")).unwrap();
    }
    find(folder, Some("protos/shop/order.proto"), "Order").unwrap();

    // The set lacks its imports, of which only Google's are built in.
    let set = |files: &[&str]| {
        protox::Compiler::new([&shop, &folder.join("protos")])
            .unwrap()
            .open_files(files)
            .unwrap()
            .encode_file_descriptor_set()
    };
    fs::write(folder.join("all.desc"), set(&["order.proto", "near.proto", "shop/far.proto"])).unwrap();
    fs::write(folder.join("part.desc"), set(&["order.proto"])).unwrap();
    fs::write(folder.join("text.desc"), "syntax = 'proto3';").unwrap();
    find(folder, Some("all.desc"), "OrderOuterClass$Order").unwrap();

    for (file, words) in [
        (None, "the option 'protobuf.schema-file' is missing; Java classes are not loaded"),
        (Some("none.proto"), "option 'protobuf.schema-file': cannot read"),
        (Some("protos/shop/broken.proto"), "broken.proto:2:"),
        (Some("protos/shop/lost.proto"), "nowhere.proto"),
        (Some("part.desc"), "near.proto"),
        (Some("text.desc"), "is not a descriptor set"),
    ] {
        assert_says(find(folder, file, "Order").unwrap_err(), words);
    }
}
