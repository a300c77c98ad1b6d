//! A streaming SQL engine that runs Flink SQL, and is not slowed by a hot partition.
//!
//! Start at [`TableEnvironment`]. [`TableConfig`] holds the settings, the [`ScanShuffle`] among them.
//!
//! # One record, from file to result
//!
//! 1. `sql` has turned the script into relational algebra, `plan` has cut that into stages, and
//!    `runtime` has started each stage's tasks.
//! 2. A `connector` reads a megabyte of the record's file, and a `format` says where the last whole
//!    record ends. Nothing more is done with the bytes: they are numbered, and go to the `exchange`.
//! 3. Whichever decoder is free pulls that batch. This is the scan shuffle, and the reason why a
//!    hot file keeps every core busy.
//! 4. The `format` turns the bytes into Arrow columns. In the same task, each `operator` that needs
//!    no state computes a `function`, filters, and aggregates the batch by its keys.
//! 5. The partial results cross a hash exchange under the batch's number. The receiving task puts
//!    each file's batches back in order, so no answer depends on who decoded what.
//! 6. An `operator` merges them into its `state` and emits what has changed, which is encoded
//!    there, and pulled by the task that writes it out.

#![warn(missing_docs)]
// Workers, the shell's lookups and the dashboard's figures are reached only from the command line.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod algebra;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cluster;
mod config;
mod connector;
mod console;
mod environment;
mod error;
mod exchange;
mod format;
mod function;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(all(test, feature = "kafka"))]
#[path = "../tests/integration/kafka/mock.rs"]
mod kafka_mock;
mod message;
mod metrics;
mod operator;
mod plan;
mod runtime;
mod secret;
mod sql;
mod state;
mod storage;
mod table;
mod text;
mod types;

pub use arrow;

pub use config::{ScanShuffle, TableConfig};
pub use environment::{Changes, DataStreamItem, TableEnvironment, TableResult};
pub use error::{Error, ErrorKind, Result};
pub use message::Change;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
