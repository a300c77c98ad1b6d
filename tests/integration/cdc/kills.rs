//! The promise, for any database: whatever is written while the job is killed and retuned, and its server is
//! restarted, the job's result is the database's own, and no change is repeated.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{CHECKPOINTS, Captured, HAS_CURSOR, Job, count, latest_checkpoint};
use crate::binary::{Folder, restart};
use crate::crash::random_tuning;

const KILLS_PER_JOB: usize = 10;
const CUSTOMERS: i32 = 30;
const ORDERS: i32 = 800;
/// Ids are below this, and most are free.
const IDS: i32 = 1_000_000;

/// Both engines can run it.
const TOTALS: &str = "SELECT region, COUNT(*), SUM(amount), SUM(letters)
    FROM (SELECT customer, amount, CHAR_LENGTH(note) AS letters FROM orders) o JOIN customers ON customer = customers.id GROUP BY region";

/// An order has a `token` for life, and a `revision` that each update raises.
fn new_order(rng: &mut StdRng, id: i32) -> String {
    let (token, customer, amount) =
        (rng.random::<i64>(), rng.random_range(0..CUSTOMERS), rng.random_range(0..100));
    format!("({id}, {token}, 0, {customer}, {amount}, '{}')", note(rng))
}

/// Some are large enough for PostgreSQL to store them apart from their rows.
fn note(rng: &mut StdRng) -> String {
    let length = if rng.random_ratio(1, 8) { rng.random_range(2_500..3_000) } else { rng.random_range(0..9) };
    Alphanumeric.sample_string(rng, length)
}

fn statement(rng: &mut StdRng) -> String {
    let (from, customer) = (rng.random_range(0..IDS), rng.random_range(0..CUSTOMERS));
    let some = format!(
        "WHERE id BETWEEN {from} AND {}",
        from + if rng.random_ratio(1, 15) { IDS / 25 } else { IDS / 400 }
    );
    let update = |set: String| format!("UPDATE orders SET revision = revision + 1, {set} {some}");
    match rng.random_range(0..14) {
        0..4 => format!("INSERT INTO orders VALUES {}", new_order(rng, from)),
        4..7 => update(format!("amount = amount + {}", rng.random_range(1..9))),
        7 => update(format!("customer = {customer}")),
        8 => update(format!("note = '{}'", note(rng))),
        9..11 => update(format!("id = (id + {}) % {IDS}", rng.random_range(IDS / 10..IDS - IDS / 10))),
        11 => format!("DELETE FROM orders WHERE id BETWEEN {from} AND {}", from + IDS / 500),
        12 => format!("UPDATE customers SET region = {} WHERE id = {customer}", rng.random_range(0..5)),
        _ => format!(
            "DELETE FROM customers WHERE id = {customer}; INSERT INTO customers VALUES ({customer}, {})",
            from % 5
        ),
    }
}

/// Writes transactions until it is told to stop. One fails if it repeats an id, or if the server is down.
fn write(database: &impl Captured, mut rng: StdRng, is_stopped: &AtomicBool) {
    let mut session = None;
    while !is_stopped.load(Ordering::Relaxed) {
        let statements = Vec::from_iter((0..rng.random_range(1..6)).map(|_| statement(&mut rng))).join("; ");
        let end = if rng.random_ratio(1, 10) { "ROLLBACK" } else { "COMMIT" };
        session = session.or_else(|| database.session());
        session
            .take_if(|run| run(&format!("BEGIN; {statements}; {end}")).is_err() && run("ROLLBACK").is_err());
        sleep(Duration::from_millis(40));
    }
}

/// The published changes in a folder of `debezium-json`, each with its values and its weight.
fn changes(folder: &Folder, name: &str) -> Vec<(String, i64)> {
    let files = fs::read_dir(folder.path(name)).into_iter().flatten().map(Result::unwrap);
    let files = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    let text: String = files.map(|file| fs::read_to_string(file.path()).unwrap()).collect();
    let change = |line| {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        let (row, weight) = if record["op"] == "d" { (&record["before"], -1) } else { (&record["after"], 1) };
        (["a", "b", "c", "d"].map(|column| row[column].to_string()).join("|"), weight)
    };
    text.lines().map(change).collect()
}

fn start<'a>(database: &impl Captured, folder: &'a Folder, flags: &str, chunk_rows: usize) -> Job<'a> {
    let orders = "orders (id INT PRIMARY KEY NOT ENFORCED, token BIGINT, revision INT, customer INT, amount INT, note STRING)";
    let sink = |name| {
        format!(
            "CREATE TABLE {name} (a BIGINT, b BIGINT, c BIGINT, d BIGINT)
             WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'debezium-json');"
        )
    };
    let script = CHECKPOINTS.to_owned()
        + &database.capture(orders, &format!(", 'scan.incremental.snapshot.chunk.size' = '{chunk_rows}'"))
        + &database.capture("customers (id INT, region INT)", "")
        + &sink("totals")
        + &sink("copies")
        + &format!(
            "EXECUTE STATEMENT SET BEGIN INSERT INTO totals {TOTALS};
             INSERT INTO copies SELECT token, revision, id, amount FROM orders; END"
        );
    Job::start(folder, &script, flags)
}

/// Kills jobs as often as `KILLS` says. `create` makes a new database with the given tables.
pub(super) fn a_killed_job_has_the_databases_answer<D: Captured>(create: impl Fn(&str) -> D) {
    let wanted: usize = std::env::var("KILLS").map_or(4, |kills| kills.parse().unwrap());
    let mut in_snapshot = 0;
    for seed in 0..wanted.div_ceil(KILLS_PER_JOB) {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed as u64), Folder::new());
        let customers = Vec::from_iter((0..CUSTOMERS).map(|id| format!("({id}, {})", id % 5))).join(", ");
        let orders = Vec::from_iter((0..ORDERS).map(|n| new_order(&mut rng, n * (IDS / ORDERS)))).join(", ");
        let database = create(&format!(
            "CREATE TABLE customers (id INT PRIMARY KEY, region INT); INSERT INTO customers VALUES {customers};
             CREATE TABLE orders (id INT PRIMARY KEY, token BIGINT, revision INT, customer INT, amount INT, note TEXT);
             INSERT INTO orders VALUES {orders}"
        ));
        let (is_stopped, writer) = (AtomicBool::new(false), StdRng::seed_from_u64(rng.random()));
        let kills = KILLS_PER_JOB.min(wanted - seed * KILLS_PER_JOB);
        let mut disturb = || {
            for kill in 0..kills {
                println!("seed {seed}, kill {kill}");
                let flags = random_tuning(&mut rng) + if kill % 5 == 1 { " --local-workers 2" } else { "" };
                // Small chunks make the snapshot last through the first kills.
                let mut job = start(&database, &folder, &flags, if kill < kills / 2 { 2 } else { 400 });
                if kill == 0 {
                    job.stores(&[HAS_CURSOR]);
                } else if kill == kills / 2 {
                    // The other half of the kills come while the log is read.
                    while job.checkpoints(1).contains(HAS_CURSOR) {}
                } else if rng.random_ratio(5, 6) {
                    job.checkpoints(rng.random_range(1..5));
                }
                if kill + 1 == kills || kill == 2 && seed % 2 == 1 {
                    job.checkpoints(1);
                    restart(database.server());
                    job.checkpoints(rng.random_range(2..12));
                }
                sleep(Duration::from_millis(rng.random_range(0..60)));
                job.until(|job| {
                    Some(job.read("err")).filter(|text| !text.contains("error:")).ok_or("it has failed")
                });
                drop(job);
                in_snapshot += usize::from(
                    latest_checkpoint(&folder).is_some_and(|(_, text)| text.contains(HAS_CURSOR)),
                );
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| write(&database, writer, &is_stopped));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut disturb));
            is_stopped.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });

        let mut job = start(&database, &folder, "", 400);
        for (name, query) in
            [("copies", "SELECT token, revision, id, amount FROM orders"), ("totals", TOTALS)]
        {
            let expected = count(database.sql(query).into_iter().map(|row| (row, -1)));
            assert!(expected.len() > 1);
            job.until(|_| {
                sleep(Duration::from_millis(200));
                let wrong = count(changes(&folder, name).into_iter().chain(expected.clone()));
                if wrong.is_empty() { Ok(()) } else { Err(Vec::from_iter(wrong.into_iter().take(20))) }
            });
        }
        let mut added = BTreeSet::new();
        for (row, _) in changes(&folder, "copies").into_iter().filter(|(_, weight)| *weight > 0) {
            assert!(added.insert(row.clone()), "{row} is repeated");
        }
    }
    println!("{in_snapshot} of {wanted} kills came during a snapshot");
    assert!(in_snapshot > 0);
}
