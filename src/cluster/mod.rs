//! One job across processes. `docs/exchange.md` describes the protocol.
//!
//! Every process plans the job itself, from the same [`Recipe`], and `runtime` says which tasks are
//! whose. This module carries their pages and notes over HTTP, and notices when a process is gone.
//! Any request may be lost, delayed or repeated, so each is numbered or can be carried out twice.
//! Only workers listen: the coordinator pushes its notes, and pulls everything else.

mod codec;
mod coordinator;
mod keys;
mod listener;
mod mail;
mod peer;
mod protocol;
mod recipe;
mod roster;
mod routes;
mod sealing;
mod secret;
mod task;

#[cfg(fuzzing)]
pub(crate) use codec::{decode, encode};
pub(crate) use listener::Worker;
pub(crate) use recipe::Recipe;
pub(crate) use roster::Cluster;
pub(crate) use sealing::{Recipient, seal};
pub(crate) use secret::{SECRET_VARIABLE, Secret};
