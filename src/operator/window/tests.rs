//! Tests of the window operators.

use std::collections::BTreeMap;

use arrow::datatypes::DataType::{self, Int64};
use rand::RngExt;
use rand::rngs::StdRng;

use super::*;
use crate::config::{ConfigValue, EmitStrategy, Zone};
use crate::function::AggregateCall;
use crate::message::{Batch, Change, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::aggregate::tests::{call, model, modelled, spread, through};
use crate::operator::harness::{
    ModelRow, OperatorHarness, batch, changelog, cut, fold, for_seeds, hot_key, table,
};
use crate::operator::{Aggregation, Calendar};
use crate::types::Kind;

/// A key, a value and a time.
const TYPES: [DataType; 3] = [Int64, Int64, Int64];
const UTC: Calendar = Calendar(None);

/// Changes whose times drift forward, with gaps. A retraction has its row's time.
fn stream(rng: &mut StdRng, retracts: bool, disorder: i64) -> Vec<(Change, ModelRow)> {
    let mut log = changelog(rng, &[3, 9], 100, retracts);
    let (mut now, mut times) = (-40, BTreeMap::<ModelRow, Vec<i64>>::new());
    for (change, row) in &mut log {
        now += if rng.random_ratio(1, 30) { 1_000_000 } else { rng.random_range(0..3) };
        let times = times.entry(row.clone()).or_default();
        times.extend(change.adds().then(|| now - rng.random_range(0..=disorder)));
        row.push(if change.adds() { times.last().copied() } else { times.pop() });
    }
    log
}

/// The starts and ends of the windows that hold a time, by trying all that are near.
fn windows(grid: WindowGrid, time: i64) -> impl Iterator<Item = (i64, i64)> {
    let period = if grid.cumulates { grid.size } else { grid.step };
    let starts = (time - grid.size..=time).filter(move |start| (start - grid.offset) % period == 0);
    let sizes =
        (1..=grid.size).filter(move |size| *size == grid.size || (grid.cumulates && size % grid.step == 0));
    starts
        .flat_map(move |start| sizes.clone().map(move |size| (start, start + size)))
        .filter(move |(_, end)| time < *end)
}

fn random_grid(rng: &mut StdRng) -> WindowGrid {
    let (step, cumulates) = (rng.random_range(1..6), rng.random_ratio(1, 3));
    let size =
        if cumulates || rng.random() { step * rng.random_range(1..5) } else { rng.random_range(1..20) };
    WindowGrid { step, size, offset: rng.random_range(-7..7), cumulates }
}

fn with_bounds(key: Option<i64>, values: ModelRow, start: i64, end: i64) -> ModelRow {
    [vec![key], model(values), vec![Some(start), Some(end), Some(end - 1)]].concat()
}

#[test]
fn a_row_counts_in_the_windows_that_its_own_watermark_leaves_open() {
    for_seeds(150, |rng| {
        let (grid, retracts) = (random_grid(rng), rng.random_ratio(1, 3));
        let log = stream(rng, retracts, if retracts { 0 } else { 12 });
        let delay = rng.random_range(0..6);
        let watermarks: Vec<i64> = log.iter().map(|(_, row)| row[2].unwrap() - delay).collect();
        let before = |rows: &[i64]| rows.iter().copied().max().unwrap_or(MIN_WATERMARK);

        let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
        let mut aggregation = Aggregation { keys: vec![Int64], calls: modelled(1), retracts };
        let fires = rng.random_ratio(2, 5);
        let mut values = (!fires && rng.random()).then(|| {
            let (by_value, values) = spread(&mut aggregation, 4);
            (
                by_value,
                OperatorHarness::new(WindowDistinctValues { values, grid, calendar: UTC }).keyed_by(&[0, 1]),
            )
        });
        let partial = AssignSlices::by_slice(&aggregation, grid);
        let merge = WindowAggregate { aggregation, grid, calendar: UTC, set: None };
        let strategy = fires.then(|| EmitStrategy {
            early_delay: rng.random_bool(0.7).then(|| rng.random_range(0..3)),
            late_delay: Some(rng.random_range(0..3)),
            allowed_lateness: rng.random_range(0..8),
        });
        let allowed = strategy.map_or(0, |strategy| strategy.allowed_lateness);
        let assign = AssignLateSlices(assign, allowed);
        let mut driver = match strategy {
            Some(strategy) => OperatorHarness::new(FiringWindowAggregate { windows: merge, strategy }),
            None => OperatorHarness::new(merge),
        }
        .keyed_by(&[0]);
        let mut done = 0;
        for piece in cut(rng, &log) {
            let own = (done..done + piece.len()).map(|row| before(&watermarks[done..row])).collect();
            for slices in through(&assign, Batch { watermarks: Some(own), ..batch(&TYPES, piece) }) {
                let watermark_floor = before(&watermarks[..done]);
                if let Some((by_value, values)) = &mut values {
                    let counts = through(
                        by_value,
                        Batch::with_changes(
                            slices.select(&[0, 3, 1, 2]),
                            Vec::from_iter((0..slices.len).map(|row| slices.change(row))),
                        ),
                    )
                    .remove(0);
                    for partials in values.output_for(&Batch { watermark_floor, ..counts }) {
                        driver.process(0, partials);
                    }
                }
                driver.process(0, Batch { watermark_floor, ..through(&partial, slices).remove(0) });
            }
            done += piece.len();
            if rng.random() {
                driver.advance(before(&watermarks[..done]));
                values.iter_mut().for_each(|(_, values)| _ = values.advance(before(&watermarks[..done])));
            }
            driver.tick(done as i64 / 4).disturb(rng);
            values.iter_mut().for_each(|(_, values)| _ = values.disturb(rng));
        }
        if let Some((_, values)) = &mut values {
            values.advance(1 << 40);
            assert_eq!(values.state_rows(), 0);
        }
        driver.advance(MAX_WATERMARK);

        let (mut late, mut logs) = (0, BTreeMap::<_, Vec<(Change, ModelRow)>>::new());
        for (index, (change, row)) in log.iter().enumerate() {
            let all: Vec<_> = windows(grid, row[2].unwrap()).collect();
            let open: Vec<_> =
                all.iter().filter(|(_, end)| end - 1 + allowed > before(&watermarks[..index])).collect();
            late += u64::from(open.is_empty() && !all.is_empty());
            open.iter()
                .for_each(|&&window| logs.entry((row[0], window)).or_default().push((*change, row.clone())));
        }
        let filled =
            logs.into_iter().map(|(window, log)| (window, fold(&log))).filter(|(_, rows)| !rows.is_empty());
        let expected = filled.map(|((key, (start, end)), rows)| {
            with_bounds(key, rows.iter().map(|row| row[1]).collect(), start, end)
        });
        driver.expect_result(expected.collect());
        assert_eq!((driver.late_rows, driver.state_rows()), (late, 0));
        assert!(strategy.is_some() || driver.retractions == 0);
    });
}

#[test]
fn a_window_fires_after_its_delays_and_when_it_is_complete() {
    let grid = WindowGrid { step: 10, size: 10, offset: 0, cumulates: false };
    let aggregation =
        Aggregation { keys: vec![Int64], calls: vec![call("SUM", 1, Kind::BigInt, &[])], retracts: false };
    let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
    let partial = AssignSlices::by_slice(&aggregation, grid);
    let rows = |literal| through(&partial, through(&assign, table(&TYPES, literal)).remove(0)).remove(0);
    let mut sums = OperatorHarness::new(FiringWindowAggregate {
        windows: WindowAggregate { aggregation, grid, calendar: UTC, set: None },
        strategy: EmitStrategy { early_delay: Some(100), late_delay: Some(50), allowed_lateness: 20 },
    })
    .keyed_by(&[0]);
    sums.tick(0).process(0, rows("1 1 3")).tick(99).expect("").tick(100).expect("+I 1 1 0 10 9");
    assert_eq!(sums.process(0, rows("1 2 4")).advance(9), -11);
    sums.expect("-U 1 1 0 10 9; +U 1 3 0 10 9");
    sums.process(0, rows("1 4 5")).tick(149).expect("").tick(150).expect("-U 1 3 0 10 9; +U 1 7 0 10 9");
    // A change that waits for the clock survives a restart, and the end of its window's lateness.
    sums.process(0, rows("1 8 5")).restart(2).tick(151).expect("-U 1 7 0 10 9; +U 1 15 0 10 9");
    sums.process(0, rows("1 1 5")).advance(29);
    sums.process(0, rows("1 1 5")).expect("-U 1 15 0 10 9; +U 1 16 0 10 9");
    assert_eq!((sums.late_rows, sums.state_rows()), (1, 0));
}

/// Returns an operator whose windows of two steps fire at once, and a function that pre-aggregates rows for it.
fn firing(
    calls: Vec<AggregateCall>,
    step: i64,
    retracts: bool,
) -> (OperatorHarness, impl Fn(Batch) -> Batch) {
    let grid = WindowGrid { step, size: 2 * step, offset: 0, cumulates: false };
    let aggregation = Aggregation { keys: vec![Int64], calls, retracts };
    let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
    let partial = AssignSlices::by_slice(&aggregation, grid);
    let windows = FiringWindowAggregate {
        windows: WindowAggregate { aggregation, grid, calendar: UTC, set: None },
        strategy: EmitStrategy { early_delay: Some(0), late_delay: None, allowed_lateness: 0 },
    };
    let slices = move |rows| through(&partial, through(&assign, rows).remove(0)).remove(0);
    (OperatorHarness::new(windows).keyed_by(&[0]), slices)
}

#[test]
fn each_firing_is_exact_with_most_values_in_pages() {
    for_seeds(30, |rng| {
        let (retracts, grid) = (rng.random(), WindowGrid { step: 10, size: 20, offset: 0, cumulates: false });
        let ((mut driver, slices), mut log) = (firing(modelled(1), 10, retracts), Vec::new());
        for now in [0, 10, 20] {
            let mut changes = changelog(rng, &[1, 80], 120, retracts);
            changes.iter_mut().for_each(|(_, row)| row.push(Some(now)));
            for piece in cut(rng, &changes) {
                log.extend_from_slice(piece);
                let mut values = BTreeMap::<_, ModelRow>::new();
                for row in fold(&log) {
                    let all = windows(grid, row[2].unwrap());
                    all.for_each(|bounds| values.entry((row[0], bounds)).or_default().push(row[1]));
                }
                let rows = values.into_iter().map(|((key, at), values)| with_bounds(key, values, at.0, at.1));
                driver.disturb(rng).process(0, slices(batch(&TYPES, piece))).expect_result(rows.collect());
            }
            driver.advance(now + 9);
        }
        driver.advance(100);
        assert_eq!(driver.state_rows(), 0);
    });
}

#[test]
fn the_values_of_a_window_that_fires_early_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        let calls = ["DISTINCT COUNT", "MIN"].map(|name| call(name, 1, Kind::BigInt, &[]));
        let (mut driver, slices) = firing(calls.into(), 5_000, true);
        for rows in hot_key(Change::Insert).chain(hot_key(Change::Delete).take(1)) {
            driver.process(0, slices(rows)).expect_memory_below(400_000);
        }
        let before = driver.state_rows();
        driver.advance(5_000);
        assert!(driver.state_rows() <= 2 * before / 3);
        let row = |start: i64| [0, 3800, 200, start, start + 10_000, start + 9_999].map(Some).to_vec();
        driver.expect_result(vec![row(-5_000), row(0)]);
    });
}

#[test]
fn a_row_is_repeated_for_each_of_its_windows() {
    for_seeds(20, |rng| {
        let (grid, log) = (random_grid(rng), stream(rng, true, 5));
        let copies = |row: ModelRow| {
            windows(grid, row[2].unwrap())
                .map(move |(start, end)| [&row[..], &[start, end, end - 1].map(Some)].concat())
        };
        OperatorHarness::stateless(AssignWindows { time: 2, grid, calendar: UTC })
            .process(0, batch(&TYPES, &log))
            .expect_result(fold(&log).into_iter().flat_map(copies).collect());
    });
}

fn sessions(calls: Vec<AggregateCall>, gap: i64, retracts: bool) -> OperatorHarness {
    let aggregation = Aggregation { keys: vec![Int64], calls, retracts };
    OperatorHarness::new(SessionAggregate { aggregation, time: 2, gap, calendar: UTC, unnests: false })
        .keyed_by(&[0])
}

#[test]
fn sessions_merge_whatever_the_order_of_their_rows() {
    for_seeds(30, |rng| {
        let (gap, retracts) = (rng.random_range(2..8), rng.random_ratio(1, 3));
        let log = stream(rng, retracts, 15);
        let mut driver = sessions(modelled(1), gap, retracts);
        let mut done = 0;
        for piece in cut(rng, &log) {
            done += piece.len();
            let watermark = log[done..].iter().filter_map(|(_, row)| row[2]).min().unwrap_or(MAX_WATERMARK);
            driver.process(0, batch(&TYPES, piece)).disturb(rng).advance(watermark);
        }

        let mut rows: Vec<&ModelRow> = log.iter().map(|(_, row)| row).collect();
        rows.sort_by_key(|row| (row[0], row[2]));
        let left = fold(&log);
        let session = |rows: &[&ModelRow]| {
            let values: ModelRow = left.iter().filter(|row| rows.contains(row)).map(|row| row[1]).collect();
            let (start, last) = (rows[0][2]?, rows[rows.len() - 1][2]?);
            (!values.is_empty()).then(|| with_bounds(rows[0][0], values, start, last + gap))
        };
        let together = |a: &&ModelRow, b: &&ModelRow| a[0] == b[0] && b[2].unwrap() - a[2].unwrap() <= gap;
        driver.expect_result(rows.chunk_by(together).filter_map(session).collect());
        assert_eq!((driver.late_rows, driver.state_rows()), (0, 0));
    });
}

/// Feeds one key the values and times from 0 to 3,999 twice, and retracts the first 600 twice. The memory must stay
/// small. The windows tumble with this `size`, or are sessions with it as their gap.
fn large_key(size: i64, is_session: bool) -> OperatorHarness {
    let calls = ["DISTINCT COUNT", "MIN", "MAX"].map(|name| call(name, 1, Kind::BigInt, &[])).to_vec();
    let aggregation = Aggregation { keys: vec![Int64], calls: calls.clone(), retracts: true };
    let grid = WindowGrid { step: size, size, offset: 0, cumulates: false };
    let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
    let partial = AssignSlices::by_slice(&aggregation, grid);
    let mut driver = match is_session {
        true => sessions(calls, size, true),
        false => OperatorHarness::new(WindowAggregate { aggregation, grid, calendar: UTC, set: None })
            .keyed_by(&[0]),
    };
    for change in [Change::Insert, Change::Delete] {
        let pieces = if change.adds() { 20 } else { 3 };
        for rows in hot_key(change).take(pieces).chain(hot_key(change).take(pieces)) {
            let rows =
                if is_session { rows } else { through(&partial, through(&assign, rows).remove(0)).remove(0) };
            driver.process(0, rows).expect_memory_below(600_000);
        }
        driver.restart(2);
    }
    driver.advance(2_000);
    driver.advance(MAX_WATERMARK);
    driver
}

#[test]
fn the_values_of_a_large_window_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        large_key(5_000, false).expect("0 3400 600 3999 0 5000 4999");
        large_key(10, true).expect("0 3400 600 3999 0 4009 4008");
    });
}

#[test]
fn the_many_windows_of_a_key_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        let row = |time: i64, end: i64| [0, 1, time, time, time, end, end - 1].map(Some).to_vec();
        large_key(1, false).expect_result((600..4000).map(|time| row(time, time + 1)).collect());
        large_key(0, true).expect_result((600..4000).map(|time| row(time, time)).collect());
    });
}

#[test]
fn the_sliding_windows_of_many_keys_with_pages_need_not_fit_in_memory_together() {
    let calls = vec![call("MAX", 1, Kind::BigInt, &[])];
    let aggregation = Aggregation { keys: vec![Int64], calls, retracts: false };
    let grid = WindowGrid { step: 10, size: 3000, offset: 0, cumulates: false };
    let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
    let partial = AssignSlices::by_slice(&aggregation, grid);
    let windows = WindowAggregate { aggregation, grid, calendar: UTC, set: None };
    let mut driver = OperatorHarness::new(windows).with_limit(100_000);
    for key in 0..40 {
        let rows = Vec::from_iter((0..300).map(|n| (Change::Insert, [key, n, 10 * n].map(Some).to_vec())));
        driver.process(0, through(&partial, through(&assign, batch(&TYPES, &rows)).remove(0)).remove(0));
    }
    driver.advance(3000);
    assert!(driver.peak_bytes() < 250_000, "{}", driver.peak_bytes());
    let results =
        |key| (0..300).map(move |n| [key, n, 10 * n - 2990, 10 * n + 10, 10 * n + 9].map(Some).to_vec());
    driver.expect_result((0..40).flat_map(results).collect());
}

#[test]
fn rows_keep_their_order_in_windows_that_were_in_pages() {
    for_seeds(6, |rng| {
        let calls = ["FIRST_VALUE", "LAST_VALUE"].map(|name| call(name, 1, Kind::BigInt, &[])).to_vec();
        let aggregation = Aggregation { keys: vec![Int64], calls: calls.clone(), retracts: false };
        let grid = WindowGrid { step: 1, size: 1, offset: 0, cumulates: false };
        let assign = AssignSlices { keys: 1, source: WindowSource::Time(2), grid, calendar: UTC };
        let partial = AssignSlices::by_slice(&aggregation, grid);
        let mut windows =
            OperatorHarness::new(WindowAggregate { aggregation, grid, calendar: UTC, set: None })
                .keyed_by(&[0]);
        let (mut sessions, mut ends) = (sessions(calls, 1, false), BTreeMap::<i64, (i64, i64)>::new());
        let mut log = Vec::new();
        for value in 0..600_i64 {
            let time = 2 * (value % 200 + rng.random_range(0..9_i64));
            ends.entry(time).or_insert((value, value)).1 = value;
            log.push((Change::Insert, vec![Some(0), Some(value), Some(time)]));
        }
        for piece in log.chunks(20) {
            let rows = batch(&TYPES, piece);
            sessions.process(0, rows.clone()).disturb(rng);
            windows.process(0, through(&partial, through(&assign, rows).remove(0)).remove(0)).disturb(rng);
        }
        for mut driver in [windows, sessions] {
            let row = |(&time, &(first, last)): (&i64, &(i64, i64))| {
                [0, first, last, time, time + 1, time].map(Some).to_vec()
            };
            driver.advance(MAX_WATERMARK);
            driver.expect_result(ends.iter().map(row).collect());
        }
    });
}

#[test]
fn a_row_is_late_only_if_its_session_is_complete() {
    let mut sums = sessions(vec![call("SUM", 1, Kind::BigInt, &[])], 10, false);
    assert_eq!(sums.process(0, table(&TYPES, "1 1 0; 1 2 30; 1 4 40")).advance(45), 43);
    sums.expect("1 1 0 10 9").process(0, table(&TYPES, "1 8 20; 2 1 20; 1 1 NULL")).advance(MAX_WATERMARK);
    sums.expect("1 14 20 50 49");
    assert_eq!((sums.late_rows, sums.lateness, sums.dropped_rows), (1, 17, 1));
}

#[test]
fn no_window_is_complete_while_the_clock_can_return_to_it() {
    let calendar = Calendar(Some(Zone::parse("Europe/Paris").unwrap()));
    let minutes = |minutes: i64| 1_729_987_200_000 + minutes * 60_000;
    // On 27 October 2024 at 01:00 UTC, the clocks went back from 03:00 to 02:00.
    let open_from = [-30, 0, 30, 60, 90].map(|utc| calendar.open_from(minutes(utc) - 1));
    assert_eq!(open_from, [90, 120, 120, 120, 150].map(minutes));
}
