//! Runs one job across several processes. `docs/exchange.md` describes the protocol.
//!
//! The process that starts the job is its coordinator, and knows its workers as a [`Cluster`]. Each of those
//! runs a [`Worker`], which is an HTTP server. Every process plans the job itself from the same [`JobSpec`],
//! and `runtime` decides which tasks each process runs. This module carries their pages and control messages.
//! It also notices when a worker is lost, and then starts a new attempt from the last checkpoint.
//!
//! Any request may be lost, delayed or repeated, so each is either numbered or safe to carry out twice. Only
//! workers listen: the coordinator pushes its control messages, and pulls everything else. All processes
//! share a [`Secret`], and traffic that leaves the loopback interface is encrypted.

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
