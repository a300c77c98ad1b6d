//! Tests of the `faker` connector.

use super::*;
use crate::message::RawContent;

fn faker(columns: &str, options: &str) -> TableDefinition {
    define(Path::new(""), columns, &format!("connector=faker; rows-per-second=1000000000; {options}"))
}

#[tokio::test]
async fn nested_values_have_their_lengths_and_nulls() {
    let table = faker(
        "a ARRAY<INT>; m MAP<STRING, BOOLEAN>; u MULTISET<CHAR(1)>; r ROW<d DECIMAL(3, 1), s STRING>",
        "seed=1; number-of-rows=50; fields.a.expression=7; fields.a.length=2; fields.a.null-rate=0.5; \
         fields.m.key.expression=k; fields.m.value.expression=true; fields.u.expression=xy; fields.u.length=3; \
         fields.r.d.expression=#{number.randomDouble '2','4','4'}; fields.r.s.expression=-; fields.gone.expression=1",
    );
    let mut rows = read(&table).await.unwrap();
    assert_eq!(rows.len(), 50);
    rows.sort();
    rows.dedup();
    assert_eq!(rows, ["NULL", "[7, 7]"].map(|a| format!("{a} {{k: true}} {{xy: 3}} {{d: 4.0, s: -}}")));
}

#[tokio::test]
async fn seeded_rows_do_not_depend_on_tuning() {
    let options =
        "seed=3; number-of-rows=99; fields.a.expression=#{name.name}; fields.b.expression=#{name.name}";
    let mut outcomes = Vec::new();
    for tuning in ["partitions=1", "partitions=5; scan.batch-size=1b"] {
        let mut rows = read(&faker("a STRING; b STRING", &format!("{options}; {tuning}"))).await.unwrap();
        rows.sort();
        rows.dedup();
        outcomes.push(rows);
    }
    assert_eq!((outcomes[0].len(), &outcomes[0]), (99, &outcomes[1]));
}

#[tokio::test]
async fn times_follow_the_readers_clock() {
    let table = faker(
        "t TIMESTAMP(3); d DATE; c TIME",
        "number-of-rows=1; partitions=1; fields.t.expression=#{date.past '2','2','SECONDS'}; \
         fields.d.expression=#{date.birthday '4','4'}; fields.c.expression=#{time.future '1','1','HOURS'}",
    );
    let source = source(&table).unwrap();
    let mut raw = raws(&source).await.unwrap().remove(0).remove(0);
    raw.content = RawContent::Generate { rows: 0..1, now: 5_500 };
    let batch = source.decoder().unwrap().decode(&raw).unwrap().batch;
    assert_eq!(cells(&batch), [["3500", "1966-01-01", "01:00:05"]]);
}

#[test]
fn what_cannot_be_made_is_refused_before_the_job() {
    for (columns, options, words) in [
        ("n INT", "seed=1", "'fields.n.expression' is missing"),
        (
            "n INT",
            "fields.n.expression=#{no.such}",
            "line 3, column 1: table 't': option 'fields.n.expression': unknown",
        ),
        ("n INT", "fields.n.expression=#{name.name}", "#{name.name}: "),
        ("n INT", "fields.n.expression=1; fields.n.length=2", "unknown option 'fields.n.length'"),
        ("n INT NOT NULL", "fields.n.expression=1; fields.n.null-rate=0.1", "cannot be NULL"),
        ("s STRING", "fields.s.expression=#{regexify '(x{99999}){99999}'}", "longer than"),
    ] {
        assert_fails(source(&faker(columns, options)), words);
    }
}
