//! Finds the stage that is a job's bottleneck, and suggests a setting that would help. The diagnosis is
//! computed from a [`JobSnapshot`] alone.

use super::snapshot::{Diagnosis, JobSnapshot, ScanSnapshot, StageSnapshot, TaskSnapshot};
use super::units::{count, percent, share};

/// A stage is a bottleneck only if it, or the cores as a whole, are busy for this share of the time.
const HEAVY: f64 = 0.5;
/// A task that is busy for a smaller share of the time has capacity to spare, so relieving it would gain
/// little.
const SATURATED: f64 = 0.7;
/// How many times its fair share of the work makes a task overloaded.
const UNEVEN: f64 = 1.25;
/// A possible gain of fewer seconds than this is not worth a note.
const WORTHWHILE: f64 = 0.02;

/// Diagnoses a job.
pub(super) fn of(job: &JobSnapshot) -> Diagnosis {
    let bottleneck = bottleneck(job);
    Diagnosis { bottleneck, note: bottleneck.and_then(|stage| note(job, stage)) }
}

fn busy<'a>(tasks: impl IntoIterator<Item = &'a TaskSnapshot>) -> f64 {
    tasks.into_iter().map(|task| task.busy_seconds).sum()
}

fn most(stage: &StageSnapshot, seconds: impl Fn(&TaskSnapshot) -> f64) -> f64 {
    stage.tasks.iter().map(seconds).fold(0.0, f64::max)
}

/// How long all of the job's work would take if the cores shared it evenly.
fn ideal(job: &JobSnapshot) -> f64 {
    busy(job.stages.iter().flat_map(|stage| &stage.tasks)) / job.cores.max(1) as f64
}

fn bottleneck(job: &JobSnapshot) -> Option<usize> {
    let heavy = HEAVY * job.elapsed_seconds;
    // The least time that a stage needs. A sink has no consumer, so it waits only for its own writes.
    let needs = |stage: &StageSnapshot| {
        let is_sink = matches!(stage.operators[..], ["Write" | "Result", ..]);
        let own =
            |task: &TaskSnapshot| task.busy_seconds.max(if is_sink { task.blocked_seconds } else { 0.0 });
        most(stage, own).max(busy(&stage.tasks) / job.cores.max(1) as f64)
    };
    let (heaviest, seconds) = job.stages.iter().map(needs).enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
    // If no stage is heavy, a blocked lookup join must be waiting for its database.
    let awaits_lookups = |stage: &StageSnapshot| {
        stage.operators.contains(&"LookupJoin")
            && most(stage, |task| task.busy_seconds + task.blocked_seconds) > heavy
    };
    if seconds.max(ideal(job)) > heavy { Some(heaviest) } else { job.stages.iter().rposition(awaits_lookups) }
}

fn note(job: &JobSnapshot, index: usize) -> Option<String> {
    let (stage, cores, ideal) = (&job.stages[index], job.cores, ideal(job));
    let (tasks, longest) = (stage.tasks.len(), most(stage, |task| task.busy_seconds));
    if longest < (SATURATED * job.elapsed_seconds).max(UNEVEN * ideal).max(ideal + WORTHWHILE) {
        return None;
    }
    let load = share(longest, busy(&stage.tasks));
    let is_uneven = load * tasks as f64 > UNEVEN;
    let too_few = |noun: &str, what: &str| {
        format!("{what} has {} for {cores} cores, and the job waits for that.", count(tasks as u64, noun))
    };
    if let Some(scan) = job.scans.iter().find(|scan| scan.decode_stage == index) {
        // A shuffle moves whole batches, so it cannot relieve a decoder that had only one.
        stage.tasks.iter().find(|task| task.busy_seconds == longest && task.batches_in > 1)?;
        let table = format!("Table '{}'", scan.table);
        let spread = set("scan.shuffle", "adaptive");
        let widen = set("scan.decode-parallelism", &cores.to_string());
        return match (scan.shuffle.as_str(), is_uneven, tasks < cores) {
            ("adaptive", true, _) | (_, false, false) => None,
            (_, true, _) => Some(format!("{}\nTo spread the work, {spread}.", skew(scan, tasks, load))),
            ("forward", ..) => {
                Some(format!("{}\nTo use them all, {spread},\nand {widen}.", too_few("decoder", &table)))
            }
            _ => Some(format!("{}\nTo use them all, {widen}.", too_few("decoder", &table))),
        };
    }
    // No setting can spread the reading of one split, or the rows of one key.
    if is_uneven || tasks >= cores {
        return None;
    }
    match job.scans.iter().find(|scan| scan.read_stage == index) {
        Some(scan) => (scan.split_count > tasks).then(|| {
            let (fact, readers) =
                (too_few("reader", &format!("Table '{}'", scan.table)), cores.min(scan.split_count));
            format!(
                "{fact}\nTo read more splits at once, give it the option 'scan.parallelism' = '{readers}'."
            )
        }),
        None => {
            let is_keyed = stage.inputs.iter().any(|input| input.exchange.starts_with("hash"));
            (is_keyed && !stage.operators.contains(&"Write")).then(|| {
                let fact = too_few("task", &format!("Stage {}", index + 1));
                format!("{fact}\nTo use them all, set 'parallelism.default' = '{cores}'.")
            })
        }
    }
}

/// The advice to change a setting. It mentions the table's option too, since that wins over the job's setting
/// and a snapshot does not tell which is in force.
fn set(option: &str, value: &str) -> String {
    format!("set 'table.exec.{option}' = '{value}' (or the table's option)")
}

fn skew(scan: &ScanSnapshot, decoders: usize, load: f64) -> String {
    let hottest = scan.splits.iter().max_by_key(|split| split.bytes_read);
    let hottest = hottest.map(|split| (split, share(split.bytes_read as f64, scan.total.bytes_read as f64)));
    // Under `global` one decoder gets everything, whatever the splits hold.
    let cause = hottest
        .filter(|(_, share)| share * decoders as f64 > UNEVEN && scan.shuffle != "global")
        .map(|(split, share)| format!("\nThe split {} is {} of the input.", split.name, percent(share)));
    format!(
        "Under the scan shuffle '{}', one of {decoders} decoders did {} of the work on table '{}'.{}",
        scan.shuffle,
        percent(load),
        scan.table,
        cause.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests;
