//! Behind PgBouncer, which runs each transaction in whichever session is free.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use super::{CITEXT, Schema, declare, input, port, query};
use crate::binary::{Folder, Running, eventually};

const SESSIONS: usize = 3;

/// Starts PgBouncer with its files in `folder`, and returns its port.
fn pgbouncer(folder: &Folder) -> (Running, u16) {
    let own_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = format!(
        "[databases]\ntests = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {own_port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
         default_pool_size = {SESSIONS}\nserver_round_robin = 1\n",
        port()
    );
    folder.file("users", r#""tester" "tester-secret""#).file("pgbouncer.ini", settings);
    let mut command = Command::new("pgbouncer");
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").current_dir(folder.path(""));
    // It refuses to run as root.
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        command.args(["--user", "nobody"]);
    }
    command.arg("pgbouncer.ini").stderr(Stdio::null());
    let running = Running::new(command);
    eventually(|| TcpStream::connect(("127.0.0.1", own_port)).is_ok());
    (running, own_port)
}

/// The rows that `statements` give in each of the pool's sessions. Each waits until all are taken.
fn in_each_session(port: u16, schema: &Schema, statements: &str) -> Vec<String> {
    schema.sql("DROP SEQUENCE IF EXISTS taken; CREATE SEQUENCE taken");
    let all = format!(
        "DO $$ BEGIN PERFORM nextval('{0}.taken');
         WHILE (SELECT last_value FROM {0}.taken) < {SESSIONS} LOOP PERFORM pg_sleep(0.01); END LOOP; END $$; {statements}",
        schema.0
    );
    std::thread::scope(|scope| {
        let sessions = [(); SESSIONS].map(|()| scope.spawn(|| query(port, &all)));
        sessions.into_iter().flat_map(|session| session.join().unwrap()).collect()
    })
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_job_neither_needs_nor_leaves_anything_in_a_session() {
    let tables = format!(
        "{CITEXT}; CREATE TYPE mood AS ENUM ('calm');
         CREATE TABLE t (n int, word public.citext PRIMARY KEY, mood mood, ts timestamptz)"
    );
    let ([a, b, other], folder) = ([(); 3].map(|()| Schema::new(&tables)), Folder::new());
    let (_pgbouncer, port) = pgbouncer(&folder);
    // Another client has left its settings behind.
    in_each_session(port, &other, &format!("SET search_path = {}; SET extra_float_digits = -5", other.0));
    let state = "SELECT current_setting('search_path'), current_setting('extra_float_digits'), count(*) \
                 FROM pg_prepared_statements";

    let table = |name: &str, parameter: String| {
        let head =
            format!("{name} (n INT, word STRING PRIMARY KEY NOT ENFORCED, mood STRING, ts TIMESTAMP(3))");
        let options = ", 'sink.buffer-flush.max-rows' = '10', 'scan.partition.column' = 'n', 'scan.partition.num' = '12', \
                       'scan.partition.lower-bound' = '0', 'scan.partition.upper-bound' = '599'";
        declare(&head, &format!("jdbc:postgresql://127.0.0.1:{port}/tests?{parameter}"), "t", options)
    };
    let script = "SET 'table.local-time-zone' = 'Asia/Tokyo'; SET 'table.exec.scan.batch-size' = '64b';".to_owned()
        + &input("n INT")
        + &table("a", format!("currentSchema={}", a.0))
        + &table("b", format!("options=-c%20search_path={}", b.0))
        + "CREATE VIEW made AS SELECT n, 'w' || CAST(n AS STRING), 'calm', TIMESTAMP '2024-01-01 09:00:00' FROM input;
           EXECUTE STATEMENT SET BEGIN INSERT INTO a SELECT * FROM made; INSERT INTO b SELECT * FROM made WHERE n < 200; END;
           SET 'execution.runtime-mode' = 'batch';
           SELECT COUNT(*) AS n, MAX(a.ts) AS a, MIN(b.ts) AS b FROM a JOIN b FOR SYSTEM_TIME AS OF PROCTIME() ON a.word = b.word";
    folder.file("input.csv", (0..600).map(|n| format!("{n}\n")).collect::<String>());
    let outcome = folder.run(&script, "--format json");
    assert_eq!(outcome.lines(), [r#"{"n":200,"a":"2024-01-01 09:00:00","b":"2024-01-01 09:00:00"}"#]);
    let rows = [&a, &b, &other].map(|schema| schema.sql("SELECT count(*), ts FROM t GROUP BY ts").concat());
    assert_eq!(rows, ["600|2024-01-01 00:00:00+00", "200|2024-01-01 00:00:00+00", ""]);
    assert_eq!(in_each_session(port, &other, state), vec![format!("{}|-5|0", other.0); SESSIONS]);
}
