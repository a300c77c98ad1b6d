//! What Kafka tables read and write, against the mock.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::records::Record;

use super::mock::{Mock, record, table};
use super::{BOUNDED, CHECKPOINTS, messages, numbers, run};
use crate::binary::{Folder, Running, eventually};

const UPSERT: &str = "'key.format' = 'csv', 'value.format' = 'csv', 'value.fields-include' = 'EXCEPT_KEY', \
    'scan.bounded.mode' = 'latest-offset'";

#[test]
fn rows_stay_with_their_keys_and_metadata_when_a_message_gives_none_or_several() {
    let brokers = Mock::new(2);
    let sent = [
        (r#"{"id":1}"#, r#"[{"v":10},{"v":11}]"#),
        (r#"{"id":2}"#, ""),
        (r#"{"id":3}"#, "broken"),
        ("", r#"{"v":40}"#),
        (r#"{"id":5}"#, r#"{"v":50}"#),
    ];
    brokers.produce("in", messages(&sent));
    let head =
        "t (`offset` INT METADATA VIRTUAL, v INT, k_id INT, topic STRING METADATA, `partition` INT METADATA)";
    let options = format!(
        "{BOUNDED}, 'key.format' = 'json', 'key.fields' = 'k_id', 'key.fields-prefix' = 'k_', \
         'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY'"
    );
    let select = |options: &str| run(brokers.table(head, "kafka", "in", options) + "SELECT * FROM t");
    let lenient = select(&format!("{options}, 'value.json.ignore-parse-errors' = 'true'"));
    assert_eq!(lenient.lines()[1..], ["0,10,1,in,0", "0,11,1,in,0", "4,50,5,in,0"]);
    assert!(lenient.stderr.contains("2 bad records"), "{}", lenient.stderr);
    select(&options)
        .assert_error(1, &["topic 'in', partition 0, offset 2", "'value.json.ignore-parse-errors'"]);

    let (folder, options) = (Folder::new(), format!("{options}, 'scan.dead-letter.path' = 'dead'"));
    folder.run(&(brokers.table(head, "kafka", "in", &options) + "SELECT * FROM t"), "").lines();
    let source = "topic 'in', partition 0";
    assert_eq!(
        crate::bad_records::take_letters(&folder, &["source", "offset", "key", "record"]),
        serde_json::json!([[source, 2, sent[2].0, "broken"], [source, 3, null, sent[3].1]])
    );
}

#[test]
fn offsets_choose_what_is_read() {
    let brokers = Mock::new(1);
    brokers.produce("in", messages(&[("", "0"), ("", "1"), ("", "2"), ("", "3")]));
    let select = |options: &str| {
        run(brokers.table("t (n INT)", "kafka", "in", &format!("'format' = 'csv', {options}"))
            + "SELECT * FROM t")
    };
    let specific = |end: &str, offset| {
        format!(
            "'scan.{end}.mode' = 'specific-offsets', 'scan.{end}.specific-offsets' = 'partition:0,offset:{offset}'"
        )
    };
    assert_eq!(
        select(&format!("{}, {}", specific("startup", 1), specific("bounded", 3))).lines(),
        ["n", "1", "2"]
    );
    assert_eq!(select(&BOUNDED.replace("earliest", "latest")).lines(), ["n"]);
    select(&specific("startup", 9)).assert_error(1, &["topic 'in', partition 0, offset 9", "no such offset"]);
    let group = "'properties.group.id' = 'g', 'scan.bounded.mode' = 'latest-offset'";
    select(group).assert_error(1, &["the group has no offset"]);
    assert_eq!(select(&format!("{group}, 'properties.auto.offset.reset' = 'earliest'")).lines().len(), 5);
}

#[test]
fn a_group_hears_where_a_bounded_job_ended() {
    let brokers = Mock::new(1);
    let options = "'format' = 'csv', 'properties.group.id' = 'g', 'properties.auto.offset.reset' = 'earliest', \
        'scan.bounded.mode' = 'latest-offset'";
    let table = brokers.table("t (n INT)", "kafka", "in", options);
    for n in ["1", "2"] {
        brokers.produce("in", messages(&[("", n)]));
        let outcome = run(format!("SET 'execution.checkpointing.dir' = 'state'; {table} SELECT * FROM t"));
        assert_eq!(outcome.lines(), ["n", n]);
    }
}

#[test]
fn a_write_that_the_broker_refuses_fails_the_job_and_is_made_by_the_next_run() {
    let brokers = Mock::new(1);
    let (folder, table) = (Folder::new(), brokers.table("o (n INT)", "kafka", "out", "'format' = 'csv'"));
    let script = format!("SET 'execution.checkpointing.dir' = 'state'; {table} INSERT INTO o VALUES (1)");
    brokers.cluster().refusals.insert(ApiKey::Produce as i16, ResponseError::MessageTooLarge);
    folder.run(&script, "").assert_error(1, &["cannot write to the topic 'out'", "too large"]);
    brokers.cluster().refusals.clear();
    folder.run(&script, "").lines();
    assert_eq!(brokers.consume("out"), messages(&[("", "1")]));
}

#[test]
fn keys_go_to_javas_partitions_and_metadata_comes_back() {
    let brokers = Mock::new(7);
    let head = "t (k STRING, v STRING, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', headers MAP<STRING, STRING> METADATA)";
    let options = format!(
        "{BOUNDED}, 'key.format' = 'raw', 'key.fields' = 'k', 'value.format' = 'raw', 'value.fields-include' = 'EXCEPT_KEY'"
    );
    let outcome = run(brokers.table(head, "kafka", "out", &options)
        + "INSERT INTO t SELECT k, NULLIF(k, 'abc'), TO_TIMESTAMP_LTZ(1500, 3), MAP['h', k] FROM (VALUES 'abc', 'foobar', '21') v (k);
           SELECT k, v, CAST(at AS STRING), headers['h'] FROM t WHERE k = '21'");
    assert_eq!(outcome.lines()[1..], [r#"21,21,"1970-01-01 00:00:01.500",21"#]);
    let message = |key: &str, murmur2: i32| {
        ((murmur2 & i32::MAX) % 7, Some(key.to_owned()), (key != "abc").then(|| key.to_owned()))
    };
    let (mut found, mut expected) = (
        brokers.consume("out"),
        [message("21", -973932308), message("foobar", -790332482), message("abc", 479470107)],
    );
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn upserts_are_normalized_before_they_are_filtered() {
    let brokers = Mock::new(1);
    brokers
        .produce("in", messages(&[("1", "10"), ("2", "20"), ("1", "99"), ("3", "30"), ("2", ""), ("4", "")]));
    let head = "t (k INT, v BIGINT NOT NULL, at AS TO_TIMESTAMP_LTZ(v, 3), WATERMARK FOR at AS at, PRIMARY KEY (k) NOT ENFORCED)";
    let script = brokers.table(head, "upsert-kafka", "in", UPSERT) + "SELECT k, v FROM t WHERE v < 50";
    assert_eq!(Folder::new().run(&script, "--format json").lines(), [r#"{"k":3,"v":30}"#]);
}

#[test]
fn an_upsert_sink_gets_a_tombstone_only_for_a_key_without_a_row() {
    let sent = messages(&[("1", "7"), ("2", "7"), ("2", "8"), ("2", "")]);
    for (query, expected) in [
        ("SELECT k, v FROM t", &sent[..]),
        ("SELECT k, v FROM t WHERE v < 8", &messages(&[("1", "7"), ("2", "7"), ("2", "")])),
        ("SELECT v, k FROM t", &messages(&[("7", "1"), ("7", "2"), ("7", "1"), ("8", "2"), ("8", "")])),
    ] {
        let brokers = Mock::new(1);
        let table = |name: &str| {
            brokers.table(
                &format!("{name} (k INT, v INT, PRIMARY KEY (k) NOT ENFORCED)"),
                "upsert-kafka",
                if name == "t" { "in" } else { "out" },
                UPSERT,
            )
        };
        let endless = table("t").replace("latest-offset", "unbounded");
        let folder = Folder::new();
        let _job = Running::new(folder.command(
            &format!("{endless} {} INSERT INTO o {query}", table("o")),
            "run --set parallelism.default=1",
        ));
        // One at a time, since changes that meet in a batch are netted.
        for message in &sent {
            let before = brokers.consume("out").len();
            brokers.produce("in", [message.clone()]);
            eventually(|| brokers.consume("out").len() > before || before == expected.len());
        }
        assert_eq!(brokers.consume("out"), expected, "{query}");
    }
}

#[test]
fn a_cluster_that_does_not_answer_is_named() {
    let brokers = Mock::new(1);
    brokers.produce("in", messages(&[("", "1")]));
    let options = "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset', 'properties.default.api.timeout.ms' = '3000'";
    let tables = brokers.table("t (n INT)", "kafka", "in", options)
        + &brokers.table("o (n INT)", "kafka", "out", options);
    std::thread::scope(|scope| {
        let running = scope.spawn(|| run(format!("{tables} INSERT INTO o SELECT * FROM t")));
        eventually(|| !brokers.consume("out").is_empty());
        brokers.cluster().is_down = true;
        let starting = ["SELECT * FROM t", "INSERT INTO o VALUES (1)"]
            .map(|job| tables.clone() + job)
            .map(|script| scope.spawn(|| run(script)));
        running.join().unwrap().assert_error(1, &[&brokers.address, "cannot read topic 'in', partition 0"]);
        starting.into_iter().for_each(|job| {
            job.join().unwrap().assert_error(1, &[&brokers.address, "cannot look up the topic"])
        });
    });
}

#[test]
fn wrong_options_are_refused_without_a_cluster_and_without_showing_secrets() {
    let (select, insert) = ("SELECT * FROM t", "INSERT INTO t VALUES (1)");
    for (connector, options, job, words) in [
        ("kafka", "'format' = 'json'", select, "'properties.group.id'"),
        (
            "kafka",
            "'format' = 'json', 'scan.startup.mode' = 'timestamp'",
            select,
            "'scan.startup.timestamp-millis'",
        ),
        (
            "kafka",
            "'format' = 'json', 'sink.delivery-guarantee' = 'exactly-once'",
            insert,
            "needs checkpoints",
        ),
        ("kafka", "'format' = 'json', 'key.format' = 'json', 'key.fields' = 'm'", insert, "column 'm'"),
        (
            "kafka",
            "'value.format' = 'json', 'json.ignore-parse-errors' = 'true'",
            insert,
            "unknown option 'json.",
        ),
        (
            "kafka",
            "'format' = 'json', 'properties.sasl.jaas.config' = 'Other required password=hush;'",
            insert,
            "a login",
        ),
        ("kafka", "'format' = 'json', 'properties.ssl.key.password' 'hush'", insert, "ssl.key.password"),
        (
            "kafka",
            "'format' = 'json', 'properties.basic.auth.user.info' = 'me:hush'",
            insert,
            "unknown option 'properties.basic.auth.user.info'",
        ),
        (
            "kafka",
            "'format' = 'json', 'properties.security.protocol' = 'SASL_SSL'",
            insert,
            "GSSAPI is not supported",
        ),
        ("kafka", "'format' = 'json', 'properties.linger.ms' = 'soon'", insert, "'properties.linger.ms'"),
        (
            "kafka",
            "'format' = 'json', 'properties.lingr.ms' = '5'",
            insert,
            "did you mean 'properties.linger.ms'",
        ),
        ("upsert-kafka", "'key.format' = 'json', 'value.format' = 'json'", insert, "PRIMARY KEY"),
    ] {
        let options = format!("'properties.sasl.password' = 'hush', {options}");
        let outcome =
            run(table("127.0.0.1:1", "t (n INT)", connector, "t", &options).replace(", '", ",\n'") + job);
        outcome.assert_error(2, &[words]);
        assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
    }
}

#[test]
fn avro_keys_and_values_are_read_back_and_a_subject_is_named_after_its_topic() {
    let brokers = Mock::new(1);
    let head = "t (id INT, v STRING, PRIMARY KEY (id) NOT ENFORCED)";
    let table = |options: &str| brokers.table(head, "upsert-kafka", "out", options);
    let insert = "INSERT INTO t VALUES (1, 'a'), (2, 'b')";
    let avro = UPSERT.replace("csv", "avro");
    assert_eq!(run(table(&avro) + insert).stderr, "");
    let read = run(table(&avro) + "SELECT * FROM t");
    assert!(read.stdout.contains("1,a\n") && read.stdout.contains("2,b\n"), "{}", read.stdout);

    // A registry that hangs up on every request.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("'key.avro-confluent.url' = 'http://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let confluent = format!("{}, {url}", avro.replacen("avro", "avro-confluent", 1));
    run(table(&confluent) + insert).assert_error(1, &["cannot register a schema for 'out-key'"]);
}

#[test]
fn a_topic_that_appears_between_two_runs_is_read_from_its_start() {
    let brokers = Mock::new(1);
    let input = brokers.table(
        "t (n INT)",
        "kafka",
        "new.*",
        "'format' = 'csv', 'scan.startup.mode' = 'latest-offset'",
    );
    let script = format!(
        "{CHECKPOINTS} {} {} INSERT INTO o SELECT * FROM t",
        input.replace("'topic'", "'topic-pattern'"),
        brokers.table("o (n INT)", "kafka", "out", "'format' = 'csv'")
    );
    let folder = Folder::new();
    let job = Running::new(folder.command(&script, "run"));
    let names = || {
        std::fs::read_dir(folder.path("state/job-1"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.file_name())
    };
    eventually(|| names().any(|name| *name >= *"checkpoint-0000000003" && name != "lock"));
    drop(job);
    brokers.create("new", 1);
    brokers.produce("new", messages(&[("", "1")]));
    let _job = Running::new(folder.command(&script, "run"));
    eventually(|| brokers.consume("out") == messages(&[("", "1")]));
}

#[test]
fn a_header_whose_name_is_not_text_is_named() {
    let brokers = Mock::new(1);
    let mut record = record(0, None, Some("1".to_owned()));
    record.headers.insert("?".into(), None);
    brokers.append("in", 0, &[record]);
    brokers
        .with_log("in", 0, |log| *log.batches[0].1.iter_mut().rfind(|byte| **byte == b'?').unwrap() = 0xff);
    let head = "t (n INT, headers MAP<STRING, BYTES> METADATA)";
    run(brokers.table(
        head,
        "kafka",
        "in",
        &format!("'format' = 'csv', 'properties.check.crcs' = 'false', {BOUNDED}"),
    ) + "SELECT * FROM t")
    .assert_error(1, &["topic 'in', partition 0, offset 0: the name of a header is not UTF-8"]);
}

#[test]
fn a_partition_that_specific_offsets_leave_out_starts_at_the_groups_offset() {
    let brokers = Mock::new(3);
    (0..3).for_each(|partition| {
        brokers.produce("in", numbers(partition, 10 * partition as u32..10 * partition as u32 + 3))
    });
    brokers
        .cluster()
        .offsets
        .extend([0, 1].map(|partition| (("g".to_owned(), "in".to_owned(), partition), (2, None))));
    let options = "'format' = 'csv', 'properties.group.id' = 'g', 'scan.bounded.mode' = 'latest-offset', \
        'scan.startup.mode' = 'specific-offsets', 'scan.startup.specific-offsets' = 'partition:0,offset:1'";
    let rows = run(brokers.table("t (n INT)", "kafka", "in", options) + "SELECT * FROM t");
    assert_eq!(rows.sorted(), ["1", "12", "2", "20", "21", "22", "n"]);
}

#[test]
fn every_property_in_the_manual_is_taken_and_small_fetches_give_the_same_rows() {
    let brokers = Mock::new(3);
    (0..3).for_each(|partition| brokers.produce("in", numbers(partition, 0..100)));
    let properties = "client.id=me client.rack=r client.dns.lookup=use_all_dns_ips connections.max.idle.ms=-1 \
        metadata.max.age.ms=0 reconnect.backoff.ms=5000 reconnect.backoff.max.ms=1 retry.backoff.ms=0 \
        request.timeout.ms=99999999999 send.buffer.bytes=-1 receive.buffer.bytes=65536 security.protocol=plaintext \
        ssl.enabled.protocols=TLSv1.2,TLSv1.3 sasl.kerberos.service.name=kafka zookeeper.connect=unused:2181 \
        fetch.min.bytes=0 fetch.max.bytes=1 max.partition.fetch.bytes=200 queued.max.messages.kbytes=1 \
        group.id=g enable.auto.commit=true auto.commit.interval.ms=10 acks=1 retries=0 linger.ms=2 batch.size=0 \
        buffer.memory=2048 max.in.flight.requests.per.connection=9 max.request.size=500";
    let options = properties.split(' ').map(|pair| format!(", 'properties.{}'", pair.replace('=', "' = '")));
    let options = format!("'format' = 'csv', {BOUNDED}{}", String::from_iter(options));
    let tables = brokers.table("t (n INT)", "kafka", "in", &options)
        + &brokers.table("o (n INT)", "kafka", "out", &options);
    run(tables + "INSERT INTO o SELECT n FROM t").lines();
    assert_eq!(super::values(brokers.consume("out")), Vec::from_iter((0..300).map(|n| n / 3)));
    assert_eq!(brokers.cluster().offsets[&("g".to_owned(), "in".to_owned(), 2)].0, 100);
}

#[test]
fn a_failing_expression_names_its_offset() {
    let brokers = Mock::new(1);
    brokers.produce("in", numbers(0, 0..30));
    let table = brokers.table("t (n INT)", "kafka", "in", &format!("'format' = 'csv', {BOUNDED}"));
    run(table + "SELECT 1 / (n - 17) FROM t")
        .assert_error(1, &["topic 'in', partition 0, offset 17", "division by zero"]);
}

#[test]
fn a_tombstone_ends_a_version_when_it_happens() {
    let (brokers, folder) = (Mock::new(1), Folder::new());
    brokers.produce("in", messages(&[("1", "10"), ("2", "20"), ("1", ""), ("3", "30")]));
    folder.file("orders", "1,15\n1,25\n");
    let time = "at AS TO_TIMESTAMP_LTZ(v, 3), WATERMARK FOR at AS at";
    let head = format!("t (k INT, v BIGINT, {time}, PRIMARY KEY (k) NOT ENFORCED)");
    let script = brokers.table(&head, "upsert-kafka", "in", UPSERT)
        + &format!(
            "CREATE TABLE o (k INT, v BIGINT, {time}) WITH ('connector' = 'filesystem', 'path' = 'orders', 'format' = 'csv');
            SELECT o.v FROM o JOIN t FOR SYSTEM_TIME AS OF o.at ON o.k = t.k"
        );
    for (tasks, size) in [(1, "1mb"), (3, "1b")] {
        let flags =
            format!("--format csv --set parallelism.default={tasks} --set table.exec.scan.batch-size={size}");
        assert_eq!(folder.run(&script, &flags).lines(), ["v", "15"]);
    }
}

#[test]
fn a_character_that_is_split_between_two_messages_is_no_text_in_either() {
    let brokers = Mock::new(1);
    let half =
        |offset, bytes: &'static [u8]| Record { value: Some(bytes.into()), ..record(offset, None, None) };
    brokers.append("in", 0, &[half(0, b"a"), half(1, b"b\xc3"), half(2, b"\xa9c"), half(3, b"d")]);
    let options = format!("'format' = 'csv', 'csv.ignore-parse-errors' = 'true', {BOUNDED}");
    assert_eq!(
        run(brokers.table("t (s STRING)", "kafka", "in", &options) + "SELECT * FROM t").lines(),
        ["s", "a", "d"]
    );
}

#[test]
fn protobuf_keys_and_values_are_read_back() {
    let (brokers, folder) = (Mock::new(2), Folder::new());
    folder.file(
        "shop.proto",
        "syntax = 'proto3'; message Key { int32 id = 1; } message Value { string v = 1; }",
    );
    let format = |part: &str, message: &str| {
        format!(
            "'{part}.format' = 'protobuf', '{part}.protobuf.schema-file' = 'shop.proto', \
             '{part}.protobuf.message-class-name' = '{message}'"
        )
    };
    let (key, value) = (format("key", "Key"), format("value", "Value"));
    let options = format!(
        "{key}, {value}, 'value.fields-include' = 'EXCEPT_KEY', 'scan.bounded.mode' = 'latest-offset'"
    );
    let table =
        brokers.table("t (id INT, v STRING, PRIMARY KEY (id) NOT ENFORCED)", "upsert-kafka", "out", &options);
    let rows =
        folder.run(&(table + "INSERT INTO t VALUES (1, 'a'), (2, 'b'); SELECT * FROM t"), "--format json");
    assert_eq!(rows.sorted(), [r#"{"id":1,"v":"a"}"#, r#"{"id":2,"v":"b"}"#]);
}
