//! The shell's interactive prompt, built on rustyline. It provides line editing, completion and history, and
//! keeps an entry open over several lines until its last statement is complete.

use std::borrow::Cow;
use std::env::var_os;
use std::path::PathBuf;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Editor, Helper};

use super::complete::CompletionNames;
use super::split::{command, missing_terminator, unfinished};
use crate::cli::warn;
use crate::error::{Error, Result};
use crate::secret;

/// The prompt without colours, and with them.
const PROMPT: (&str, &str) = ("evenkeel> ", "\x1b[1;36mevenkeel>\x1b[0m ");
const HISTORY_SIZE: usize = 1000;

pub(super) struct Prompt {
    editor: Editor<CompletionNames, FileHistory>,
    config: Config,
    /// The history file. It is `None` if there is no such path, or once writing to it has failed.
    history: Option<PathBuf>,
}

fn failed(error: ReadlineError) -> Error {
    Error::failed(format!("cannot read from the terminal: {error}"))
}

impl Prompt {
    pub fn new() -> Result<Self> {
        let config = Config::builder()
            .max_history_size(HISTORY_SIZE)
            .map_err(failed)?
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true)
            .build();
        let mut editor = Editor::with_config(config.clone()).map_err(failed)?;
        let at_home = || Some(std::env::home_dir()?.join(".evenkeel_history"));
        let history = var_os("EVENKEEL_HISTORY").map(PathBuf::from).or_else(at_home);
        let history = history.filter(|path| !path.as_os_str().is_empty());
        // An error is ignored, since the file does not exist on first use.
        history.iter().for_each(|path| _ = editor.load_history(path));
        Ok(Self { editor, config, history })
    }

    /// Reads an entry of complete statements. Returns an empty string after Ctrl-C, and `None` at the end of
    /// input.
    pub fn read(&mut self, names: CompletionNames) -> Result<Option<String>> {
        self.editor.set_helper(Some(names));
        match self.editor.readline(&PROMPT) {
            Ok(entry) => {
                self.remember(entry.trim());
                Ok(Some(entry))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                warn("the input is not UTF-8");
                Ok(Some(String::new()))
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Adds an entry to the history. One that contains a secret can be recalled until the shell ends, but is
    /// never written to the file.
    fn remember(&mut self, entry: &str) {
        let is_new = self.editor.add_history_entry(entry).unwrap_or(false);
        let Some(path) = self.history.as_ref().filter(|_| is_new && secret::masked(entry) == entry) else {
            return;
        };
        // rustyline makes the file readable only by its owner, and locks it against other shells.
        let mut file = FileHistory::with_config(&self.config);
        if let Err(error) = file.add(entry).and_then(|_| file.append(path)) {
            warn(&format!("cannot keep the history in {}: {error}", path.display()));
            self.history = None;
        }
    }
}

impl Helper for CompletionNames {}

impl Highlighter for CompletionNames {
    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[2m{hint}\x1b[0m").into()
    }
}

/// The hint on a new line of an entry, which explains why Enter did not run it.
pub(super) struct ContinuationHint(String);

impl Hint for ContinuationHint {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for CompletionNames {
    type Hint = ContinuationHint;

    fn hint(&self, text: &str, cursor: usize, _: &Context) -> Option<ContinuationHint> {
        let statement =
            Some(text).filter(|text| cursor == text.len() && text.ends_with('\n')).map(unfinished)?;
        command(statement)
            .is_none()
            .then(|| ContinuationHint(format!("  (go on, or end it with {})", missing_terminator(statement))))
    }
}

impl Completer for CompletionNames {
    type Candidate = String;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.offer(text, cursor))
    }
}

impl Validator for CompletionNames {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = command(unfinished(context.input())).is_some();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}
