//! What another process needs to plan a job. Plans hold compiled code, so they cannot be sent.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{TableConfig, Variables};
use crate::error::{Error, Result};
use crate::plan::{self, ResultDelivery};
use crate::runtime::PlannedJob;
use crate::secret;
use crate::sql::Session;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobSpec {
    /// All scripts of the session so far, and which of the last one's jobs this is.
    pub scripts: Vec<Arc<str>>,
    pub job: usize,
    /// What their relative paths are relative to.
    pub folder: PathBuf,
    /// The settings as they stand at the job's statement.
    pub settings: Vec<(String, String)>,
    /// How those values were written that hold a variable, so that messages can show that instead.
    pub unfilled: BTreeMap<String, String>,
    /// The environment variables that the scripts name, as the coordinator has read them.
    pub variables: BTreeMap<String, String>,
    pub delivery: ResultDelivery,
}

impl JobSpec {
    pub(super) fn config(&self) -> Result<TableConfig> {
        self.unfilled.iter().for_each(|(value, written)| secret::remember(value, written));
        let mut config = TableConfig::default();
        self.settings.iter().try_for_each(|(key, value)| config.set_literal(key, value).map(drop))?;
        Ok(config)
    }

    pub(super) fn plan(&self) -> Result<PlannedJob> {
        let (config, mut jobs) = (self.config()?, Vec::new());
        let mut session = Session::new(config.clone());
        (session.folder, session.pinned) = (self.folder.clone(), self.settings.clone());
        *session.variables() = Variables::given(self.variables.clone());
        for script in &self.scripts {
            jobs = session.script(script)?;
        }
        let job = jobs.get(self.job).ok_or_else(|| Error::invalid("the script has no such job"))?;
        Ok(PlannedJob::new(plan::plan(&job.queries, &config, &self.delivery)?, config))
    }
}
