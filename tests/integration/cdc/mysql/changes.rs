//! What becomes of each kind of change, under the server's default settings.

use super::use_gtids;
use crate::binary::Folder;
use crate::cdc::{CHECKPOINTS, Captured, IS_READ, Job, print};
use crate::mysql::{Database, MYSQL, NUMBERS, SERVERS};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10)";

fn script(database: &Database) -> String {
    CHECKPOINTS.to_owned()
        + &database.capture("t (id INT, n BIGINT)", "")
        + &print("id INT, n BIGINT", "SELECT * FROM t")
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn columns_are_followed_through_a_log_that_does_not_name_them() {
    use_gtids(false);
    for server in SERVERS {
        let (database, folder) = (Database::new(server, TABLE), Folder::new());
        let mut job = Job::start(&folder, &script(&database), "");
        job.stores(&[IS_READ]);
        drop(job);
        // The catalog is far ahead of the job when that reads these.
        database.sql(
            "UPDATE t SET n = 11;
             ALTER TABLE t ADD `a, b` int DEFAULT 7 COMMENT 'AFTER n' FIRST, ADD INDEX (n); UPDATE t SET n = 12;
             /* wider */ ALTER TABLE t MODIFY n bigint AFTER `a, b`, ADD (c int, d text); UPDATE t SET n = 1 << 40;
             ALTER TABLE t DROP COLUMN `a, b`, CHANGE c e decimal(5, 2) FIRST; UPDATE t SET id = 2;
             CREATE TABLE IF NOT EXISTS t (other int); TRUNCATE t; INSERT INTO t (id, n) VALUES (3, 30);
             DROP TABLE t; CREATE TABLE t (n int unsigned, id int, PRIMARY KEY (id)); INSERT INTO t VALUES (4294967295, 4)",
        );
        let expected = "-U[1, 10]; +U[1, 11]; -U[1, 11]; +U[1, 12]; -U[1, 12]; +U[1, 1099511627776]; -D[1, 1099511627776]; \
                        +I[2, 1099511627776]; -D[2, 1099511627776]; +I[3, 30]; -D[3, 30]; +I[4, 4294967295]";
        let mut job = Job::start(&folder, &script(&database), "");
        assert_eq!(job.lines(12).join("; "), expected);
        database.sql("ALTER TABLE t RENAME COLUMN n TO m");
        job.fails(&["no column 'n'"]);
    }
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn a_table_is_read_again_if_the_log_does_not_show_its_rows() {
    use_gtids(true);
    for server in SERVERS {
        let (database, folder) = (Database::new(server, TABLE), Folder::new());
        let mut job = Job::start(&folder, &script(&database), "");
        job.holds(&["1, 10"]);
        for (statements, row) in [
            ("ALTER TABLE t DROP n, ADD n int DEFAULT 300", "1, 300"),
            ("ALTER TABLE t MODIFY n tinyint", "1, 127"),
            ("SET binlog_format = STATEMENT; UPDATE t SET n = 5", "1, 5"),
            ("SET binlog_row_image = MINIMAL; UPDATE t SET n = 6", "1, 6"),
            (
                "CREATE TABLE u (x int, n int, id int PRIMARY KEY); INSERT INTO u VALUES (0, 7, 2); RENAME TABLE t TO old, u TO t",
                "2, 7",
            ),
            ("UPDATE t SET n = 8", "2, 8"),
        ] {
            database.sql(statements);
            job.holds(&[row]);
        }
    }
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn only_what_is_committed_counts() {
    use_gtids(false);
    for server in SERVERS {
        let (database, folder) = (Database::new(server, TABLE), Folder::new());
        let (name, mut early) = (&database.name, database.try_session().unwrap());
        let prepare = |id: u8| {
            format!(
                "XA START '{name}{id}'; INSERT INTO t VALUES ({id}, 0); XA END '{name}{id}'; XA PREPARE '{name}{id}';"
            )
        };
        early.sql(&prepare(2));
        database.sql("FLUSH BINARY LOGS");
        let mut job = Job::start(&folder, &script(&database), "");
        job.lines(1);
        // A change to a table without transactions makes the server log what it then takes back.
        database.sql(&format!(
            "{} XA ROLLBACK '{name}3'; {} XA COMMIT '{name}4';
             XA START 'one'; INSERT INTO t VALUES (5, 0); XA END 'one'; XA COMMIT 'one' ONE PHASE;
             CREATE TABLE plain (n int) ENGINE = MyISAM;
             BEGIN; INSERT INTO t VALUES (6, 0); SAVEPOINT s; INSERT INTO t VALUES (7, 0); INSERT INTO plain VALUES (1);
             ROLLBACK TO s; INSERT INTO t VALUES (8, 0); COMMIT;
             BEGIN; INSERT INTO t VALUES (9, 0); INSERT INTO plain VALUES (1); ROLLBACK",
            prepare(3),
            prepare(4)
        ));
        early.sql(&format!("XA COMMIT '{name}2'"));
        assert_eq!(job.lines(6).join(" "), "+I[1, 10] +I[4, 0] +I[5, 0] +I[6, 0] +I[8, 0] +I[2, 0]");
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_job_resumes_within_a_large_compressed_transaction() {
    use_gtids(true);
    let database =
        Database::new(MYSQL, &format!("{NUMBERS}; CREATE TABLE t (id int PRIMARY KEY, pad longtext)"));
    let options = ", 'scan.batch-size' = '1kb', 'scan.startup.mode' = 'latest-offset', \
                   'scan.read-changelog-as-append-only.enabled' = 'true'";
    let script = CHECKPOINTS.to_owned()
        + &database.capture("t (id INT, pad STRING)", options)
        + &database.table("total (one INT PRIMARY KEY NOT ENFORCED, n BIGINT, size BIGINT)", "")
        + &database.table("progress (id INT)", ", 'sink.buffer-flush.max-rows' = '1'")
        + "EXECUTE STATEMENT SET BEGIN INSERT INTO progress SELECT id FROM t;
           INSERT INTO total SELECT 1, COUNT(*), SUM(CHAR_LENGTH(pad)) FROM t; END";
    // The table `progress` takes its time, and that holds the job back.
    database.sql(
        "CREATE TABLE total (one int PRIMARY KEY, n bigint, size bigint); CREATE TABLE progress (id int);
         CREATE TRIGGER slow BEFORE INSERT ON progress FOR EACH ROW DO SLEEP(0.01)",
    );
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    job.checkpoints(1);
    // The last row is too large for one packet, and for the memory in which a transaction waits.
    database.sql(
        "SET binlog_transaction_compression = ON;
         INSERT INTO t SELECT n, REPEAT('x', IF(n = 300, 17000000, 5000)) FROM numbers WHERE n <= 300 ORDER BY n;
         SET binlog_transaction_compression = OFF; INSERT INTO t SELECT 0, pad FROM t WHERE id = 300",
    );
    job.until(|_| database.sql("SELECT * FROM total").pop().ok_or("no row"));
    drop(job);
    assert_eq!(database.sql("SELECT n < 300 FROM total"), ["1"]);
    database.sql("DROP TRIGGER slow");
    let mut job = Job::start(&folder, &script, "");
    let total = database.sql("SELECT 1, COUNT(*), SUM(CHAR_LENGTH(pad)) FROM t");
    job.until(|_| Some(database.sql("SELECT * FROM total")).filter(|rows| *rows == total).ok_or(&total));
}

#[test]
#[ignore = "needs MySQL"]
fn a_pattern_follows_tables_as_they_come_and_go() {
    let database = Database::new(
        MYSQL,
        "CREATE TABLE t1 (id int PRIMARY KEY); INSERT INTO t1 VALUES (1); CREATE TABLE t1x (id int)",
    );
    let head = "t (id INT, d STRING METADATA FROM 'database_name', name STRING METADATA FROM 'table_name')";
    let script = database.capture(head, "").replace("'t'", r"'t\d'")
        + &print("id INT, name STRING", &format!("SELECT id, name FROM t WHERE d = '{}'", database.name));
    let folder = Folder::new();
    let mut job = Job::start(&folder, &script, "");
    job.holds(&["1, t1"]);
    database.sql("INSERT INTO t1x VALUES (9); CREATE TABLE t2 (x text, id int PRIMARY KEY); INSERT INTO t2 VALUES ('', 1)");
    job.holds(&["1, t1", "1, t2"]);
    database.sql("DROP TABLE t1; UPDATE t2 SET id = 2");
    job.holds(&["2, t2"]);
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn generated_and_hidden_columns_move_no_other() {
    // Each of these indexes is on a column that the catalog does not show.
    for (server, index) in SERVERS.into_iter().zip(["INDEX ((id + 1))", "UNIQUE (pad)"]) {
        let table = format!(
            "CREATE TABLE t (secret int INVISIBLE, id int PRIMARY KEY, pad text, n int AS (id * 10), {index});
             INSERT INTO t (id) VALUES (1)"
        );
        let (database, folder) = (Database::new(server, &table), Folder::new());
        let mut job = Job::start(&folder, &script(&database), "");
        job.lines(1);
        database.sql("UPDATE t SET id = 2; ALTER TABLE t ADD later int; UPDATE t SET id = 3; DELETE FROM t");
        assert_eq!(job.lines(6).join(" "), "+I[1, 10] -D[1, 10] +I[2, 20] -D[2, 20] +I[3, 30] -D[3, 30]");
    }
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn what_a_foreign_key_does_is_followed() {
    use_gtids(true);
    let tables = "CREATE TABLE top (id int PRIMARY KEY); INSERT INTO top VALUES (1), (2);
        CREATE TABLE parent (note text, id int PRIMARY KEY, top int, FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO parent VALUES (NULL, 10, 1), ('b', 20, 2), ('c', 30, 2), ('d', 40, 2), ('e', 50, 2);
        CREATE TABLE t (id int PRIMARY KEY, n int, boss int, FOREIGN KEY (n) REFERENCES parent (id) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO t VALUES (1, 10, NULL), (2, 20, 1), (3, 30, NULL), (4, 40, 3), (5, 50, NULL)";
    for server in SERVERS {
        let (database, folder) = (Database::new(server, tables), Folder::new());
        let mut job = Job::start(&folder, &script(&database), "");
        job.lines(5);
        database.sql(
            "INSERT INTO parent VALUES ('f', 60, 2); UPDATE parent SET note = 'longer'; UPDATE top SET id = 3 WHERE id = 2;
             ALTER TABLE parent ADD later int; UPDATE parent SET later = 1; DELETE FROM t WHERE id = 5",
        );
        assert_eq!(job.lines(6)[5..], ["-D[5, 50]"]);
        assert!(!job.read("err").contains("retracted"), "{}", job.read("err"));
        let add = "ALTER TABLE t ADD CONSTRAINT own FOREIGN KEY (boss) REFERENCES t (id) ON DELETE CASCADE";
        for statements in [
            "UPDATE parent SET id = id + (id = 40), note = NULL",
            "DELETE FROM parent WHERE id = 20",
            "DELETE FROM top WHERE id = 1",
            "SET binlog_row_image = MINIMAL; UPDATE parent SET id = 42 WHERE id = 41",
            "SET binlog_format = STATEMENT; UPDATE parent SET id = 43 WHERE id = 42",
            "ALTER TABLE parent DROP note; UPDATE parent SET id = 44 WHERE id = 43",
            "UPDATE parent SET id = 45 WHERE id = 44",
            &format!("{add}; DELETE FROM t WHERE id = 1; ALTER TABLE t DROP FOREIGN KEY own"),
            &format!("{add}; INSERT INTO t VALUES (6, 60, NULL)"),
            "DELETE FROM t WHERE id = 3",
        ] {
            database.sql(statements);
            let rows = database.sql("SELECT CONCAT(id, ', ', IFNULL(n, 'null')) FROM t");
            job.holds(&Vec::from_iter(rows.iter().map(String::as_str)));
        }
    }
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn a_cascade_fails_a_job_without_a_snapshot_unless_it_is_ignored() {
    let tables = "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (10);
        CREATE TABLE t (id int PRIMARY KEY, n int, FOREIGN KEY (n) REFERENCES parent (id) ON DELETE CASCADE)";
    for server in SERVERS {
        let (database, folder) = (Database::new(server, tables), Folder::new());
        let user = &database.name;
        database.sql(&format!(
            "CREATE USER {user} IDENTIFIED BY 'tester-secret'; GRANT SELECT ON t TO {user};
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
        ));
        let script = script(&database)
            .replace("'tester'", &format!("'{user}', 'scan.startup.mode' = 'latest-offset'"));
        Job::start(&folder, &script, "").fails(&[
            "a foreign key cascades from",
            "GRANT SELECT ON",
            "`parent`",
        ]);
        database.sql(&format!("GRANT SELECT ON parent TO {user}"));
        let mut job = Job::start(&folder, &script, "");
        job.checkpoints(1);
        database.sql("DELETE FROM parent; INSERT INTO t VALUES (1, NULL)");
        let option = "'scan.foreign-key-cascades.enabled' = 'false'";
        job.fails(&[".t' may have been changed by a foreign key", option]);
        let script = script.replace("'latest-offset'", &format!("'latest-offset', {option}"));
        Job::start(&folder, &script, "").holds(&["1, null"]);
        database.sql(&format!("DROP USER {user}"));
    }
}

#[test]
#[ignore = "needs MySQL and MariaDB"]
fn a_table_without_consistent_snapshots_is_refused() {
    for (server, engine) in SERVERS.into_iter().zip(["MyISAM", "MEMORY"]) {
        let database = Database::new(server, &format!("{TABLE}; ALTER TABLE t ENGINE = {engine}"));
        let (folder, script) = (Folder::new(), script(&database));
        Job::start(&folder, &script, "").fails(&[".t' has the engine", engine, "`t` ENGINE = InnoDB;"]);
        let snapshot = script.replace("'t'", "'t', 'scan.startup.mode' = 'snapshot'");
        Job::start(&folder, &snapshot, "").holds(&["1, 10"]);
    }
}
