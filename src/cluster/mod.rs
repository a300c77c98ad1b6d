//! One job across processes. `docs/exchange.md` describes the protocol.
//!
//! Every process plans the job itself, from the same [`JobSpec`], and `runtime` says which tasks are
//! whose. This module carries their pages and notes over HTTP, and notices when a process is gone.
//! Any request may be lost, delayed or repeated, so each is numbered or can be carried out twice.
//! Only workers listen: the coordinator pushes its notes, and pulls everything else.

mod codec;
mod coordinator;
mod job_spec;
mod keys;
mod listener;
mod mailbox;
mod membership;
mod peer;
mod protocol;
mod routes;
mod sealing;
mod secret;
mod task;

#[cfg(fuzzing)]
pub(crate) use codec::{decode, encode};
pub(crate) use job_spec::JobSpec;
pub(crate) use listener::Worker;
pub(crate) use membership::Cluster;
pub(crate) use sealing::{SecretRecipient, seal};
pub(crate) use secret::{SECRET_VARIABLE, Secret};
