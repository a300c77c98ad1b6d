//! Commits whose outcome the job does not hear.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::spawn;

use super::{Schema, declare, port};
use crate::binary::{Folder, eventually, restart};

/// What happens at the first `COMMIT` after an `INSERT`. The job's connection is always closed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// The server commits.
    ReplyLost,
    /// The server commits, and then crashes.
    CrashAfter,
    /// The server never gets it, and crashes.
    CrashBefore,
    /// The server never gets it, and sees its connection close.
    RequestLost,
    /// The server never gets it, and goes on waiting.
    RequestLostUnnoticed,
}

/// Starts a proxy in front of the server. Returns its port, and whether the mishap has happened.
fn proxy(mishap: Mishap, schema: &Schema) -> (u16, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (own_port, has_happened) = (listener.local_addr().unwrap().port(), Arc::new(AtomicBool::new(false)));
    let (flag, schema) = (has_happened.clone(), schema.0.clone());
    spawn(move || {
        for client in listener.incoming().flatten() {
            let (flag, schema) = (flag.clone(), Schema(schema.clone()));
            spawn(move || relay(client, mishap, &flag, &schema));
        }
    });
    (own_port, has_happened)
}

fn relay(
    mut client: TcpStream,
    mishap: Mishap,
    has_happened: &AtomicBool,
    schema: &Schema,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port()))?;
    let is_muted = Arc::new(AtomicBool::new(false));
    let (mut from, mut to, muted) = (server.try_clone()?, client.try_clone()?, is_muted.clone());
    let replies = spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !muted.load(SeqCst) {
                _ = to.write_all(&buffer[..length]);
            }
        }
        if !muted.load(SeqCst) {
            _ = to.shutdown(Shutdown::Both);
        }
    });
    let (mut buffer, mut has_inserted) = ([0; 8192], false);
    while let length @ 1.. = client.read(&mut buffer)? {
        let request = String::from_utf8_lossy(&buffer[..length]);
        has_inserted |= request.contains("\0INSERT");
        if !(has_inserted && request.contains("COMMIT")) || has_happened.swap(true, SeqCst) {
            server.write_all(&buffer[..length])?;
            continue;
        }
        is_muted.store(true, SeqCst);
        if matches!(mishap, Mishap::ReplyLost | Mishap::CrashAfter) {
            server.write_all(&buffer[..length])?;
        }
        if mishap == Mishap::CrashAfter {
            eventually(|| !schema.sql("TABLE t").is_empty());
        }
        if matches!(mishap, Mishap::CrashAfter | Mishap::CrashBefore) {
            restart("postgres");
            // Other transactions take the numbers that the server has forgotten.
            (0..5).for_each(|_| _ = schema.sql("SELECT txid_current()"));
        }
        client.shutdown(Shutdown::Both)?;
        if mishap != Mishap::RequestLost {
            replies.join().unwrap();
        }
        break;
    }
    server.shutdown(Shutdown::Both)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_flush_is_repeated_only_if_its_commit_did_not_happen() {
    use Mishap::*;
    for mishap in [ReplyLost, RequestLost, RequestLostUnnoticed, CrashAfter, CrashBefore] {
        // The trigger keeps a commit in progress while the job first asks about it.
        let schema = Schema::new(
            "CREATE TABLE t (n int);
             CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()",
        );
        let (port, has_happened) = proxy(mishap, &schema);
        let url =
            format!("jdbc:postgresql://127.0.0.1:{port}/tests?sslmode=disable&currentSchema={}", schema.0);
        Folder::new().run(&(declare("t (n INT)", &url, "t", "") + "INSERT INTO t VALUES 1, 2"), "").lines();
        assert!(has_happened.load(SeqCst));
        assert_eq!(schema.sql("TABLE t ORDER BY n"), ["1", "2"], "{mishap:?}");
    }
}
