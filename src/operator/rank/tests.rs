//! Tests of Top-N and deduplication.

use std::ops::RangeInclusive;
use std::time::Duration;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{self, Int64};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::*;
use crate::function::Expr;
use crate::message::Change;
use crate::operator::harness::{
    ModelRow, OperatorHarness, batch, changelog, cut, fold, for_seeds, hot_key, table,
};
use crate::operator::{Calendar, RowTime};
use crate::types::Kind;

/// The partition, the sort key, and a value.
const TYPES: [DataType; 3] = [Int64, Int64, Int64];

fn top(ranks: RangeInclusive<u64>) -> Rank {
    Rank {
        types: TYPES.to_vec(),
        retraction_key: None,
        partition: vec![0],
        order: vec![SortKey { column: 1, options: SortOptions::default() }],
        newest_first: false,
        numbering: RankFunction::RowNumber,
        ranks,
        bound: None,
        numbered: false,
        emit_mode: EmitMode::Changes,
        ttl: None,
    }
}

fn rows(literal: &str) -> Batch {
    table(&TYPES, literal)
}

fn from_scratch(rank: &Rank, mut rows: Vec<ModelRow>) -> Vec<ModelRow> {
    if rank.newest_first {
        rows.reverse();
    }
    let mut result = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let breaks_ties = rank.numbering == RankFunction::RowNumber;
        let ahead = |&(at, other): &(usize, &ModelRow)| {
            other[1] < row[1] || breaks_ties && other[1] == row[1] && at < index
        };
        let partition = rows.iter().enumerate().filter(|(_, other)| other[0] == row[0]);
        let mut ahead: Vec<_> = partition.filter(ahead).map(|(_, other)| other[1]).collect();
        if rank.numbering == RankFunction::DenseRank {
            ahead.sort();
            ahead.dedup();
        }
        let number = ahead.len() as u64 + 1;
        let bounds = rows.iter().filter(|other| other[0] == row[0]).filter_map(|other| other[2]);
        let is_within_bound = rank.bound.is_none() || number as i64 <= bounds.fold(1, i64::max);
        if rank.ranks.contains(&number) && is_within_bound {
            result.push(row.iter().copied().chain(rank.numbered.then_some(Some(number as i64))).collect());
        }
    }
    result
}

fn random_rank(rng: &mut StdRng) -> Rank {
    Rank {
        retraction_key: rng.random_bool(0.5).then(|| vec![0, 1, 2]),
        newest_first: rng.random(),
        numbering: *[RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank]
            .choose(rng)
            .unwrap(),
        numbered: rng.random(),
        bound: rng.random_ratio(1, 3).then(|| Expr::column(2, Kind::BigInt.nullable())),
        ..top(rng.random_range(1..=2)..=rng.random_range(1..=5))
    }
}

#[test]
fn a_flush_emits_only_the_ranks_that_changed() {
    let mut ranked =
        OperatorHarness::new(Rank { numbered: true, retraction_key: Some(vec![0, 1, 2]), ..top(1..=2) });
    ranked.process(0, rows("0 30 1; 0 20 2; 0 10 3")).expect("+I 0 10 3 1; +I 0 20 2 2");
    ranked.process(0, rows("0 15 4; 0 12 5")).expect("-U 0 20 2 2; +U 0 12 5 2");
    ranked.process(0, rows("-D 0 12 5; -D 0 15 4; -D 0 20 2; -D 0 10 3"));
    ranked.expect("-U 0 10 3 1; +U 0 30 1 1; -D 0 12 5 2");

    let mut unranked = OperatorHarness::new(top(1..=2));
    unranked.process(0, rows("0 30 1; 0 20 2")).expect("0 20 2; 0 30 1");
    unranked.process(0, rows("0 10 3; 0 40 4")).expect("-D 0 30 1; +I 0 10 3");
    assert_eq!(unranked.state_rows(), 2);
}

#[test]
fn changes_follow_the_ranking_from_scratch() {
    for_seeds(300, |rng| {
        let rank = random_rank(rng);
        let values = if rank.bound.is_some() { 5 } else { 2 };
        let log = changelog(rng, &[3, 6, values], 90, rank.retraction_key.is_some());
        let (mut driver, mut seen) = (OperatorHarness::new(rank.clone()).keyed_by(&[0]), 0);
        for piece in cut(rng, &log) {
            driver.process(0, batch(&TYPES, piece)).disturb(rng);
            seen += piece.len();
            if seen == log.len() || rng.random_ratio(1, 8) {
                driver.expect_result(from_scratch(&rank, fold(&log[..seen])));
            }
        }
        if rank.retraction_key.is_some() {
            let deletes: Vec<_> = fold(&log).into_iter().map(|row| (Change::Delete, row)).collect();
            assert_eq!(driver.process(0, batch(&TYPES, &deletes)).expect_result(Vec::new()).state_rows(), 0);
        }
    });
}

#[test]
fn a_row_beyond_every_bound_is_not_ranked_again() {
    let bound = Some(Expr::column(2, Kind::BigInt.nullable()));
    let mut ranked = OperatorHarness::new(Rank { bound, numbered: true, ..top(1..=i64::MAX as u64) });
    for key in (0..100).rev() {
        ranked.process(0, rows(&format!("0 {key} 2"))).flush();
    }
    assert_eq!(ranked.retractions, 1 + 2 * 98);
}

#[test]
fn a_final_ranking_is_emitted_once() {
    for_seeds(100, |rng| {
        let rank = Rank { emit_mode: EmitMode::Final(None), ..random_rank(rng) };
        let values = if rank.bound.is_some() { 5 } else { 2 };
        let log = changelog(rng, &[3, 6, values], 90, rank.retraction_key.is_some());
        let mut driver = OperatorHarness::new(rank.clone()).keyed_by(&[0]);
        for piece in cut(rng, &log) {
            driver.process(0, batch(&TYPES, piece)).disturb(rng);
        }
        driver.expect("").advance(MAX_WATERMARK);
        driver.expect_result(from_scratch(&rank, fold(&log)));
        assert_eq!((driver.retractions, driver.state_rows()), (0, 0));
    });
}

#[test]
fn a_window_is_ranked_when_it_closes_and_lateness_is_the_splits() {
    let release = EmitMode::Final(Some(RowTime::WindowEnd(0, Calendar(None))));
    let mut windows =
        OperatorHarness::new(Rank { emit_mode: release, numbered: true, ..top(1..=2) }).keyed_by(&[0]);
    windows.process(0, rows("10 5 1; 20 1 2; 10 3 3; 10 4 4")).advance(8);
    windows.process(0, Batch { watermarks: Some(vec![8, 11]), ..rows("10 2 5; 10 0 6") });
    windows.expect("").restart(2).advance(9);
    windows.expect("10 2 5 1; 10 3 3 2");
    assert_eq!((windows.late_rows, windows.lateness, windows.state_rows()), (1, 3, 1));
}

#[test]
fn the_first_row_by_event_time_waits_for_the_watermark() {
    let release = EmitMode::First(Some(RowTime::Column(1)));
    let mut first = OperatorHarness::new(Rank { emit_mode: release, ..top(1..=1) }).keyed_by(&[0]);
    first.process(0, rows("1 30 1; 2 50 2; 1 20 3; 1 20 4")).advance(19);
    first.expect("").advance(25);
    first.expect("1 20 3").restart(3).advance(25);
    first.process(0, rows("1 26 5; 2 40 6; 3 24 7")).advance(MAX_WATERMARK);
    assert_eq!(first.expect("2 40 6").late_rows, 1);
}

#[test]
fn a_key_that_has_expired_is_new_again() {
    for release in [EmitMode::First(None), EmitMode::Changes] {
        let ttl = Some(Duration::from_millis(100));
        let mut first =
            OperatorHarness::new(Rank { emit_mode: release, ttl, order: Vec::new(), ..top(1..=1) });
        first.process(0, rows("1 0 1; 1 0 2")).tick(0).expect("1 0 1");
        first.process(0, rows("1 0 3")).tick(99).expect("");
        assert_eq!(first.tick(200).state_rows(), 0);
        first.process(0, rows("1 0 4")).expect("1 0 4");
    }
}

#[test]
fn a_large_partition_need_not_fit_in_memory() {
    for_seeds(2, |_| {
        let mut ranked = OperatorHarness::new(Rank { retraction_key: Some(vec![1]), ..top(1..=1) });
        hot_key(Change::Insert).for_each(|rows| _ = ranked.process(0, rows).expect_little_memory());
        hot_key(Change::Delete).take(19).for_each(|rows| _ = ranked.process(0, rows).expect_little_memory());
        ranked.expect_result(vec![vec![Some(0), Some(3800), Some(3800)]]);
    });
}

#[test]
fn partitions_that_run_out_of_rows_together_share_what_they_bring_back() {
    let mut ranked = OperatorHarness::new(Rank { retraction_key: Some(vec![1]), ..top(1..=1) }).with_limit(1);
    let changes = |change, key: i64, len: i64| {
        (0..len).map(move |n| (change, vec![Some(key), Some(1000 * key + n), None]))
    };
    for key in 0..20 {
        let inserts = Vec::from_iter(changes(Change::Insert, key, 1000));
        inserts.chunks(200).for_each(|piece| _ = ranked.process(0, batch(&TYPES, piece)));
    }
    // Under the greater limit, one flush has all partitions, and each might bring back all of its rows.
    ranked.restart_with_limit(2 << 20);
    let deletes = Vec::from_iter((0..20).flat_map(|key| changes(Change::Delete, key, 150)));
    ranked.process(0, batch(&TYPES, &deletes));
    ranked.expect_result((0..20).map(|key| vec![Some(key), Some(1000 * key + 150), None]).collect());
    assert!(ranked.peak_bytes() < 1_500_000, "{}", ranked.peak_bytes());
}

#[test]
fn rows_of_any_width_return_from_their_pages_in_order() {
    for_seeds(5, |rng| {
        let types = vec![Int64, Int64, DataType::Utf8];
        let rank = Rank { types: types.clone(), retraction_key: Some(vec![1]), ..top(1..=1) };
        let texts =
            Vec::from_iter((0..150).map(|n| format!("0 {n} {}", "x".repeat(1 << rng.random_range(0..9)))));
        let mut ranked = OperatorHarness::new(rank);
        ranked.process(0, table(&types, &texts.join(";"))).expect(&texts[0]);
        for pair in texts.windows(2) {
            ranked.process(0, table(&types, &format!("-D {}", pair[0])));
            ranked.expect(&format!("-U {}; +U {}", pair[0], pair[1]));
        }
    });
}
