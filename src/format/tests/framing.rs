//! Tests that read whole files, and compare the rows with those of other readers.

use rand::prelude::*;
use serde_json::{Value, json};

use super::properties::{damage, jumble, object, pick, seeds};
use super::*;

#[test]
fn multi_line_json_agrees_with_serde_wherever_it_is_cut() {
    let kinds = [Kind::BigInt, Kind::STRING, array(Kind::Row(fields(&[Kind::STRING])))];
    let table = Table::new("json", "ignore-parse-errors=true", &kinds);
    for mut rng in seeds(600) {
        let records: Vec<Value> = (0..5).map(|_| object(&mut rng, &table.fields)).collect();
        let file = match rng.random_range(0..3) {
            0 => json!(records).to_string(),
            1 => format!("{:#}", json!(records)),
            _ => records.iter().map(|record| format!("{record:#}\n")).collect(),
        };
        let mut file = file.replace('\n', pick(&mut rng, &["\n", "\n", "\r\n", "\r"])).into_bytes();
        let faults = rng.random_range(0..3);
        (0..faults).for_each(|_| damage(&mut rng, &mut file));
        let (ours, shown) = (table.read(&file).unwrap(), file.escape_ascii());
        assert_eq!(table.read_by(&file, rng.random_range(1..60)).unwrap(), ours, "{shown}");

        // Punctuation between whole records is not checked, so damage there loses nothing.
        let lines = |records: &[Value]| {
            table.read(records.iter().map(|record| format!("{record}\n")).collect::<String>())
        };
        match serde_json::Deserializer::from_slice(&file).into_iter().collect::<Result<Vec<Value>, _>>() {
            Ok(mut theirs) => {
                if let [Value::Array(elements)] = &theirs[..] {
                    theirs = elements.clone();
                }
                assert_eq!(ours.rows.len(), lines(&theirs).unwrap().rows.len(), "{shown}");
                assert!(faults > 0 || ours == lines(&theirs).unwrap(), "{shown}");
            }
            Err(error) if error.to_string().contains("control character") => {}
            Err(_) => {
                assert!(ours.bad > 0 || faults > 1 || ours.rows == lines(&records).unwrap().rows, "{shown}")
            }
        }
    }
}

#[test]
fn any_text_gives_the_same_json_rows_wherever_it_is_cut() {
    let pieces = ["{", "}", "[", "]", ",", "\"", "\\", "\n", "\r", " ", "\"a\":", "1", "{\"a\":1}", "\n{"];
    let table = Table::new("json", "ignore-parse-errors=true multi-line=true", &[Kind::STRING]);
    for mut rng in seeds(5000) {
        let file = jumble(&mut rng, &pieces, 30);
        assert_eq!(table.read_by(file.as_bytes(), rng.random_range(1..8)), table.read(&file), "{file:?}");
    }
}

#[test]
fn csv_agrees_with_the_csv_crate_on_valid_and_damaged_files() {
    let pieces = ["x", "a longer stretch of plain text", " ", ",", ";", "\t", "\"", "\n", "\r", "é"];
    for mut rng in seeds(1500) {
        let delimiter = pick(&mut rng, b",;\t");
        let terminator = pick(&mut rng, &[::csv::Terminator::CRLF, ::csv::Terminator::Any(b'\n')]);
        let mut writer =
            ::csv::WriterBuilder::new().delimiter(delimiter).terminator(terminator).from_writer(Vec::new());
        for _ in 0..6 {
            writer.write_record([(); 3].map(|()| format!("{}y", jumble(&mut rng, &pieces, 3)))).unwrap();
        }
        let (mut body, damaged) = (writer.into_inner().unwrap(), rng.random());
        if damaged {
            damage(&mut rng, &mut body);
        }
        let file = [&[b'c', delimiter, b'a', delimiter, b'b', b'\n'], &body[..]].concat();
        let table =
            Table::new("csv", "ignore-parse-errors=true allow-trailing-comma=false", &[Kind::STRING; 3]);
        let (ours, shown) = (table.read_by(&file, rng.random_range(1..80)).unwrap(), file.escape_ascii());
        assert!(damaged || ours.bad == 0, "{shown}");

        let mut theirs = ::csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&file[..]);
        let theirs = theirs
            .records()
            .map(|cells| cells.map(|cells| json!({"a": cells[1], "b": cells[2], "c": cells[0]})));
        // That reader makes something of every quote, where ours may report it.
        match theirs.collect::<Result<Vec<_>, _>>() {
            Ok(theirs) if ours.bad == 0 => {
                let parse = |row: &String| serde_json::from_str::<Value>(row).unwrap();
                let unpadded = |rows: Vec<Value>| json!(rows).to_string().replace(' ', "");
                let ours: Vec<Value> = ours.rows.iter().map(parse).collect();
                assert!(ours == theirs || (damaged && unpadded(ours) == unpadded(theirs)), "{shown}");
            }
            Ok(_) => assert!(ours.first_bad.unwrap().contains("quote"), "{shown}"),
            Err(_) => assert!(
                ours.bad > 0 || ours.rows.len() == 6 || body.trim_ascii_end().len() < body.len(),
                "{shown}"
            ),
        }
    }
}
