//! Tests of `OVER` aggregates.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::Int64;
use futures::FutureExt;
use rand::RngExt;

use super::*;
use crate::config::Zone;
use crate::function::{Expr, FunctionRegistry};
use crate::message::{Change, with_batch_bytes};
use crate::operator::aggregate::tests::{call, model, modelled};
use crate::operator::harness::{
    ModelRow, OperatorHarness, batch, changelog, cut, fold, for_seeds, hot_key, table,
};
use crate::types::Kind;

/// A key, a value and a time.
const TYPES: [DataType; 3] = [Int64, Int64, Int64];
const DOUBLES: [DataType; 3] = [Int64, DataType::Float64, Int64];
const SO_FAR: Frame = Frame { rows: true, preceding: None, following: Some(0) };

fn plan(frame: Frame, calls: Vec<AggregateCall>, streams: bool, descending: bool) -> OverAggregate {
    let order = vec![SortKey { column: 2, options: SortOptions { descending, nulls_first: true } }];
    OverAggregate { types: TYPES.to_vec(), keys: 1, arguments: 3, order, frame, calls, streams, ttl: None }
}

fn over(frame: Frame, calls: Vec<AggregateCall>, streams: bool, descending: bool) -> OperatorHarness {
    OperatorHarness::new(plan(frame, calls, streams, descending)).keyed_by(&[0])
}

fn bigint(value: i64) -> Expr {
    Expr::literal(value.into(), Kind::BigInt)
}

fn ranking(name: &str, args: Vec<Expr>) -> AggregateCall {
    FunctionRegistry::new(Zone::UTC).aggregate(name, args, false, None).unwrap()
}

/// Of the value, with the time as the default.
fn shifted(name: &str, offset: i64) -> AggregateCall {
    call(name, 1, Kind::BigInt, &[bigint(offset), Expr::column(2, Kind::BigInt.nullable())])
}

#[test]
fn each_row_sees_its_frame() {
    for_seeds(60, |rng| {
        let streams = rng.random_ratio(2, 3);
        let descending = !streams && rng.random();
        let mut bound = |least: i64| rng.random_ratio(3, 4).then(|| rng.random_range(least..12));
        let (preceding, following) = if streams { (bound(0), Some(0)) } else { (bound(-2), bound(-2)) };
        let frame = Frame {
            rows: rng.random(),
            preceding: preceding.map(i128::from),
            following: following.map(i128::from),
        };
        let delay = if rng.random() { 8 } else { 30 };
        let mut log = changelog(rng, &[3, 9], 80, false);
        (0..).zip(&mut log).for_each(|(now, (_, row))| row.push(Some(now / 2 - rng.random_range(0..delay))));

        let (mut driver, mut done) = (over(frame, modelled(1), streams, descending), 0);
        for piece in cut(rng, &log) {
            done += piece.len();
            let watermark = log[done..].iter().filter_map(|(_, row)| row[2]).min().unwrap_or(MAX_WATERMARK);
            driver.process(0, batch(&TYPES, piece)).disturb(rng).advance(watermark);
        }

        let value = |row: &ModelRow| row[2].unwrap() * if descending { -1 } else { 1 };
        let mut rows = fold(&log);
        rows.sort_by_key(|row| (row[0], value(row)));
        let position = |index: usize| if frame.rows { index as i64 } else { value(&rows[index]) };
        let expected = (0..rows.len()).map(|at| {
            let within = |&other: &usize| {
                let distance = position(other) - position(at);
                rows[other][0] == rows[at][0]
                    && preceding.is_none_or(|bound| -distance <= bound)
                    && following.is_none_or(|bound| distance <= bound)
            };
            [rows[at].clone(), model((0..rows.len()).filter(within).map(|other| rows[other][1]))].concat()
        });
        driver.expect_result(expected.collect());
        assert_eq!(driver.late_rows, 0);
        if streams && frame.rows {
            assert!(driver.state_rows() as i64 <= 4 * (2 + preceding.unwrap_or(-1)));
        } else if streams && preceding.is_some() {
            assert_eq!(driver.state_rows(), 0);
        }
    });
}

#[test]
fn a_stream_is_ranked_and_lagged_across_restarts() {
    let ranks = ["ROW_NUMBER", "RANK", "DENSE_RANK"].map(|name| ranking(name, Vec::new()));
    let mut over = over(SO_FAR, [&ranks[..], &[shifted("LAG", 2)]].concat(), true, false);
    assert_eq!(over.process(0, table(&TYPES, "1 7 20; 1 NULL 10; 1 8 30")).advance(30), 29);
    over.expect("1 NULL 10 1 1 1 10; 1 7 20 2 2 2 20").restart(2);
    over.process(0, table(&TYPES, "1 9 30; 1 0 15; 1 5 40")).advance(MAX_WATERMARK);
    over.expect("1 8 30 3 3 3 NULL; 1 9 30 4 3 3 7; 1 5 40 5 5 4 8");
    assert_eq!(over.late_rows, 1);
}

#[test]
fn batch_mode_looks_ahead() {
    let calls = vec![
        shifted("LEAD", 1),
        shifted("LAG", 1),
        ranking("NTILE", vec![bigint(3)]),
        ranking("CUME_DIST", Vec::new()),
    ];
    let mut over = over(SO_FAR, calls, false, false);
    over.process(0, table(&TYPES, "1 6 2; 1 5 NULL; 1 7 2; 1 8 3")).advance(MAX_WATERMARK);
    over.expect("1 6 2 7 5 1 0.75; 1 5 NULL 6 NULL 1 0.25; 1 7 2 8 6 2 0.75; 1 8 3 3 7 3 1.0");
}

#[test]
fn rows_in_pages_keep_their_positions() {
    for_seeds(45, |rng| {
        let (log, offset) = (changelog(rng, &[2, 9, 12], 100, false), rng.random_range(1..40));
        let mut calls = vec![shifted("LAG", offset), shifted("LEAD", offset), shifted("LEAD", i64::MAX)];
        calls.extend(["ROW_NUMBER", "RANK", "DENSE_RANK", "CUME_DIST"].map(|name| ranking(name, Vec::new())));
        let mut driver = over(SO_FAR, calls, false, false);
        for piece in cut(rng, &log) {
            driver.process(0, batch(&TYPES, piece)).disturb(rng);
        }
        let (mut rows, mut expected) = (fold(&log), Vec::new());
        rows.sort_by_key(|row| (row[0], row[2]));
        for partition in rows.chunk_by(|a, b| a[0] == b[0]) {
            for (at, row) in partition.iter().enumerate() {
                let other =
                    |offset: i64| partition.get((at as i64 + offset) as usize).map_or(row[2], |row| row[1]);
                let before = partition.partition_point(|other| other[2] < row[2]);
                let peers = partition[..before].chunk_by(|a, b| a[2] == b[2]).count();
                let ranks = [at, before, peers].map(|ahead| Some(ahead as i64 + 1));
                let values = [&row[..], &[other(-offset), other(offset), row[2]], &ranks].concat();
                let share =
                    partition.partition_point(|other| other[2] <= row[2]) as f64 / partition.len() as f64;
                let cells =
                    values.iter().map(|value| value.map_or("NULL".to_owned(), |value| value.to_string()));
                expected.push(Vec::from_iter(cells.chain([format!("{share:?}")])));
            }
        }
        driver.advance(MAX_WATERMARK);
        expected.sort();
        assert_eq!(driver.result_cells(), expected);
    });
}

#[test]
fn a_range_is_measured_in_decimals_and_floats() {
    let half = crate::algebra::float_to_ordinal(0.5);
    for (ty, distance) in
        [(DataType::Decimal128(38, 1), 5), (DataType::Float32, half), (DataType::Float64, half)]
    {
        let frame = Frame { rows: false, preceding: Some(distance), following: Some(0) };
        let types = vec![Int64, Int64, ty];
        let rows = table(&types, "0 1 -0.5; 0 2 0.0; 0 4 NULL; 0 8 0.6; 0 16 1.0");
        let over =
            OverAggregate { types, ..plan(frame, vec![call("SUM", 1, Kind::BigInt, &[])], false, false) };
        let mut driver = OperatorHarness::new(over);
        driver.process(0, rows).advance(MAX_WATERMARK);
        driver.expect("0 1 -0.5 1; 0 2 0.0 3; 0 4 NULL 4; 0 8 0.6 8; 0 16 1.0 24");
    }
}

#[test]
fn a_partition_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        let sum = || vec![call("SUM", 1, Kind::BigInt, &[])];
        let sums = |preceding: i64| {
            let row = |n: i64| [0, n, n, (0.max(n - preceding)..=n).sum()].map(Some).to_vec();
            Vec::from_iter((0..4000).map(row))
        };
        for (streams, delay) in [(true, 0), (true, 2500), (false, 0)] {
            let frame = Frame { rows: false, preceding: Some(3000), following: Some(0) };
            let mut driver = over(frame, sum(), streams, false);
            for (rows, piece) in hot_key(Change::Insert).zip(1..) {
                driver.process(0, rows).expect_little_memory().advance(200 * piece - delay);
                driver.expect_little_memory();
            }
            driver.advance(MAX_WATERMARK);
            driver.expect_result(sums(3000));
        }
        // All rows of an OVER on updates would take more than 1 MB.
        updating::BLOCK_ROWS.set(32);
        let over = plan(SO_FAR, sum(), false, false);
        let mut driver = OperatorHarness::new(UpdatingOver { over, retraction_key: Some(vec![0, 1, 2]) });
        driver.process(0, table(&TYPES, "0 7 -1"));
        hot_key(Change::Insert)
            .for_each(|rows| _ = driver.process(0, rows).flush().expect_memory_below(400_000));
        driver.process(0, table(&TYPES, "-D 0 7 -1")).expect_result(sums(4000)).expect_memory_below(400_000);
        updating::BLOCK_ROWS.set(2);
    });
}

fn percentile(share: f64) -> AggregateCall {
    call("PERCENTILE", 1, Kind::Double, &[Expr::literal(share.into(), Kind::Double)])
}

/// Its values are doubles.
fn over_doubles(frame: Frame, calls: Vec<AggregateCall>, streams: bool) -> OperatorHarness {
    let over = OverAggregate { types: DOUBLES.to_vec(), ..plan(frame, calls, streams, false) };
    OperatorHarness::new(over).keyed_by(&[0])
}

#[test]
fn values_in_pages_give_the_results_of_each_frame() {
    for_seeds(24, |rng| {
        let (streams, preceding) =
            (rng.random_ratio(2, 3), rng.random_bool(0.5).then(|| rng.random_range(10..50)));
        let following = if streams { Some(0) } else { [None, Some(0), Some(15)][rng.random_range(0..3)] };
        let frame = Frame { rows: false, preceding, following };
        let (mut log, slope) = (changelog(rng, &[1, 60], 140, false), rng.random_range(-1..=1));
        for (now, (_, row)) in (0..).zip(&mut log) {
            // A pause lets a whole frame leave at once.
            *row =
                vec![row[0], row[1].map(|value| 4 * (value + slope * now)), Some(now / 2 + now / 110 * 40)];
        }
        let plain =
            ["DISTINCT COUNT", "DISTINCT SUM", "MIN", "MAX"].map(|name| call(name, 1, Kind::Double, &[]));
        let calls = [&plain[..], &[0.25, 0.5].map(percentile)].concat();
        let mut driver = over_doubles(frame, calls, streams);
        for piece in cut(rng, &log) {
            driver.process(0, batch(&DOUBLES, piece)).disturb(rng).advance(piece[0].1[2].unwrap());
        }
        driver.advance(MAX_WATERMARK);

        let rows = fold(&log);
        let results = |row: &ModelRow| {
            let within = |other: &&ModelRow| {
                let distance = i128::from(other[2].unwrap() - row[2].unwrap());
                other[0] == row[0]
                    && preceding.is_none_or(|bound| -distance <= bound)
                    && following.is_none_or(|bound| distance <= bound)
            };
            let mut values = Vec::from_iter(rows.iter().filter(within).filter_map(|other| other[1]));
            values.sort_unstable();
            let quartile = |quarters: usize| {
                let rank = quarters * values.len().checked_sub(1)?;
                let (low, high) = (values[rank / 4], values[rank.div_ceil(4)]);
                Some(low + (high - low) * (rank % 4) as i64 / 4)
            };
            let all = model(values.iter().copied().map(Some));
            let cell = |value: Option<i64>, end| value.map_or("NULL".to_owned(), |it| format!("{it}{end}"));
            let start = [cell(row[0], ""), cell(row[1], ".0"), cell(row[2], ""), cell(all[6], "")];
            let doubles = [all[7], all[3], all[4], quartile(1), quartile(2)].map(|value| cell(value, ".0"));
            [&start[..], &doubles].concat()
        };
        let mut expected = Vec::from_iter(rows.iter().map(results));
        expected.sort();
        assert_eq!(driver.result_cells(), expected);
    });
}

#[test]
fn the_values_of_a_stream_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        for preceding in [None, Some(3000)] {
            let mut calls = ["DISTINCT COUNT", "MAX"].map(|name| call(name, 1, Kind::Double, &[])).to_vec();
            calls.extend(preceding.is_none().then(|| percentile(0.5)));
            let mut driver = over_doubles(Frame { rows: false, preceding, ..SO_FAR }, calls, true);
            for (mut rows, piece) in hot_key(Change::Insert).zip(1..) {
                rows.columns[1] = arrow::compute::cast(&rows.columns[1], &DataType::Float64).unwrap();
                driver.process(0, rows).advance(200 * piece);
                driver.expect_little_memory();
            }
            let last = driver.result_cells().into_iter().find(|cells| cells[2] == "3999").unwrap();
            assert_eq!(last[3..].join(" "), preceding.map_or("4000 3999.0 1999.5", |_| "3001 3999.0"));
        }
    });
}

#[test]
fn the_values_of_a_partition_in_batch_mode_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        let mut driver = over(SO_FAR, vec![call("DISTINCT COUNT", 1, Kind::BigInt, &[])], false, false);
        let log =
            Vec::from_iter((0..20_000).map(|n| (Change::Insert, [0, n % 16_000, n].map(Some).to_vec())));
        log.chunks(1000).for_each(|piece| _ = driver.process(0, batch(&TYPES, piece)));
        large::PEAK_BYTES.set(0);
        driver.advance(MAX_WATERMARK);
        assert!(large::PEAK_BYTES.get() < 100_000, "{}", large::PEAK_BYTES.get());
        let row = |n: i64| [0, n % 16_000, n, 16_000.min(n + 1)].map(Some).to_vec();
        driver.expect_result((0..20_000).map(row).collect());
    });
}

#[test]
fn many_partitions_with_pages_that_are_due_together_need_not_fit_in_memory() {
    let frame = Frame { preceding: Some(200), ..SO_FAR };
    let over = plan(frame, vec![call("COUNT", 1, Kind::BigInt, &[])], true, false);
    // With an 801st row, all keys are in memory when the watermark comes. Otherwise most are in the store.
    for rows in [800, 801] {
        let mut driver = OperatorHarness::new(over.clone()).with_limit(200_000);
        let row = |key: i64, n: i64| (Change::Insert, [key, n, n].map(Some).to_vec());
        for key in 0..60 {
            driver.process(0, batch(&TYPES, &Vec::from_iter((0..800).map(|n| row(key, n)))));
        }
        let last = (0..60).flat_map(|key| (800..rows).map(move |n| row(key, n)));
        driver.process(0, batch(&TYPES, &Vec::from_iter(last))).advance(1000);
        assert!(driver.peak_bytes() < 400_000, "{}", driver.peak_bytes());
        let results = |key| (0..rows).map(move |n| [key, n, n, n.min(200) + 1].map(Some).to_vec());
        driver.expect_result((0..60).flat_map(results).collect());
    }
}

#[test]
fn frames_that_one_watermark_fills_need_not_fit_in_memory() {
    let over =
        plan(Frame { preceding: Some(2), ..SO_FAR }, vec![call("MAX", 1, Kind::BigInt, &[])], true, false);
    let mut driver = OperatorHarness::new(over).with_limit(2 << 20);
    let rows = Vec::from_iter((0..12_000).map(|n| (Change::Insert, [n / 2, n, n].map(Some).to_vec())));
    with_batch_bytes(20_000, async { driver.process(0, batch(&TYPES, &rows)).advance(12_000) })
        .now_or_never();
    assert!(driver.peak_bytes() < 2_500_000, "{}", driver.peak_bytes());
    driver.expect_result((0..12_000).map(|n| [n / 2, n, n, n].map(Some).to_vec()).collect());
}

#[test]
fn values_in_pages_go_with_their_partition() {
    for_seeds(3, |_| {
        let over = plan(SO_FAR, vec![call("DISTINCT COUNT", 1, Kind::BigInt, &[])], true, false);
        let mut driver =
            OperatorHarness::new(OverAggregate { ttl: Some(Duration::from_millis(100)), ..over });
        let rows =
            |start: i64| Vec::from_iter((start..start + 400).map(|n| [0, n % 400, n].map(Some).to_vec()));
        for start in [0, 400] {
            let log = Vec::from_iter(rows(start).into_iter().map(|row| (Change::Insert, row)));
            driver.process(0, batch(&TYPES, &log));
        }
        driver.advance(400);
        driver.flush().tick(200).advance(600);
        driver.flush().advance(800);
        let counted = |row: ModelRow| [&row[..], &[row[1].map(|value| value + 1)]].concat();
        driver.expect_result([rows(0), rows(400)].concat().into_iter().map(counted).collect());
        assert_eq!(driver.tick(400).state_rows(), 0);
    });
}

#[test]
fn waiting_rows_in_pages_outlive_the_ttl_of_their_partition() {
    for_seeds(3, |_| {
        let over = plan(SO_FAR, vec![call("COUNT", 1, Kind::BigInt, &[])], true, false);
        let mut driver =
            OperatorHarness::new(OverAggregate { ttl: Some(Duration::from_millis(100)), ..over });
        hot_key(Change::Insert).take(2).for_each(|rows| _ = driver.process(0, rows));
        driver.advance(10);
        driver.tick(200).advance(MAX_WATERMARK);
        let row = |n: i64| [0, n, n, if n < 10 { n + 1 } else { n - 9 }].map(Some).to_vec();
        driver.expect_result((0..400).map(row).collect());
    });
}

#[test]
fn a_quiet_partition_is_freed_when_its_range_has_passed() {
    let frame = Frame { rows: false, preceding: Some(5), following: Some(0) };
    let mut over = over(frame, vec![call("SUM", 1, Kind::BigInt, &[])], true, false);
    over.process(0, table(&TYPES, "1 1 10; 1 2 12")).advance(17);
    assert_eq!(over.expect("1 1 10 1; 1 2 12 3").state_rows(), 3);
    over.advance(18);
    assert_eq!(over.state_rows(), 0);
}

#[test]
fn results_are_revised_when_the_order_is_not_time() {
    for_seeds(90, |rng| {
        let (updating, frame) = (rng.random(), Frame { rows: rng.random(), ..SO_FAR });
        let domains = [rng.random_range(1..4), 4, [2, 6, 40][rng.random_range(0..3)]];
        let log = changelog(rng, &domains, 90, updating);
        let ends = ["FIRST_VALUE", "LAST_VALUE"].map(|name| call(name, 1, Kind::BigInt, &[]));
        let ranks = ["ROW_NUMBER", "RANK", "DENSE_RANK"].map(|name| ranking(name, Vec::new()));
        let calls = [&modelled(1)[..], &ends, &ranks, &[shifted("LAG", 2)]].concat();
        // With fewer calls, a change reaches fewer rows.
        let chosen = Vec::from_iter((0..calls.len()).filter(|&at| at == 4 || rng.random_ratio(1, 4)));
        let calls = chosen.iter().map(|&at| calls[at].clone()).collect();
        let (over, retraction_key) = (plan(frame, calls, false, false), updating.then(|| vec![0, 1, 2]));
        let mut driver = OperatorHarness::new(UpdatingOver { over, retraction_key }).keyed_by(&[0]);
        for piece in cut(rng, &log) {
            driver.process(0, batch(&TYPES, piece)).disturb(rng);
        }
        let (mut rows, mut expected) = (fold(&log), Vec::new());
        rows.sort_by_key(|row| (row[0], row[2]));
        for partition in rows.chunk_by(|a, b| a[0] == b[0]) {
            for (at, row) in partition.iter().enumerate() {
                let end =
                    if frame.rows { at + 1 } else { partition.partition_point(|other| other[2] <= row[2]) };
                let values = || partition[..end].iter().map(|other| other[1]);
                let before = partition.partition_point(|other| other[2] < row[2]);
                let peers = partition[..before].chunk_by(|a, b| a[2] == b[2]).count();
                let ranks = [at, before, peers].map(|ahead| Some(ahead as i64 + 1));
                let ends = [values().flatten().next(), values().flatten().next_back()];
                let lag = at.checked_sub(2).map_or(row[2], |at| partition[at][1]);
                let results = [&model(values())[..], &ends, &ranks, &[lag]].concat();
                expected.push(row.iter().copied().chain(chosen.iter().map(|&at| results[at])).collect());
            }
        }
        assert_eq!(driver.expect_result(expected).state_rows(), rows.len());
    });
}

#[test]
fn a_change_at_the_end_of_a_partition_reads_only_that_end() {
    let over = plan(Frame { rows: false, ..SO_FAR }, modelled(1), false, false);
    let mut driver = OperatorHarness::new(UpdatingOver { over, retraction_key: Some(vec![0, 1, 2]) });
    updating::VISITED.set(0);
    for at in 0..200 {
        driver.process(0, table(&TYPES, &format!("0 1 {at}"))).flush();
        driver.process(0, table(&TYPES, &format!("-U 0 1 {at}; +U 0 {at} {at}"))).flush();
    }
    assert!(updating::VISITED.get() <= 5 * 200);
}

#[test]
fn an_early_change_reads_only_as_far_as_results_change() {
    let calls = vec![call("SUM", 1, Kind::BigInt, &[]), ranking("RANK", Vec::new()), shifted("LAG", 2)];
    let over = plan(SO_FAR, calls, false, false);
    let mut driver = OperatorHarness::new(UpdatingOver { over, retraction_key: Some(vec![0, 1, 2]) });
    hot_key(Change::Insert).for_each(|rows| _ = driver.process(0, rows).flush());
    updating::VISITED.set(0);
    for at in 0..100 {
        driver.process(0, table(&TYPES, &format!("-U 0 {at} {at}; +U 0 {at} {}", at + 3))).flush();
    }
    assert!(updating::VISITED.get() <= 20 * 100, "{}", updating::VISITED.get());
}

#[test]
fn a_partition_that_has_expired_is_summed_afresh() {
    let over = plan(SO_FAR, vec![call("SUM", 1, Kind::BigInt, &[])], false, false);
    let over = OverAggregate { ttl: Some(Duration::from_millis(100)), ..over };
    let mut driver = OperatorHarness::new(UpdatingOver { over, retraction_key: None });
    driver.process(0, table(&TYPES, "0 1 1; 0 2 2")).expect("0 1 1 1; 0 2 2 3").tick(200);
    driver.process(0, table(&TYPES, "0 4 3")).expect("0 4 3 4");
}
