//! What becomes of a job when the cluster changes or misbehaves, against the mock.

use std::fs::{self, File};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::mock::Mock;
use super::{BOUNDED, CHECKPOINTS, numbers, run, values};
use crate::binary::{Folder, Running, eventually, in_project};

const EARLIEST: &str =
    "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset', 'properties.group.id' = 'g'";
const EXACTLY_ONCE: &str = "'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once'";

/// A job that copies numbers from `in` to `out`.
struct Copier {
    brokers: Mock,
    folder: Folder,
    script: String,
}

impl Copier {
    fn new(partitions: usize, options: &str) -> Self {
        let brokers = Mock::new(partitions);
        let tables = brokers.table("t (n INT)", "kafka", "in", &format!("{EARLIEST}{options}"))
            + &brokers.table("o (n INT)", "kafka", "out", EXACTLY_ONCE);
        Self {
            brokers,
            folder: Folder::new(),
            script: format!("{CHECKPOINTS} {tables} INSERT INTO o SELECT n FROM t"),
        }
    }

    fn start(&self) -> Running {
        let mut command = self.folder.command(&self.script, "run");
        command.stderr(File::create(self.folder.path("stderr")).unwrap());
        Running::new(command)
    }

    #[track_caller]
    fn has_copied(&self, expected: impl IntoIterator<Item = u32>) {
        let expected = Vec::from_iter(expected);
        eventually(|| self.brokers.consume("out").len() >= expected.len());
        assert_eq!(values(self.brokers.consume("out")), expected);
    }

    #[track_caller]
    fn says(&self, words: &str) {
        eventually(|| fs::read_to_string(self.folder.path("stderr")).unwrap().contains(words));
    }
}

#[test]
fn a_topic_that_is_made_again_is_read_from_its_start_during_a_run_and_between_two() {
    let copier = Copier::new(2, "");
    copier.brokers.produce("in", [numbers(0, 0..3), numbers(1, 3..5)].concat());
    let job = copier.start();
    copier.has_copied(0..5);
    copier.brokers.create("in", 2);
    copier.brokers.produce("in", numbers(0, 5..20));
    copier.has_copied(0..20);
    copier.says("topic 'in', partition 0: the topic was deleted and made again");
    drop(job);

    copier.brokers.create("in", 1);
    copier.brokers.produce("in", numbers(0, 20..125));
    let _job = copier.start();
    copier.has_copied(0..125);
    copier.says("the topic was deleted and made again");
}

#[test]
fn a_log_that_an_unclean_election_has_cut_is_read_on_from_the_cut() {
    let copier = Copier::new(1, "");
    copier.brokers.produce("in", numbers(0, 0..30));
    let job = copier.start();
    copier.has_copied(0..30);
    drop(job);
    copier.brokers.with_log("in", 0, |log| log.truncate(20));
    copier.brokers.produce("in", numbers(0, 30..50));
    let _job = copier.start();
    copier.has_copied(0..50);
    copier.says("the cluster has lost the offsets 20 to 29");
}

#[test]
fn after_retention_a_job_fails_or_goes_on_from_the_earliest_message() {
    let mut copier = Copier::new(1, "");
    copier.brokers.produce("in", numbers(0, 0..10));
    let job = copier.start();
    copier.has_copied(0..10);
    drop(job);
    copier.brokers.produce("in", numbers(0, 10..1000));
    copier.brokers.with_log("in", 0, |log| log.start = 12);
    copier.folder.run(&copier.script, "").assert_error(1, &["the offsets 10 to 11 have been removed"]);
    copier.script = copier.script.replace("'g'", "'g', 'properties.auto.offset.reset' = 'latest'");
    let _job = copier.start();
    copier.has_copied((0..10).chain(12..1000));
    copier.says("reading on from offset 12");
}

#[test]
fn a_topic_that_is_deleted_from_under_a_pattern_blocks_neither_the_resume_nor_the_watermark() {
    let mut copier = Copier::new(1, ", 'properties.default.api.timeout.ms' = '2000'");
    let windows = "SELECT MAX(n) FROM TUMBLE(TABLE t, DESCRIPTOR(at), INTERVAL '10' SECOND) GROUP BY window_start, window_end";
    copier.script = (copier.script.replace("'topic' = 'in'", "'topic-pattern' = 'in.*'"))
        .replace("t (n INT)", "t (n INT, at AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR at AS at)")
        .replace("SELECT n FROM t", windows);
    copier.brokers.create("in-old", 1);
    copier.brokers.produce("in-old", numbers(0, 0..11));
    copier.brokers.produce("in", numbers(0, 0..11));
    let job = copier.start();
    copier.has_copied([9]);
    drop(job);
    copier.brokers.cluster().topics.remove("in-old");
    copier.brokers.produce("in", numbers(0, 11..21));
    let _job = copier.start();
    copier.has_copied([9, 19]);
    copier.says("topic 'in-old', partition 0 has been deleted");
}

#[test]
fn a_partition_with_unread_messages_is_never_idle() {
    let mut copier = Copier::new(3, ", 'scan.watermark.idle-timeout' = '10 ms'");
    let windows = "SELECT CAST(COUNT(*) AS INT) FROM TUMBLE(TABLE t, DESCRIPTOR(at), INTERVAL '10' SECOND) GROUP BY window_start, window_end";
    copier.script = (copier.script.replace("SELECT n FROM t", windows))
        .replace("t (n INT)", "t (n INT, at AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR at AS at)");
    copier.brokers.produce("in", [numbers(0, 0..31), numbers(1, 0..31)].concat());
    copier.brokers.with_log("in", 1, |log| log.withholds = true);
    let _job = copier.start();
    eventually(|| copier.brokers.cluster().offsets.values().any(|(offset, _)| *offset == 31));
    // Long enough for the empty partition to be idle, and for the slow one to be taken for that.
    std::thread::sleep(Duration::from_millis(500));
    copier.brokers.with_log("in", 1, |log| log.withholds = false);
    copier.has_copied([20, 20, 20]);
}

#[test]
fn a_refused_commit_is_reported_and_the_job_goes_on() {
    let copier = Copier::new(1, "");
    copier
        .brokers
        .cluster()
        .refusals
        .insert(ApiKey::OffsetCommit as i16, ResponseError::GroupAuthorizationFailed);
    let _job = copier.start();
    copier.says("cannot commit the offsets of the group 'g': the broker answers: group authorization failed");
    copier.brokers.produce("in", numbers(0, 0..5));
    copier.has_copied(0..5);
}

#[test]
fn a_damaged_batch_is_an_error_with_its_offset() {
    // A byte of a record, the bit that marks a control batch, the version, and the length.
    for (byte, bits, words) in [
        (100, 1, "checksum is wrong"),
        (22, 0x20, "checksum is wrong"),
        (16, 3, "message format 1"),
        (9, 1, "shorter than its header says"),
    ] {
        let brokers = Mock::new(1);
        brokers.produce("in", numbers(0, 0..30));
        brokers.with_log("in", 0, |log| log.batches[1].1[byte] ^= bits);
        let table = brokers.table("t (n INT)", "kafka", "in", &format!("'format' = 'csv', {BOUNDED}"));
        run(table + "SELECT * FROM t")
            .assert_error(1, &["topic 'in', partition 0, offset 10: the record batch", words]);
    }
}

/// Writes the numbers from 1 to `rows`, each padded to `width`, and checks that they arrive once and in
/// order.
fn write_numbers(brokers: &Mock, rows: u32, width: usize, options: &str) {
    let source = format!(
        "CREATE TABLE n (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', \
         'fields.n.end' = '{rows}', 'rows-per-second' = '9000000', 'scan.parallelism' = '1', 'scan.batch-size' = '1kb');"
    );
    let sink = brokers.table("o (s STRING)", "kafka", "out", &options.replace("csv", "raw"));
    let checkpoints = CHECKPOINTS.replace("20 ms", "1 h");
    run(format!(
        "{checkpoints} {source} {sink} INSERT INTO o SELECT CAST(n AS STRING) || REPEAT(' ', {width}) FROM n"
    ))
    .lines();
    let written =
        brokers.consume("out").into_iter().map(|(.., value)| value.unwrap().trim().parse::<u32>().unwrap());
    assert!(written.eq(1..=rows));
}

#[test]
fn lost_answers_and_a_small_limit_on_batches_lose_and_repeat_nothing() {
    for (options, lost) in [
        ("'format' = 'csv'", ApiKey::Produce),
        (EXACTLY_ONCE, ApiKey::Produce),
        (EXACTLY_ONCE, ApiKey::TxnOffsetCommit),
        (EXACTLY_ONCE, ApiKey::EndTxn),
    ] {
        let brokers = Mock::new(1);
        brokers.cluster().max_batch = Some(2000);
        brokers.cluster().lost_answers.insert(lost as i16, if lost == ApiKey::Produce { 12 } else { 2 });
        write_numbers(&brokers, 3000, 10, options);
        assert_eq!(brokers.cluster().lost_answers[&(lost as i16)], 0);
    }
}

#[test]
fn a_checkpoint_that_outlasts_a_transaction_is_published_in_several() {
    let brokers = Mock::new(1);
    brokers.cluster().produce_delay = Duration::from_millis(100);
    // The answer to the commit of a part is lost, so the next producer must find out where to go on.
    brokers.cluster().lost_answers.insert(ApiKey::EndTxn as i16, 3);
    let options = format!(
        "{EXACTLY_ONCE}, 'properties.transaction.timeout.ms' = '3000', 'properties.batch.size' = '40000'"
    );
    write_numbers(&brokers, 1500, 1000, &options);
    assert!(brokers.cluster().commits.0 > 3);
}

#[test]
fn a_backlog_of_messages_brings_the_checkpoint_forward() {
    let brokers = Mock::new(1);
    write_numbers(&brokers, 12_000, 10_000, &format!("{EXACTLY_ONCE}, 'sink.parallelism' = '1'"));
    let (_, largest) = brokers.cluster().commits;
    assert!(largest < 100_000_000, "{largest}");
}

#[test]
fn a_stored_checkpoint_has_its_unsent_messages_published_and_its_offsets_followed() {
    resume_stored_checkpoint("v2", "evenkeel-74ab96ea-d0e0-c4b9-78d1-9cef8546b088");
    resume_stored_checkpoint("v3", "evenkeel-462f3989-11ce-f664-8e04-ad55238cfcbc");
}

fn resume_stored_checkpoint(version: &str, group: &str) {
    let (brokers, folder) = (Mock::new(2), Folder::new());
    let fixture = |version: &str, name: &str| {
        fs::read(in_project(&format!("tests/checkpoints/{version}/kafka/{name}"))).unwrap()
    };
    for name in ["state/job-1/checkpoint-0000000002", "state/job-1/published"] {
        folder.file(name, fixture(version, name));
    }
    // The cluster as that job left it, and then one more message.
    ["even", "odd"].iter().for_each(|topic| brokers.create(topic, 1));
    brokers.cluster().topics.get_mut("in").unwrap().0 =
        "1ac740a4-ba2b-42b5-9be5-e57d3526b857".parse().unwrap();
    brokers.cluster().offsets.insert((group.to_owned(), "even".to_owned(), 0), (0, None));
    brokers.produce("in", [numbers(0, 1..3), numbers(1, 3..7)].concat());

    let script = String::from_utf8(fixture("v2", "job.sql")).unwrap().replace("1 h", "20 ms");
    let mut command = folder.command(&script, "run");
    command.env("BROKERS", &brokers.address);
    let _job = Running::new(command);
    eventually(|| brokers.records("even").len() >= 3);
    for (topic, expected) in [("odd", [1, 3, 5]), ("even", [2, 4, 6])] {
        let mut records = brokers.records(topic);
        records.sort_by_key(|(_, record)| record.timestamp);
        assert_eq!(records.len(), 3);
        for ((_, record), n) in records.into_iter().zip(expected) {
            assert_eq!((record.key.unwrap(), record.timestamp), (format!("k{n}").into(), n * 1000));
            assert_eq!(record.value, (n != 3).then(|| n.to_string().repeat(200).into()));
            assert_eq!(Vec::from_iter(record.headers), [("n".into(), Some(n.to_string().into()))]);
        }
    }
}

#[test]
fn an_outage_uses_up_no_retries() {
    let mut copier = Copier::new(1, "");
    copier.script = copier.script.replace(EXACTLY_ONCE, "'format' = 'csv', 'properties.retries' = '1'");
    copier.script = copier
        .script
        .replace("'topic' = 'out'", "'topic' = 'out', 'properties.allow.auto.create.topics' = 'false'");
    let _job = copier.start();
    copier.brokers.produce("in", numbers(0, 0..1));
    copier.has_copied(0..1);
    // The first attempt is refused. From then on there is no leader to send to.
    let out = copier.brokers.cluster().topics.remove("out").unwrap();
    copier.brokers.produce("in", numbers(0, 1..2));
    std::thread::sleep(Duration::from_millis(500));
    copier.brokers.cluster().topics.insert("out".to_owned(), out);
    copier.has_copied(0..2);
}
