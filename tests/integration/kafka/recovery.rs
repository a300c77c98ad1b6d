//! A job that is exactly once stays so while it is killed, and while its brokers come and go.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::CHECKPOINTS;
use super::java::{Java, broker, port};
use super::mock::table;
use crate::binary::{Folder, Running, SHUFFLES, eventually, in_project, restart};

/// Queries whose changelogs go to topics of their own. The last is written as upserts.
const QUERIES: [(&str, &str); 5] = [
    ("a BIGINT, b BIGINT, c BIGINT", "SELECT k, COUNT(*), SUM(v) FROM events GROUP BY k"),
    (
        "a TIMESTAMP(3), b BIGINT, c BIGINT",
        "SELECT window_end, k, SUM(v) FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(at), INTERVAL '20' SECOND)) \
         GROUP BY window_start, window_end, k",
    ),
    ("a BIGINT, b BIGINT", "SELECT l.id, r.id FROM events l LEFT JOIN events r ON l.v = r.id"),
    (
        "a BIGINT, b BIGINT, c BIGINT",
        "SELECT k, id, n FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC, id) AS n FROM events) WHERE n <= 3",
    ),
    (
        "a BIGINT, b BIGINT, PRIMARY KEY (a) NOT ENFORCED",
        "SELECT n, COUNT(*) FROM (SELECT v, COUNT(*) AS n FROM events GROUP BY v) GROUP BY n",
    ),
];
const PARTITIONS: i32 = 3;
/// The events that each partition gets in one round.
const ROUND: usize = 200;

/// A job that ends when it has read the events of a number of rounds, which are sent one by one.
struct Pipeline<'a> {
    brokers: &'a Java,
    /// Where the job finds them.
    address: String,
    input: String,
    rounds: usize,
    sent: usize,
    rng: StdRng,
    folder: Folder,
    outputs: Vec<String>,
}

impl<'a> Pipeline<'a> {
    fn new(brokers: &'a Java, rounds: usize) -> Self {
        let seed = std::env::var("CRASH_SEED").map_or(1, |seed| seed.parse().unwrap());
        let (rng, outputs) = (StdRng::seed_from_u64(seed), QUERIES.map(|_| brokers.topic(2, "")).to_vec());
        let (address, input) = (brokers.address.clone(), brokers.topic(PARTITIONS, ""));
        Self { brokers, address, input, rounds, sent: 0, rng, folder: Folder::new(), outputs }
    }

    fn script(&self, outputs: &[String], guarantee: &str) -> String {
        let stops: Vec<_> =
            (0..PARTITIONS).map(|p| format!("partition:{p},offset:{}", self.rounds * ROUND)).collect();
        let mut script = table(
            &self.address,
            "events (id BIGINT, k BIGINT, v BIGINT, s BIGINT, at AS CAST(TO_TIMESTAMP_LTZ(s, 0) AS TIMESTAMP(3)), \
             WATERMARK FOR at AS at - INTERVAL '1' SECOND)",
            "kafka",
            &self.input,
            &format!(
                "'format' = 'csv', 'scan.startup.mode' = 'earliest-offset', 'scan.batch-size' = '1kb', \
                 'scan.bounded.mode' = 'specific-offsets', 'scan.bounded.specific-offsets' = '{}'",
                stops.join(";")
            ),
        );
        let mut inserts = String::new();
        for (number, ((columns, query), topic)) in QUERIES.iter().zip(outputs).enumerate() {
            let (connector, formats) = match columns.contains("KEY") {
                true => ("upsert-kafka", "'key.format' = 'json', 'value.format' = 'json'"),
                false => ("kafka", "'format' = 'debezium-json'"),
            };
            let options =
                format!("{formats}, 'sink.delivery-guarantee' = '{guarantee}', 'sink.parallelism' = '2'");
            script += &table(&self.address, &format!("o{number} ({columns})"), connector, topic, &options);
            inserts += &format!("INSERT INTO o{number} {query};\n");
        }
        format!("{script} EXECUTE STATEMENT SET BEGIN {inserts} END;")
    }

    /// Starts the job with any parallelism and shuffle.
    fn start(&mut self) -> Running {
        let (parallelism, shuffle) =
            (self.rng.random_range(1..=4), SHUFFLES[self.rng.random_range(0..SHUFFLES.len())]);
        let flags =
            format!("--set parallelism.default={parallelism} --set table.exec.scan.shuffle={shuffle}");
        let script = CHECKPOINTS.replace("20 ms", "50 ms") + &self.script(&self.outputs, "exactly-once");
        Running::new(self.folder.command(&script, &format!("run {flags}")))
    }

    /// The number of the latest checkpoint.
    fn checkpoint(&self) -> u64 {
        let files = std::fs::read_dir(self.folder.path("state/job-1")).into_iter().flatten().flatten();
        let number = |name: &str| name.strip_prefix("checkpoint-")?.parse().ok();
        files.filter_map(|file| number(file.file_name().to_str()?)).max().unwrap_or(0)
    }

    fn send_round(&mut self) {
        let places =
            (self.sent..self.sent + ROUND).flat_map(|second| (0..PARTITIONS).map(move |p| (second, p)));
        let events = places.map(|(second, partition)| {
            let id = second * PARTITIONS as usize + partition as usize;
            let (k, v) = (self.rng.random_range(0..10), self.rng.random_range(0..id + 100));
            (partition, None, Some(format!("{id},{k},{v},{second}")))
        });
        self.brokers.produce(&self.input, events);
        self.sent += ROUND;
    }

    fn assert_as_if_undisturbed(&self) {
        let undisturbed = QUERIES.map(|_| self.brokers.topic(2, ""));
        self.folder.run(&self.script(&undisturbed, "at-least-once"), "").lines();
        for (ours, theirs) in self.outputs.iter().zip(&undisturbed) {
            let expected = applied(self.brokers, theirs);
            assert!(!expected.is_empty());
            assert_eq!(applied(self.brokers, ours), expected);
        }
    }
}

/// How often each row remains of a topic's committed changelog.
fn applied(brokers: &Java, topic: &str) -> BTreeMap<String, i64> {
    let (mut rows, mut upserts) = (BTreeMap::new(), BTreeMap::new());
    for (_, key, value) in brokers.consume(topic) {
        if let Some(key) = key {
            upserts.insert(key, value);
            continue;
        }
        let change: serde_json::Value = serde_json::from_str(&value.unwrap()).unwrap();
        let (image, weight) = if change["op"] == "c" { ("after", 1) } else { ("before", -1) };
        *rows.entry(change[image].to_string()).or_insert(0) += weight;
    }
    rows.retain(|_, count| *count != 0);
    rows.into_iter().chain(upserts.into_values().flatten().map(|row| (row, 1))).collect()
}

/// The client of the three brokers.
fn cluster() -> Java {
    Java::new(Vec::from_iter((1..=3).map(|node| format!("127.0.0.1:{}", port() + 10 * node))).join(","))
}

#[test]
#[ignore = "needs three brokers"]
fn on_three_brokers_a_job_that_is_killed_at_any_moment_publishes_each_row_once() {
    let (brokers, kills) = (cluster(), std::env::var("KILLS").map_or(5, |kills| kills.parse().unwrap()));
    let mut pipeline = Pipeline::new(&brokers, 2 * kills + 1);
    for _ in 0..kills {
        let mut job = pipeline.start();
        pipeline.send_round();
        // Most jobs die while new rows are being committed, and the others at any point of recovery.
        let recovers = pipeline.rng.random_bool(0.75);
        if recovers {
            let before = pipeline.checkpoint();
            eventually(|| pipeline.checkpoint() > before + 1);
        }
        pipeline.send_round();
        sleep(Duration::from_millis(pipeline.rng.random_range(0..if recovers { 600 } else { 1500 })));
        assert!(job.0.try_wait().unwrap().is_none(), "the job ended by itself");
    }
    pipeline.send_round();
    // The second run finds that the job has finished.
    for _ in 0..2 {
        assert!(pipeline.start().0.wait().unwrap().success());
    }
    pipeline.assert_as_if_undisturbed();
}

#[test]
#[ignore = "needs a broker"]
fn a_restart_of_the_broker_loses_and_repeats_nothing() {
    let mut pipeline = Pipeline::new(broker(), 3);
    let mut job = pipeline.start();
    pipeline.send_round();
    eventually(|| !broker().consume(&pipeline.outputs[0]).is_empty());
    pipeline.send_round();
    restart("kafka");
    pipeline.send_round();
    assert!(job.0.wait().unwrap().success());
    pipeline.assert_as_if_undisturbed();
}

/// Forwards the ports that the brokers' listeners `PROXIED` advertise, and keeps each socket.
fn proxies() -> Arc<Mutex<Vec<TcpStream>>> {
    let sockets = Arc::new(Mutex::new(Vec::new()));
    for behind in (1..=3).map(|node| port() + 10 * node + 3) {
        let (listener, sockets) = (TcpListener::bind(("127.0.0.1", behind + 1)).unwrap(), sockets.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(broker) = TcpStream::connect(("127.0.0.1", behind)) else { continue };
                for (from, to) in [(&client, &broker), (&broker, &client)] {
                    let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                sockets.lock().push(client);
            }
        });
    }
    sockets
}

#[test]
#[ignore = "needs three brokers"]
fn on_three_brokers_leader_moves_restarts_and_cut_connections_lose_and_repeat_nothing() {
    const CUTS: usize = 20;
    let (brokers, sockets) = (cluster(), proxies());
    let mut pipeline = Pipeline::new(&brokers, 3 + 2 * 2 * 3 + CUTS + 2);
    pipeline.address = format!("127.0.0.1:{}", port() + 14);
    let mut job = pipeline.start();
    pipeline.send_round();
    eventually(|| !brokers.consume(&pipeline.outputs[0]).is_empty());
    let topics = [&pipeline.outputs[..], std::slice::from_ref(&pipeline.input)].concat();
    let is_in_sync = |topic| {
        brokers.try_ask(&format!("replicas {topic}")).is_ok_and(|counts| counts.iter().all(|n| n == "3"))
    };

    for _ in 0..3 {
        pipeline.send_round();
        topics.iter().for_each(|topic| eventually(|| brokers.try_ask(&format!("move {topic}")).is_ok()));
    }
    // First a rolling restart. Then each broker is killed, and with it whatever it coordinates.
    for (signal, node) in
        ["TERM", "KILL"].into_iter().flat_map(|signal| (1..=3).map(move |node| (signal, node)))
    {
        pipeline.send_round();
        let mut script = Command::new(in_project("scripts/servers"));
        script.args(["restart", &format!("kafka-{node}")]).env("STOP_SIGNAL", signal).stdin(Stdio::null());
        assert!(script.status().unwrap().success());
        pipeline.send_round();
        eventually(|| {
            TcpStream::connect(("127.0.0.1", port() + 10 * node)).is_ok() && topics.iter().all(is_in_sync)
        });
    }
    for _ in 0..CUTS {
        pipeline.send_round();
        for _ in 0..3 {
            sleep(Duration::from_millis(pipeline.rng.random_range(0..100)));
            sockets.lock().drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
    }
    assert!(job.0.try_wait().unwrap().is_none(), "the job ended by itself");
    pipeline.send_round();
    assert!(job.0.wait().unwrap().success());
    pipeline.assert_as_if_undisturbed();
}
