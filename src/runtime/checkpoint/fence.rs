//! Keeps two jobs from using one checkpoint folder in a bucket, where no lock is released when its holder
//! dies.
//!
//! The later job wins. One object names the folder's owner and its latest checkpoint, and is only ever
//! replaced on condition that it has not changed. A checkpoint counts once it is named there, so a job that
//! has been displaced completes no further checkpoint, and commits nothing more.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use crate::storage::{Bucket, none_if_missing};

/// How often a conditional write is tried. Only another job that starts at the same moment can make one fail.
const ATTEMPTS: usize = 10;

/// One job's ownership of a folder in a bucket.
pub(super) struct Fence {
    bucket: Arc<Bucket>,
    path: PathBuf,
    pub owner: String,
}

/// The owner and the checkpoint that the object names.
fn fields(bytes: &[u8]) -> io::Result<(&str, &str)> {
    let fields = str::from_utf8(bytes).ok().and_then(|text| text.split_once(' '));
    fields.ok_or_else(|| io::Error::other("its 'lock' is damaged"))
}

impl Fence {
    /// Takes the folder over, and returns the name of its latest checkpoint.
    pub fn take(bucket: Arc<Bucket>, path: PathBuf) -> io::Result<(Self, Option<String>)> {
        let fence = Self { bucket, path, owner: Uuid::new_v4().simple().to_string() };
        let latest = fence.update(|_, latest| Ok(latest.to_owned()))?;
        Ok((fence, Some(latest).filter(|name| !name.is_empty())))
    }

    /// The name of the folder's latest checkpoint. The folder keeps its owner.
    pub fn peek(bucket: &Bucket, path: &Path) -> io::Result<Option<String>> {
        let Some((bytes, _)) = none_if_missing(bucket.get(path))? else { return Ok(None) };
        Ok(Some(fields(&bytes)?.1.to_owned()).filter(|name| !name.is_empty()))
    }

    /// Names `checkpoint` as the latest. Fails if another job has taken the folder over.
    pub fn advance(&self, checkpoint: &str) -> io::Result<()> {
        let displaced = || io::Error::other("another job has taken over its folder");
        self.update(|owner, _| (owner == self.owner).then(|| checkpoint.to_owned()).ok_or_else(displaced))
            .map(drop)
    }

    /// Replaces the object. `next` gets the owner and the checkpoint that it names now, and returns the
    /// checkpoint to name.
    fn update(&self, next: impl Fn(&str, &str) -> io::Result<String>) -> io::Result<String> {
        for _ in 0..ATTEMPTS {
            let (bytes, tag) = none_if_missing(self.bucket.get(&self.path))?.unwrap_or((" ".into(), None));
            let (owner, latest) = fields(&bytes)?;
            let latest = next(owner, latest)?;
            if self.bucket.put_if_match(&self.path, tag, format!("{} {latest}", self.owner))? {
                return Ok(latest);
            }
        }
        Err(io::Error::other("the server refuses each conditional write of its 'lock'"))
    }
}
