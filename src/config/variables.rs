//! Replaces `${NAME}` in the value of an option or a setting with that environment variable. `$${` stands for
//! a literal `${`. Each value that is filled in is registered with the `secret` module, which keeps it out of
//! messages.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::Regex;

use super::Options;
use crate::error::{Error, Result};
use crate::secret;

/// Matches `$${` and `${NAME}`. Anything else in braces, such as Kafka's `${file:/path:key}`, is left as it
/// is.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)\}").expect("the pattern is valid"));

/// The variables that a session has read. Each is read only once, so that every process which plans the
/// session's jobs sees the same value.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    read: Arc<Mutex<BTreeMap<String, String>>>,
    /// Whether the values came from another process. A script then cannot read this process's environment.
    given: bool,
}

impl Variables {
    /// Uses the `values` that another process has read, and no others.
    pub fn given(values: BTreeMap<String, String>) -> Self {
        Self { read: Arc::new(Mutex::new(values)), given: true }
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        self.read.lock().clone()
    }

    /// Fills in the variables in the values of all `options`.
    pub fn fill_all(&self, mut options: Options) -> Result<Options> {
        for (key, setting) in options.iter_mut() {
            let filled = self.fill(key, &setting.text);
            setting.text =
                filled.map_err(|error| error.context(format!("option '{key}'")).at(setting.span))?;
        }
        Ok(options)
    }

    /// Fills in the variables in `text`, which is the value of `key`.
    pub fn fill(&self, key: &str, text: &str) -> Result<String> {
        let (mut filled, mut done, mut reads) = (String::new(), 0, false);
        for found in REFERENCE.captures_iter(text) {
            let whole = found.get_match();
            let value = found.get(1).map(|name| self.value(name.as_str())).transpose()?;
            value.iter().for_each(|value| secret::remember(value, whole.as_str()));
            filled.extend([&text[done..whole.start()], value.as_deref().unwrap_or("${")]);
            (done, reads) = (whole.end(), reads || value.is_some());
        }
        filled += &text[done..];
        if reads {
            secret::remember(&filled, &secret::shown(key, text));
        }
        Ok(filled)
    }

    fn value(&self, name: &str) -> Result<String> {
        let mut read = self.read.lock();
        if let Some(value) = read.get(name) {
            return Ok(value.clone());
        }
        let fault = |fault| Error::invalid(format!("the environment variable {name} is {fault}"));
        match if self.given { Err(VarError::NotPresent) } else { env::var(name) } {
            Ok(value) => Ok(read.entry(name.to_owned()).or_insert(value).clone()),
            Err(VarError::NotPresent) => Err(fault("not set").hint("export it, or write $${ for a plain ${")),
            Err(VarError::NotUnicode(_)) => Err(fault("not UTF-8")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_in_braces_is_filled_in_and_only_from_what_was_given() {
        let variables = Variables::given([("A_1".to_owned(), "<${A_1}>".to_owned())].into());
        let fill = |text: &str| variables.fill("key", text);
        assert_eq!(fill("${A_1}/$${A_1}/${A_1}").unwrap(), "<${A_1}>/${A_1}/<${A_1}>");
        for plain in ["$dt $hour:00", "#{Name.first}", "${file:/etc/kafka:key}", "x${2}", "$$", "${A_1"] {
            assert_eq!(fill(plain).unwrap(), plain);
        }
        assert!(fill("${PATH}").unwrap_err().to_string().contains("PATH is not set"));
    }
}
