//! `cordoned.log.dirs` (KIP-1066): the directories of one broker that take no new replicas.

use super::{LoadError, key::items, values::Values};
use std::path::{Path, PathBuf};

pub const CORDONED_LOG_DIRS: &str = "cordoned.log.dirs";
const ALL: &str = "*";

/// Absolute paths, or `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Cordon(Vec<String>);

impl Cordon {
    pub fn parse(list: &str) -> Self {
        Self(items(list).map(String::from).collect())
    }

    /// The file may spell a directory as `log.dirs` does, relative to the working directory.
    pub(super) fn in_file(values: &Values, working_dir: &Path, directories: &[PathBuf]) -> Result<Self, LoadError> {
        let absolute = |item| if item == ALL { ALL.into() } else { working_dir.join(item).display().to_string() };
        let cordon = Self(values.list(CORDONED_LOG_DIRS).into_iter().map(absolute).collect());
        cordon.check(directories).map_err(|reason| values.invalid(CORDONED_LOG_DIRS, reason))?;
        Ok(cordon)
    }

    pub fn covers(&self, directory: &str) -> bool {
        self.0.iter().any(|item| item == ALL || Path::new(item) == Path::new(directory))
    }

    /// Says what is wrong with it for a broker that has these directories.
    pub fn check(&self, directories: &[impl AsRef<Path>]) -> Result<(), String> {
        if self.0.iter().any(|item| item == ALL) {
            return if self.0.len() == 1 { Ok(()) } else { Err(format!("{ALL} must stand alone")) };
        }
        if self.0.iter().all(|item| directories.iter().any(|directory| directory.as_ref() == Path::new(item))) {
            return Ok(());
        }
        let paths: Vec<_> = directories.iter().map(|directory| directory.as_ref().display().to_string()).collect();
        Err(format!("expected {ALL} or some of the broker's log.dirs, which are {}", paths.join(",")))
    }
}
