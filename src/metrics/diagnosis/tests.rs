//! Tests of the diagnosis, on snapshots that are written by hand.

use super::*;
use crate::metrics::snapshot::{InputSnapshot, SplitSnapshot};

fn stage(operator: &'static str, busy: &[f64]) -> StageSnapshot {
    let tasks = busy
        .iter()
        .map(|&busy_seconds| TaskSnapshot { busy_seconds, batches_in: 9, ..TaskSnapshot::default() })
        .collect();
    let inputs = vec![InputSnapshot { exchange: "hash(url)".into(), ..InputSnapshot::default() }];
    StageSnapshot { operators: vec![operator], inputs, tasks, ..StageSnapshot::default() }
}

/// Ten seconds on four cores, over two files of which one is hot: the busy seconds of each task.
fn job(shuffle: &str, readers: &[f64], decoders: &[f64], aggregators: &[f64]) -> JobSnapshot {
    let split =
        |name: &str, bytes_read| SplitSnapshot { name: name.into(), bytes_read, ..SplitSnapshot::default() };
    let scan = ScanSnapshot {
        table: "clicks".into(),
        shuffle: shuffle.into(),
        read_stage: usize::from(shuffle == "forward"),
        decode_stage: 1,
        split_count: 2,
        total: split("", 100),
        splits: vec![split("cold.json", 10), split("hot.json", 90)],
        ..ScanSnapshot::default()
    };
    let stages = [("Read", readers), ("Decode", decoders), ("Aggregate", aggregators), ("Result", &[0.0])];
    let stages = stages.map(|(operator, busy)| stage(operator, busy)).to_vec();
    JobSnapshot { elapsed_seconds: 10.0, cores: 4, stages, scans: vec![scan], ..JobSnapshot::default() }
}

#[track_caller]
fn check(job: &JobSnapshot, bottleneck: Option<usize>, words: &[&str]) {
    let diagnosis = of(job);
    assert_eq!(
        (diagnosis.bottleneck, diagnosis.note.is_some()),
        (bottleneck, !words.is_empty()),
        "{diagnosis:?}"
    );
    words.iter().for_each(|word| assert!(diagnosis.note.as_ref().unwrap().contains(word), "{diagnosis:?}"));
}

#[test]
fn skew_that_reaches_the_decoders_calls_for_a_shuffle() {
    let advice = "'table.exec.scan.shuffle' = 'adaptive'";
    check(
        &job("forward", &[], &[9.0, 1.0, 0.0, 0.0], &[0.1]),
        Some(1),
        &["90% of the work", "hot.json is 90%", advice],
    );
    check(&job("rescale", &[0.5], &[9.0, 1.0], &[0.1]), Some(1), &["'rescale'", advice]);
    check(
        &job("global", &[0.5], &[9.0, 0.0, 0.0, 0.0], &[0.1]),
        Some(1),
        &["100% of the work on table 'clicks'.\nTo", advice],
    );
}

#[test]
fn too_few_tasks_call_for_more() {
    let decoders = "'table.exec.scan.decode-parallelism' = '4'";
    check(&job("adaptive", &[0.5], &[9.0, 9.1], &[0.1]), Some(1), &["2 decoders for 4 cores", decoders]);
    check(&job("forward", &[], &[9.5], &[0.1]), Some(1), &["1 decoder for", "'adaptive'", decoders]);
    check(&job("adaptive", &[9.5], &[1.0; 4], &[0.1]), Some(0), &["'scan.parallelism' = '2'"]);
    check(&job("adaptive", &[0.5], &[1.0; 4], &[9.0, 9.0]), Some(2), &["'parallelism.default' = '4'"]);
}

#[test]
fn there_is_no_note_when_no_setting_would_help() {
    // Even work, with or without a shuffle.
    check(&job("adaptive", &[0.5], &[9.0; 4], &[0.1]), Some(1), &[]);
    check(&job("forward", &[], &[9.0, 9.5, 8.0, 9.0], &[0.1]), Some(1), &[]);
    // One file that is slow to read, and one hot key.
    check(&job("adaptive", &[9.5, 0.5], &[1.0; 4], &[0.1]), Some(0), &[]);
    check(&job("adaptive", &[0.5], &[1.0; 4], &[9.0, 1.0]), Some(2), &[]);
    // Skew, while the other cores have work enough, or there are none.
    check(&job("forward", &[], &[9.0, 1.0], &[7.0; 4]), Some(1), &[]);
    check(&JobSnapshot { cores: 1, ..job("forward", &[], &[9.0, 0.9], &[0.1]) }, Some(1), &[]);
    // Skew within one batch.
    let mut costly = job("forward", &[], &[9.0, 1.0], &[0.1]);
    costly.stages[1].tasks[0].batches_in = 1;
    check(&costly, Some(1), &[]);
    // Skew that costs next to nothing.
    check(
        &JobSnapshot { elapsed_seconds: 0.01, ..job("forward", &[], &[0.009, 0.001], &[0.0]) },
        Some(1),
        &[],
    );
}

#[test]
fn a_job_that_waits_for_its_input_has_no_bottleneck() {
    check(&job("forward", &[], &[0.9, 0.1], &[0.1]), None, &[]);
    check(&JobSnapshot::default(), None, &[]);
}

#[test]
fn waiting_for_the_world_makes_a_sink_or_a_lookup_the_bottleneck() {
    let mut job = job("forward", &[], &[0.9, 0.1], &[0.1]);
    job.stages[1].tasks[0].blocked_seconds = 9.0;
    job.stages[2].tasks[0].blocked_seconds = 9.0;
    job.stages[2].operators.push("LookupJoin");
    check(&job, Some(2), &[]);
    job.stages[3].tasks[0].blocked_seconds = 9.0;
    check(&job, Some(3), &[]);
}

#[test]
fn tasks_that_share_a_core_count_together() {
    check(&job("adaptive", &[2.0], &[1.0; 32], &[0.1]), Some(1), &[]);
}
