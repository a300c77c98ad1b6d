//! Parquet and Avro as users meet them: in other zones, with other names, and through `infer`.

use crate::binary::{Folder, Outcome, evenkeel};

fn table(columns: &str, format: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t ({columns}) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = '{format}' {options});"
    )
}

#[test]
fn parquet_timestamps_depend_on_the_machines_zone_only_when_asked_to() {
    let insert = "INSERT INTO t SELECT TO_TIMESTAMP_LTZ(1711852200000, 3), TIMESTAMP '2024-03-31 02:30:00'";
    let row = |time: &str| format!(r#"{{"instant":"2024-03-31 {time}Z","wall":"2024-03-31 {time}"}}"#);
    let old_way = ", 'parquet.utc-timezone' = 'false'";
    for layout in ["", ", 'parquet.write.int64.timestamp' = 'true'"] {
        let run = |folder: &Folder, zone: &str, options: &str, statement: &str| {
            let table = table(
                "instant TIMESTAMP_LTZ(3), wall TIMESTAMP(3)",
                "parquet",
                &format!("{layout}{options}"),
            );
            Outcome::of(folder.command(&(table + statement), "run --format json").env("TZ", zone))
                .lines()
                .concat()
        };
        // Berlin's clocks skipped 02:30 that night.
        let folder = Folder::new();
        run(&folder, "Europe/Berlin", "", insert);
        for zone in ["Europe/Berlin", "Asia/Tokyo", "UTC"] {
            assert_eq!(run(&folder, zone, "", "TABLE t"), row("02:30:00"), "{zone} {layout}");
        }
        let folder = Folder::new();
        run(&folder, "America/Bogota", old_way, insert);
        assert_eq!(run(&folder, "America/Bogota", old_way, "TABLE t"), row("02:30:00"));
        assert_eq!(run(&folder, "America/Bogota", "", "TABLE t"), row("07:30:00"));
    }
}

#[test]
fn a_name_may_differ_in_letter_case_and_a_column_that_nothing_fills_is_warned_of() {
    for format in ["avro", "parquet"] {
        let folder = Folder::new();
        let written = table("orderid INT, items ARRAY<ROW<SKU STRING>>, ab INT, AB INT, n INT", format, "");
        folder.run(&(written + "INSERT INTO t SELECT 1, ARRAY[ROW('x')], 2, 3, 4"), "").lines();
        let columns =
            "orderId INT NOT NULL, Items ARRAY<ROW<sku STRING, gone INT>>, Ab INT, n INT, N INT, unread INT";
        let read = folder
            .run(&(table(columns, format, "") + "SELECT orderId, Items, Ab, N FROM t"), "--format json");
        assert_eq!(read.lines(), [r#"{"orderId":1,"Items":[{"sku":"x","gone":null}],"Ab":null,"N":null}"#]);
        let warned = read.stderr.lines().filter(|line| line.contains("appears in no record"));
        let warned: Vec<_> = warned.map(|line| line.split('\'').nth(1).unwrap()).collect();
        assert_eq!(warned, ["Ab", "Items.gone", "N"], "{format}: {}", read.stderr);
    }
}

#[test]
fn inference_keeps_nanoseconds_where_they_reach() {
    let int64 = ", 'parquet.write.int64.timestamp' = 'true', 'parquet.timestamp.time.unit' = 'nanos'";
    for (format, options, year) in [("parquet", "", 9999), ("parquet", int64, 2000), ("avro", "", 9999)] {
        let folder = Folder::new();
        let insert = format!(
            "INSERT INTO t SELECT TIMESTAMP '2024-01-01 00:00:00.123456789', TIMESTAMP '{year}-12-31 00:00:00'"
        );
        folder.run(&(table("fine TIMESTAMP(9), far TIMESTAMP(6)", format, options) + &insert), "").lines();
        let inferred = Outcome::of(evenkeel().arg("infer").arg(folder.path("out"))).lines().join("\n");
        let row = folder.run(&(inferred + "TABLE `out`"), "--format json").lines().concat();
        assert!(row.contains("00:00:00.123456789") && row.contains(&format!("{year}-12-31")), "{row}");
    }
}
