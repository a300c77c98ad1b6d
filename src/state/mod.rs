//! The in-memory structures in which stateful operators keep their keys and rows.
//!
//! An operator encodes a key with a [`RowCodec`], which gives bytes that compare as the values do. A
//! [`KeyInterner`] turns those bytes into a small id, so that the state of each key can live in a plain
//! vector. Whole rows go into a [`RowStore`], which also gives them ids, and indexes such as [`RowsByKey`]
//! and [`RetractionIndex`] find those ids again. A [`TtlTracker`] says which ids have expired.
//!
//! Neither the encoded bytes nor the ids are written to a checkpoint. A snapshot holds Arrow columns, so the
//! encoding is free to change between releases.
//!
//! Each structure's `size` method estimates the bytes that it holds, without visiting its entries.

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
