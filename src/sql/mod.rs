//! Text to a relational plan.
//!
//! `parse` turns a script into statements, the [`Session`] applies them in order to its `catalog`
//! and settings, and `bind` resolves each query's names and types. The algebra that comes out is
//! the query as written: improving it is the planner's job.

mod bind;
mod catalog;
mod parse;
mod session;
mod show;
#[cfg(test)]
mod tests;

pub(crate) use parse::{MAX_SCRIPT, check_size, parse_type};
pub(crate) use session::{JobRequest, Session, ShowOutput};
