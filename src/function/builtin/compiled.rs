//! Compiles a pattern once, whether it is a literal or comes from a column.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::function::call::CallBuilder;

/// How many patterns from a column are remembered.
const REMEMBERED: usize = 64;

type Compile<T> = Box<dyn Fn(&str) -> Result<T> + Send + Sync>;

pub(super) enum CompiledPattern<T> {
    Literal(T),
    Column(Compile<T>, Mutex<HashMap<String, Arc<Result<T>>>>),
}

impl<T> CompiledPattern<T> {
    /// For the argument at `index`. A literal that does not compile is refused at once.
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

    /// Runs `run` on the pattern that the row's argument spells.
    #[inline]
    pub fn with<R>(&self, text: &str, run: impl FnOnce(&T) -> R) -> Result<R> {
        let (compile, known) = match self {
            Self::Literal(pattern) => return Ok(run(pattern)),
            Self::Column(compile, known) => (compile, known),
        };
        let found = known.lock().get(text).cloned();
        let pattern = found.unwrap_or_else(|| {
            let (pattern, mut known) = (Arc::new(compile(text)), known.lock());
            if known.len() >= REMEMBERED {
                known.clear();
            }
            known.insert(text.to_owned(), pattern.clone());
            pattern
        });
        (*pattern).as_ref().map(run).map_err(|error| Error::failed(error.to_string()))
    }
}
