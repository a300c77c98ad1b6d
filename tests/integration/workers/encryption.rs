//! What crosses the network between the processes of a job.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use super::network::{SECRET, Worker};
use super::run_on;
use crate::binary::{Folder, Outcome, Running, evenkeel};

const SCRIPT: &str =
    "CREATE TABLE t (word STRING) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
    SELECT word, COUNT(*) AS n FROM t GROUP BY word";
const FLAGS: &str =
    "--format csv --set table.exec.scan.batch-size=64b --set table.exec.scan.shuffle=rebalance";

/// Listens on `host`, passes all bytes on to the worker and back, and keeps a copy of them.
fn relay(host: &str, worker: &Worker, seen: &Arc<Mutex<Vec<u8>>>) -> String {
    let (listener, target, seen) =
        (TcpListener::bind((host, 0)).unwrap(), worker.address.clone(), seen.clone());
    let address = format!("{host}:{}", listener.local_addr().unwrap().port());
    spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (seen, mut buffer) = (seen.clone(), [0; 4096]);
                spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        seen.lock().unwrap().extend(&buffer[..length]);
                        _ = to.write_all(&buffer[..length]);
                    }
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    address
}

/// Runs a job through relays on `host`, and returns whether its rows, its script or a token could be read
/// there.
fn is_readable(host: &str, workers: &[Worker; 2]) -> bool {
    let (folder, seen) = (Folder::new(), Arc::default());
    folder.file("in", "artichoke\nbeetroot\n".repeat(50));
    let relays = workers.each_ref().map(|worker| relay(host, worker, &seen));
    let mut command = run_on(&folder, SCRIPT, &[&relays[0], &relays[1]], FLAGS);
    assert_eq!(Outcome::of(&mut command).sorted(), ["artichoke,50", "beetroot,50", "word,n"]);
    Outcome::of(command.env("EVENKEEL_SECRET", "open barley"))
        .assert_error(1, &[&relays[0], "another EVENKEEL_SECRET"]);
    let seen = String::from_utf8_lossy(&seen.lock().unwrap()).into_owned();
    assert!(seen.len() > 1000 && !seen.contains(SECRET) && !seen.contains("barley"));
    ["artichoke", "GROUP BY", "authorization"].iter().any(|word| seen.contains(word))
}

#[test]
fn only_an_address_that_is_sure_to_be_on_loopback_is_spoken_to_in_clear() {
    let workers = [Worker::new(), Worker::new()];
    assert!(is_readable("127.0.0.1", &workers));
    assert!(!is_readable("localhost", &workers));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs `unshare` and `ip`"]
fn off_loopback_nothing_crosses_in_clear() {
    const HOST: &str = "192.0.2.1";
    // The test runs itself again, in a network namespace where that address is its own.
    if std::env::var_os("IN_NAMESPACE").is_none() {
        let setup = format!(r#"ip link set lo up && ip address add {HOST}/32 dev lo && exec "$@""#);
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--net", "sh", "-c", &setup, "sh"])
            .arg(std::env::current_exe().unwrap());
        command.args(["--ignored", "off_loopback_nothing_crosses_in_clear"]).env("IN_NAMESPACE", "1");
        let outcome = Outcome::of(&mut command);
        return assert!(outcome.stdout.contains("ok. 1 passed"), "{}{}", outcome.stdout, outcome.stderr);
    }
    let workers = [(); 2].map(|()| Worker::at(&format!("{HOST}:0"), &[]));
    assert!(!is_readable(HOST, &workers));
    // This is how a container's published port looks.
    assert!(!is_readable("127.0.0.1", &workers));
    let (status, reply) = workers[0].ask(&format!("GET /v1/info\nauthorization: Bearer {SECRET}"), "");
    assert!(status == 426 && !reply.contains("threads"), "{reply}");
}

#[test]
fn a_worker_takes_its_secret_sealed() {
    let mut command = evenkeel();
    command.args(["worker", "--listen", "127.0.0.1:0", "--sealed-secret", "--until-stdin-closes"]);
    command.env_remove("EVENKEEL_SECRET").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut worker = Running::new(command);
    let mut lines = BufReader::new(worker.0.stdout.take().unwrap()).lines();
    let mut last_word = || lines.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_owned();
    let sealed = Outcome::of(evenkeel().args(["seal", &last_word()]).env("EVENKEEL_SECRET", SECRET));
    writeln!(worker.0.stdin.as_ref().unwrap(), "{}", sealed.lines()[0]).unwrap();
    let outcome = Outcome::of(&mut run_on(&Folder::new(), "SELECT 7 AS n", &[&last_word()], "--format csv"));
    assert_eq!(outcome.lines(), ["n", "7"]);
}
