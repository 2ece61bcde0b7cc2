//! What a check says of the host.

use serde::{Deserialize, Serialize};
use std::{
    fmt,
    path::{Path, PathBuf},
};

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// The directory, device or voter, for a check that has several.
    pub subject: Option<String>,
    pub status: Status,
    pub found: String,
    pub why: &'static str,
    /// `None` exactly if the status is `Ok`.
    pub remedy: Option<String>,
    /// The writes that carry out the remedy, if `tune` can.
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, or it could not be checked.
    Note,
    /// It costs speed or headroom.
    Warning,
    /// The node would not start, could lose data, or is below a stated minimum.
    Failure,
}

/// A write to a file in `/proc` or `/sys`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub file: PathBuf,
    pub from: String,
    pub to: String,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {}", self.file.display(), self.from, self.to)
    }
}

impl Finding {
    pub(super) fn about(self, subject: impl fmt::Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }
}

pub(super) struct Check {
    pub name: &'static str,
    pub why: &'static str,
}

impl Check {
    pub fn ok(&self, found: impl Into<String>) -> Finding {
        let (check, why, found) = (self.name, self.why, found.into());
        Finding { check, subject: None, status: Status::Ok, found, why, remedy: None, changes: Vec::new() }
    }

    /// The remedy is dropped if the status is `Ok`.
    pub fn finds(&self, status: Status, found: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { status, remedy: (status != Status::Ok).then(|| remedy.into()), ..self.ok(found) }
    }

    pub fn warns_if(&self, is_bad: bool, found: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.finds(if is_bad { Status::Warning } else { Status::Ok }, found, remedy)
    }

    /// A warning, unless there is nothing to change.
    pub fn tunes(&self, found: impl Into<String>, changes: impl IntoIterator<Item = Change>) -> Finding {
        const RUN: &str = "Run penstock tune --apply with the same settings";
        let changes = Vec::from_iter(changes);
        let remedy = match &changes[..] {
            [Change { file, to, .. }] => format!("{RUN}, or write \"{to}\" to {}.", file.display()),
            _ => format!("{RUN}. It makes {} changes for this.", changes.len()),
        };
        let finding = self.warns_if(!changes.is_empty(), found, remedy);
        Finding { changes, ..finding }
    }

    pub fn cannot_read(&self, file: &Path) -> Finding {
        let found = format!("not checked: cannot read {}", file.display());
        self.finds(Status::Note, found, "Run this on the host itself, since a container may hide that file.")
    }
}
