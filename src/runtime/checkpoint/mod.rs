//! Checkpoints: a consistent cut through a running job, from which it can start again.
//!
//! The coordinator triggers the readers, which note their bookmarks and send a barrier. Each task
//! waits for the barrier on all of its inputs, hands over its state, and passes the barrier on.
//! Only when all of that is stored do the sinks publish. One checkpoint is under way at a time.

mod claim;
mod coordinator;
mod fence;
mod file;
mod layout;
mod matching;
mod registry;
mod restore;
mod storage;
mod store;

pub(super) use coordinator::CheckpointCoordinator;
pub(crate) use matching::MatchScope;
pub(crate) use registry::{JobRegistry, StorageRequest};
pub(crate) use storage::JobStorage;
