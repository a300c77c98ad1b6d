//! `${NAME}` in the options of a table, and in settings.

use crate::binary::{Folder, Outcome};

const TABLE: &str = "CREATE TABLE t (n INT) WITH (
  'connector' = 'filesystem', 'format' = 'csv',
  'path' = '${PLACE}/in');";

fn run(folder: &Folder, statements: &str, words: &str) -> Outcome {
    let mut command = folder.command(&format!("{TABLE}{statements}"), words);
    Outcome::of(command.env("PLACE", "hush-hush").env("SHORT", "x").env_remove("UNSET"))
}

#[test]
fn a_variable_is_read_here_and_given_to_workers() {
    let folder = Folder::new();
    folder.file("hush-hush/in", "1\n2\n").file("${PLACE}", "3\n");
    let script = "SELECT n FROM t; SELECT n FROM t /*+ OPTIONS('path' = '$${PLACE}') */";
    for words in ["run --format csv", "run --format csv --local-workers 1"] {
        assert_eq!(run(&folder, script, words).lines(), ["n", "1", "2", "n", "3"]);
    }
}

#[test]
fn an_unset_variable_is_an_error_at_its_option() {
    for (statement, place) in [
        ("\nCREATE TABLE u (n INT) WITH ('password' = '${UNSET}')", "job.sql:4:43"),
        ("\nSET 's3.secret-key' = '${UNSET}'", "job.sql:4:23"),
        ("\nSET 'execution.checkpointing.dir' = '${UNSET}'", "job.sql:4:37"),
    ] {
        run(&Folder::new(), statement, "run").assert_error(2, &["UNSET is not set", place, "'${UNSET}'"]);
    }
}

#[test]
fn the_value_is_not_shown() {
    let folder = Folder::new();
    let check = |statements: &str, shown: &str| {
        let Outcome { stdout, stderr, .. } = run(&folder, statements, "run");
        let all = stdout + &stderr;
        assert!(all.contains(shown) && !all.contains("hush") && !all.contains("'x'"), "{all}");
    };
    check("SELECT n FROM t", "${PLACE}");
    check("SHOW CREATE TABLE t; EXPLAIN SELECT n FROM t", "'path' = '${PLACE}/in'");
    check(
        "SELECT n FROM t /*+ OPTIONS('scan.parallelism' = '${SHORT}') */",
        "'${SHORT}' is not a parallelism",
    );
    check("SET 's3.region' = '${PLACE}'; SET", "${PLACE}");
    folder.file("hush-hush/in", "1\nwrong\n");
    check("SELECT n FROM t", "wrong");
    check("SELECT n FROM t /*+ OPTIONS('csv.ignore-parse-errors' = 'true') */", "warning");
}

#[test]
fn the_value_is_not_in_a_checkpoint() {
    let folder = Folder::new();
    folder.file("hush-hush/in", "1\n");
    run(&folder, "SELECT SUM(n) FROM t", "run --set execution.checkpointing.dir=state").lines();
    let files = std::fs::read_dir(folder.path("state/job-1")).unwrap();
    let stored = Vec::from_iter(files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()));
    assert!(!stored.is_empty() && !String::from_utf8_lossy(&stored).contains("hush"));
}

#[test]
fn a_variable_works_in_every_setting() {
    let dir = "execution.checkpointing.dir";
    let by_statement = (format!("SET '{dir}' = '${{PLACE}}/state';"), String::new());
    for (statement, flag) in [by_statement, (String::new(), format!("--set {dir}=${{PLACE}}/state"))] {
        for workers in ["", "--local-workers 1"] {
            let folder = Folder::new();
            folder.file("hush-hush/in", "1\n");
            let script = format!(
                "SET 'pipeline.name' = '$${{UNSET}}'; {statement} RESET 'parallelism.default'; SELECT n FROM t"
            );
            let words = format!("run --format csv {flag} {workers}");
            assert_eq!(run(&folder, &script, &words).lines(), ["n", "1"]);
            assert!(folder.path("hush-hush/state/job-1").is_dir() && !folder.path("${PLACE}").exists());
            let again = run(&folder, &script, &words);
            again.assert_error(0, &["nothing to do", "${PLACE}/state"]);
            assert!(!again.stderr.contains("hush"));
        }
    }
    run(&Folder::new(), "", "run --set pipeline.name=${UNSET}").assert_error(2, &["UNSET is not set"]);

    let mut config = evenkeel::TableConfig::default();
    config.set("pipeline.name", "$${A}/${PATH}").unwrap();
    assert_eq!(config.get("pipeline.name"), Some(&*format!("${{A}}/{}", std::env::var("PATH").unwrap())));
}

#[test]
fn checkpoints_under_the_name_of_a_variable_are_not_passed_over() {
    let folder = Folder::new();
    folder.file("hush-hush/in", "1\n").file("${PLACE}/state/job-1/lock", "");
    run(&folder, "SET 'state.checkpoints.dir' = '${PLACE}/state'; SELECT n FROM t", "run")
        .assert_error(2, &["really called", "${PLACE}/state"]);
}
