//! Tests of the store against a map, and of damaged runs.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::state::hash_key;

type Model = BTreeMap<Vec<u8>, (Option<i64>, Vec<u8>)>;

fn run_of(entries: &Model, pool: &Arc<MemoryPool>) -> Run {
    let mut sorted = Vec::from_iter(entries.iter().map(|entry| (hash_key(entry.0), entry)));
    sorted.sort();
    let mut writer = RunWriter::new(pool, sorted.len());
    for (hash, (key, (due, value))) in sorted {
        writer
            .push(hash, Entry { key, due: *due, stamp: Some(value.len() as i64), value, ..Entry::default() })
            .unwrap();
    }
    writer.finish(1).unwrap().unwrap()
}

fn due_keys(store: &mut StateStore, horizon: i64) -> Vec<Vec<u8>> {
    let (mut all, mut cursor) = (Vec::new(), Some(0));
    while let Some(from) = cursor {
        let (keys, next) = store.due_keys(from, horizon).unwrap();
        all.extend(keys);
        cursor = next;
    }
    all
}

#[test]
fn the_newest_entry_is_found_through_merges_and_in_any_range() {
    for seed in 0..6 {
        let (rng, pool) = (&mut StdRng::seed_from_u64(seed), MemoryPool::new(1 << (4 * seed), Vec::new()));
        let (mut store, mut model) =
            (StateStore::new(pool.clone(), hashes_of(0, 1), Vec::new()), Model::new());
        for _ in 0..40 {
            let entry = |rng: &mut StdRng| {
                let value = vec![rng.random(); [0, 3, 4000][rng.random_range(0..3)]];
                let due = Some(rng.random_range(0..100)).filter(|_| !value.is_empty());
                (rng.random_range(0..900_u16).to_le_bytes().to_vec(), (due, value))
            };
            let changes: Model = (0..rng.random_range(1..200)).map(|_| entry(rng)).collect();
            store.push(run_of(&changes, &pool));
            store.compact(None).unwrap();
            model.extend(changes);
            assert!(store.runs.len() <= MAX_RUNS);
        }
        for task in 0..3 {
            let hashes = hashes_of(task, 3);
            let slice = |slice: RunSlice| RunSlice { hashes: hashes.clone(), ..slice };
            let slices = store.slices().into_iter().map(slice).collect();
            let mut part = StateStore::new(pool.clone(), hashes.clone(), slices);
            let due = due_keys(&mut part, 49);
            for (key, (time, value)) in &model {
                let is_own = task_of(hash_key(key), 3) == task;
                let expected = Some(&value[..]).filter(|value| is_own && !value.is_empty());
                assert_eq!(part.get(hash_key(key), key).unwrap().map(|entry| entry.value), expected);
                assert!(due.contains(key) || expected.is_none() || *time > Some(49));
            }
            let (mut scanned, mut cursor) = (0, Some(0));
            while let Some(from) = cursor {
                let count = |_, _: Entry| {
                    scanned += 1;
                    Ok(())
                };
                cursor = part.scan(from..=u64::MAX, count).unwrap();
            }
            let own = model.iter().filter(|(key, _)| hashes.contains(&hash_key(key)));
            assert_eq!(scanned, own.filter(|(_, (_, value))| !value.is_empty()).count());
            assert!(due.iter().all(|key| hashes.contains(&hash_key(key))));
            assert!(due_keys(&mut part, 49).is_empty() && part.earliest_due() > 49);
        }
    }
}

#[test]
fn a_merge_drops_what_has_expired_and_hides_its_older_entries() {
    let pool = MemoryPool::new(1 << 20, Vec::new());
    let entry = |key: u8, due, len| (vec![key], (due, vec![0; len]));
    let runs = [vec![entry(1, None, 9)], vec![entry(1, None, 2), entry(2, Some(7), 2), entry(3, None, 9)]];
    let slices = runs.map(|run| RunSlice {
        run: Arc::new(run_of(&run.into_iter().collect(), &pool)),
        hashes: hashes_of(0, 1),
    });
    let mut store = StateStore::new(pool.clone(), hashes_of(0, 1), slices[..1].to_vec());
    store.push(compact(&slices[1..], (false, Some(5)), 1, &pool, || Ok(())).unwrap().unwrap());
    assert_eq!(
        [1, 2, 3].map(|key| store.get(hash_key(&[key]), &[key]).unwrap().is_some()),
        [false, true, true]
    );
    assert_eq!(compact(&slices, (true, Some(5)), 1, &pool, || Ok(())).unwrap().unwrap().index.entries, 2);
}

#[test]
fn indexes_become_coarse_while_all_stores_together_would_need_too_much() {
    let (pool, keys) = (MemoryPool::new(1 << 20, Vec::new()), 0..60_000_u16);
    let entries: Model = keys.map(|key| (key.to_le_bytes().to_vec(), (None, vec![key as u8; 1]))).collect();
    let index_bytes = |demand_elsewhere: usize| {
        pool.merges.change_demand(0, demand_elsewhere);
        let mut store = StateStore::new(pool.clone(), hashes_of(0, 1), Vec::new());
        for part in Vec::from_iter(entries.clone()).chunks(15_000) {
            store.push(run_of(&part.iter().cloned().collect(), &pool));
            store.compact(None).unwrap();
        }
        for (key, (_, value)) in entries.iter().step_by(50) {
            assert_eq!(store.get(hash_key(key), key).unwrap().unwrap().value, value);
        }
        pool.merges.change_demand(demand_elsewhere, 0);
        assert_eq!(store.runs.len(), 1);
        store.runs[0].slice.run.index.size()
    };
    let (fine, coarse) = (index_bytes(0), index_bytes(80 << 20));
    assert!((5 * coarse / 2..7 * coarse / 2).contains(&fine), "{fine} {coarse}");
    assert_eq!(pool.merges.index_demand(), 0);
}

#[test]
fn any_flipped_bit_and_any_cut_of_a_run_is_noticed() {
    let entries = (0..20).map(|key| (vec![key], (Some(5), vec![key; 9]))).collect();
    let run = run_of(&entries, &MemoryPool::new(4096, Vec::new()));
    let bytes = run.in_memory().unwrap().to_vec();
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        for wrong in [flipped, bytes[..at].to_vec()] {
            let opened = Run::open(RunBytes::Memory(wrong.into()), "'x'".into(), run.summary);
            let outcome = opened.and_then(|run| {
                assert!(run.copy(|_| Ok(())).is_err());
                merge(&[RunSlice { run: Arc::new(run), hashes: hashes_of(0, 1) }], |_, _| Ok(()))
            });
            assert!(outcome.unwrap_err().to_string().contains("in 'x': it is damaged"));
        }
    }
}

#[test]
fn each_hash_belongs_to_the_range_of_its_task() {
    for tasks in [1, 2, 3, 7, 512] {
        for task in 0..tasks {
            let hashes = hashes_of(task, tasks);
            assert_eq!([hashes.start(), hashes.end()].map(|&hash| task_of(hash, tasks)), [task; 2]);
        }
    }
}
