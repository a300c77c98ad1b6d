//! Avoids compiling a pattern argument for every row. The pattern may be a regular expression, a JSON path, a
//! time format or the like. A literal is compiled once when the call is bound, and patterns from a column are
//! cached.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::function::call::CallBuilder;

/// The most patterns from a column that are cached. The cache is emptied when it is full.
const MAX_CACHED_PATTERNS: usize = 64;

type Compile<T> = Box<dyn Fn(&str) -> Result<T> + Send + Sync>;

/// An argument that is compiled to a `T` before it is used.
pub(super) enum CompiledPattern<T> {
    Literal(T),
    Column(Compile<T>, Mutex<HashMap<String, Arc<Result<T>>>>),
}

impl<T> CompiledPattern<T> {
    /// Prepares the argument at `index`. A literal that does not compile is an error before the job starts.
    pub fn new(
        call: &CallBuilder,
        index: usize,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(match call.arg(index)?.as_str() {
            Some(text) => Self::Literal(compile(text).map_err(|error| error.context(&call.name))?),
            None => Self::Column(Box::new(compile), Mutex::default()),
        })
    }

    pub fn is_literal(&self) -> bool {
        matches!(self, Self::Literal(_))
    }

    /// Calls `run` with the compiled form of `text`, which is the argument's value in the current row.
    #[inline]
    pub fn with<R>(&self, text: &str, run: impl FnOnce(&T) -> R) -> Result<R> {
        let (compile, known) = match self {
            Self::Literal(pattern) => return Ok(run(pattern)),
            Self::Column(compile, known) => (compile, known),
        };
        let found = known.lock().get(text).cloned();
        let pattern = found.unwrap_or_else(|| {
            let (pattern, mut known) = (Arc::new(compile(text)), known.lock());
            if known.len() >= MAX_CACHED_PATTERNS {
                known.clear();
            }
            known.insert(text.to_owned(), pattern.clone());
            pattern
        });
        (*pattern).as_ref().map(run).map_err(|error| Error::failed(error.to_string()))
    }
}
