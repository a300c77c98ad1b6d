//! What only a real broker shows, with Java's client on the other side.

use super::java::{NULL, broker, topic};
use super::{BOUNDED, CHECKPOINTS, messages, numbers, run, values};
use crate::binary::{Folder, Outcome, Running, eventually};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const KEYED: &str =
    "'key.format' = 'raw', 'key.fields' = 'k', 'value.format' = 'raw', 'value.fields-include' = 'EXCEPT_KEY'";
const WITH_METADATA: &str = "t (k STRING, v STRING, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', headers MAP<STRING, STRING> METADATA)";

fn table(topic: &str, options: &str) -> String {
    broker().table("t (n INT)", "kafka", topic, &format!("'format' = 'csv', {options}"))
}

fn select(folder: &Folder, topic: &str, options: &str) -> Outcome {
    folder.run(&format!("{} SELECT n FROM t", table(topic, options)), "--format csv")
}

#[test]
#[ignore = "needs a broker"]
fn java_reads_what_we_write_and_we_read_what_it_writes_in_each_codec() {
    // Java's Snappy has chunks of 32 kB, and LZ4 blocks of 64 kB.
    let long = "long ".repeat(30_000).replace(' ', "-");
    let words = |n: usize| {
        let value = [NULL, "", &long, "é"][if n < 4 { n } else { 3 }];
        format!("k{n}\t{value}\t{}\ta={n}\tb={NULL}", 5000 - n)
    };
    for (codec, guarantee) in CODECS.iter().zip(["at-least-once", "exactly-once"].iter().cycle()) {
        let (theirs, ours) = (topic(3), topic(3));
        broker().ask(&format!("producer compression.type={codec} linger.ms=100"));
        (0..200)
            .for_each(|n| _ = broker().try_words(&format!("send\t{theirs}\t{NULL}\t{}", words(n))).unwrap());
        broker().ask("producer");
        let options = format!(
            "{KEYED}, 'properties.compression.type' = '{codec}', 'sink.delivery-guarantee' = '{guarantee}'"
        );
        let input = broker().table(WITH_METADATA, "kafka", &theirs, &format!("{KEYED}, {BOUNDED}"));
        let output = broker().table(&WITH_METADATA.replacen('t', "o", 1), "kafka", &ours, &options);
        run(format!("{CHECKPOINTS} {input} {output} INSERT INTO o SELECT * FROM t")).lines();
        // Each key is in the same partition, and in the same order there.
        let [sent, copied] = [theirs, ours].map(|topic| broker().ask(&format!("consume {topic}")));
        assert!(sent.len() == 200 && sent == copied, "{codec}");
    }
}

#[test]
#[ignore = "needs a broker"]
fn only_committed_messages_are_read_and_a_bounded_scan_ends_behind_the_markers() {
    let (topic, folder) = (topic(2), Folder::new());
    broker().ask(&format!("producer transactional.id={topic}"));
    for (n, end) in [(1, "commit"), (2, "abort"), (3, "commit"), (4, "abort"), (5, "flush")] {
        broker().ask("begin");
        broker().produce(&topic, numbers(0, n..n + 1));
        broker().ask(end);
    }
    let uncommitted = format!("{BOUNDED}, 'properties.isolation.level' = 'read_uncommitted'");
    assert_eq!(select(&folder, &topic, &uncommitted).lines(), ["n", "1", "2", "3", "4", "5"]);
    // With a batch in each fetch, a transaction's marker comes apart from its messages.
    for more in ["", ", 'properties.max.partition.fetch.bytes' = '1'"] {
        assert_eq!(select(&folder, &topic, &format!("{BOUNDED}{more}")).lines(), ["n", "1", "3"]);
    }
    broker().ask("abort");
    broker().ask("producer");
}

#[test]
#[ignore = "needs a broker"]
fn a_compacted_topic_has_gaps_and_the_brokers_time_counts_for_a_whole_batch() {
    let configs = "cleanup.policy=compact segment.ms=100 min.cleanable.dirty.ratio=0.01 message.timestamp.type=LogAppendTime";
    let topic = broker().topic(1, configs);
    broker().produce(&topic, messages(&[("a", "1"), ("b", "2"), ("a", "3"), ("c", "4")]));
    broker().produce(&topic, messages(&[("c", "5")]));
    broker().produce(&topic, messages(&[("c", "")]));
    eventually(|| {
        broker().produce(&topic, messages(&[("z", "6")]));
        !broker().consume(&topic).iter().any(|(.., value)| matches!(value.as_deref(), Some("1" | "5")))
    });
    let head = "t (k STRING, v STRING, o BIGINT METADATA FROM 'offset' VIRTUAL, e INT METADATA FROM 'leader-epoch' VIRTUAL, \
        at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', kind STRING METADATA FROM 'timestamp-type' VIRTUAL)";
    let table = broker().table(head, "kafka", &topic, &format!("{KEYED}, {BOUNDED}"));
    let time = broker().ask(&format!("consume {topic}"))[1].rsplit('\t').next().unwrap().to_owned();
    let select = format!(
        "SELECT k, v, o, e, kind FROM t WHERE k < 'z' AND (k <> 'a' OR at = TO_TIMESTAMP_LTZ({time}, 3))"
    );
    let rows = run(table + &select);
    assert_eq!(rows.lines()[1..], ["b,2,1,0,LogAppendTime", "a,3,2,0,LogAppendTime", "c,,5,0,LogAppendTime"]);

    let keyless = broker().table("o (n INT)", "kafka", &topic, "'format' = 'csv'");
    run(keyless + "INSERT INTO o VALUES (1)").assert_error(1, &["cannot write to the topic", "without key"]);
}

#[test]
#[ignore = "needs a broker"]
fn timestamps_bound_a_scan_and_a_pattern_finds_topics() {
    let (topic, folder) = (topic(3), Folder::new());
    let sink = broker().table(
        "t (n INT, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp')",
        "kafka",
        &topic,
        "'format' = 'csv'",
    );
    let rows = "SELECT n, TO_TIMESTAMP_LTZ(n * 1000, 3) FROM (VALUES 1, 2, 3, 4, 5) v (n)";
    folder.run(&format!("{sink} INSERT INTO t {rows}"), "").lines();
    let between = "'scan.startup.mode' = 'timestamp', 'scan.startup.timestamp-millis' = '1500', \
        'scan.bounded.mode' = 'timestamp', 'scan.bounded.timestamp-millis' = '4000'";
    let script = table(&format!("{}.*", &topic[..20]), between).replace("'topic'", "'topic-pattern'");
    assert_eq!(folder.run(&format!("{script} SELECT n FROM t"), "--format csv").sorted(), ["2", "3", "n"]);
    select(&folder, "no-such-topic", BOUNDED).assert_error(1, &["no topic 'no-such-topic'"]);
}

#[test]
#[ignore = "needs a broker"]
fn a_job_follows_new_partitions_retention_and_a_new_topic_and_tells_its_group() {
    let (input, output, folder) = (topic(1), topic(1), Folder::new());
    let script = |more: &str| {
        let options = format!(
            "'properties.group.id' = '{input}', 'scan.startup.mode' = 'earliest-offset', \
             'scan.topic-partition-discovery.interval' = '200 ms' {more}"
        );
        let sink = broker().table("o (n INT)", "kafka", &output, "'format' = 'csv'");
        format!("{CHECKPOINTS} {} {sink} INSERT INTO o SELECT n FROM t", table(&input, &options))
    };
    let start = |more| Running::new(folder.command(&script(more), "run"));
    let reaches = |offsets: &[&str]| eventually(|| broker().ask(&format!("offsets {input}")) == offsets);

    broker().produce(&input, numbers(0, 0..3));
    let job = start("");
    reaches(&["3"]);
    broker().ask(&format!("grow {input} 2"));
    broker().ask("producer");
    broker().produce(&input, numbers(1, 3..5));
    reaches(&["3", "2"]);
    drop(job);

    broker().produce(&input, numbers(0, 5..8));
    broker().ask(&format!("trim {input} 5"));
    let words = [&format!("topic '{input}', partition 0"), "offsets 3 to 4 have been removed"];
    folder.run(&script(""), "").assert_error(1, &words);
    let _job = start(", 'properties.auto.offset.reset' = 'latest'");
    reaches(&["6", "2"]);

    broker().ask(&format!("delete {input}"));
    eventually(|| broker().try_ask(&format!("create {input} 1")).is_ok());
    broker().ask("producer");
    broker().produce(&input, numbers(0, 10..20));
    eventually(|| broker().consume(&output).len() >= 16);
    assert_eq!(
        values(broker().consume(&output)),
        [0, 1, 2, 3, 4, 7].into_iter().chain(10..20).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs a broker"]
fn a_topic_that_takes_only_small_batches_gets_all_messages_in_order() {
    for guarantee in ["at-least-once", "exactly-once"] {
        let topic = broker().topic(1, "max.message.bytes=65536");
        let source = "CREATE TABLE n (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence', \
            'fields.n.start' = '1', 'fields.n.end' = '50000', 'rows-per-second' = '9000000', 'scan.parallelism' = '1');";
        let sink = table(&topic, &format!("'sink.delivery-guarantee' = '{guarantee}'"));
        run(format!("{CHECKPOINTS} {source} {sink} INSERT INTO t SELECT n FROM n")).lines();
        assert!(broker().consume(&topic) == numbers(0, 1..50_001));
    }
}

#[test]
#[ignore = "needs a broker"]
fn a_stored_checkpoint_whose_transaction_failed_is_published_once_by_the_next_runs() {
    let (topic, folder) = (topic(1), Folder::new());
    let sink = broker().table("o (s STRING)", "kafka", &topic, "'format' = 'raw', 'sink.delivery-guarantee' = 'exactly-once', 'properties.max.request.size' = '9000000'");
    let script = format!("{CHECKPOINTS} {sink} INSERT INTO o VALUES ('small'), (REPEAT('x', 2000000))");
    folder.run(&script, "").assert_error(1, &["too large"]);
    assert_eq!(broker().consume(&topic), []);
    let weakened = script.replace("exactly-once", "at-least-once");
    folder.run(&weakened, "").assert_error(2, &["rows to publish to 'o'"]);
    let compressed = script.replace("'format'", "'properties.compression.type' = 'zstd', 'format'");
    for _ in 0..2 {
        folder.run(&compressed, "").lines();
        let lengths: Vec<_> =
            broker().consume(&topic).into_iter().map(|message| message.2.unwrap().len()).collect();
        assert_eq!(lengths, [5, 2_000_000]);
    }
}
