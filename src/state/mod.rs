//! The structures in which stateful operators keep their state, in memory and on the disk.
//!
//! An operator declares its state in a [`StateSchema`]: a key, and tables whose rows each belong to one key.
//! [`StateKeys`] gives each key in memory a small id, so that its state can live in plain vectors. Whole rows
//! go into [`KeyedRows`] or a bare [`RowStore`], which give them ids too. Where values must be compared, a
//! [`RowCodec`] turns them into bytes. None of those ids or bytes is ever stored.
//!
//! To store a key, its rows are encoded as one [`Entry`]. A [`StateStore`] keeps entries in files, and a
//! [`MemoryPool`] says when state must move there. `operator::keyed` moves it. A key that is too large to
//! move as a whole keeps its rows in [`pages`].
//!
//! Each structure's `size` method estimates the bytes that it holds, without visiting its entries.

mod codec;
mod collections;
mod emitted;
mod encoding;
mod entry;
mod groups;
mod growth;
mod id_lists;
mod interner;
mod keyed_rows;
mod keys;
mod listing;
mod memory_pool;
mod merge_budget;
mod pages;
mod process_memory;
mod retraction_index;
mod rows;
mod schema;
mod spool;
mod store;

pub(crate) use codec::{EncodedRows, RowCodec};
pub(crate) use collections::{get_or_grow, occupied_bytes, prefetch, tree_size};
pub(crate) use emitted::EmittedRows;
pub(crate) use encoding::{EncodedKeys, decode_row, hash_key};
pub(crate) use entry::{Entry, StateReader, StateWriter};
pub(crate) use groups::RowsByKey;
pub(crate) use growth::{Growth, Pause};
pub(crate) use id_lists::IdLists;
pub(crate) use interner::{KeyInterner, PROBE_BATCH};
pub(crate) use keyed_rows::{KeyedRows, no_extra};
pub(crate) use keys::{StateHistory, StateKeys, ttl_millis};
pub(crate) use listing::{ListedRows, list_tables};
pub(crate) use memory_pool::{MemoryPool, MemoryReservation};
pub(crate) use pages::{PAGE_BYTES, PageRows, page_numbers, pages_of_rows};
pub(crate) use retraction_index::RetractionIndex;
pub(crate) use rows::{NO_ROW, RowStore};
pub(crate) use schema::{StateRows, StateSchema, StateTable, TableKey};
pub(crate) use spool::Spool;
pub(crate) use store::{
    Background, Run, RunBytes, RunSlice, RunSummary, RunWriter, StateStore, hashes_of, merge, overlap,
    task_of,
};
