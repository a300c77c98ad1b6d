//! What stateful operators keep their keys and rows in.
//!
//! In memory, a key or a row is a string of bytes that compares as its values do. Those bytes are
//! never stored: a snapshot holds Arrow columns.
//!
//! Each structure's `size` is about the bytes that it holds, and takes constant time.

mod codec;
mod collections;
mod emitted;
mod groups;
mod id_lists;
mod keys;
mod retraction_index;
mod rows;
mod ttl;

pub(crate) use codec::{EncodedRows, RowCodec};
pub(crate) use collections::{get_or_grow, occupied_bytes, tree_size};
pub(crate) use emitted::EmittedRows;
pub(crate) use groups::RowsByKey;
pub(crate) use id_lists::IdLists;
pub(crate) use keys::KeyInterner;
pub(crate) use retraction_index::RetractionIndex;
pub(crate) use rows::{NO_ROW, RowStore};
pub(crate) use ttl::TtlTracker;
