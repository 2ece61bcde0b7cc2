//! What can be wrong with a setting, in words for the operator.

use std::{fmt, io, path::PathBuf};

/// A key or value that is not accepted, wherever it came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{key} is not a known setting{}", suggest(*nearest))]
    Unknown { key: String, nearest: Option<&'static str> },
    #[error("{key}={value} is not valid: {reason}")]
    Invalid { key: String, value: String, reason: String },
    #[error("{key}={value} is not supported: {reason}")]
    Unsupported { key: String, value: String, reason: String },
    #[error("{key} cannot be changed while the broker runs: set it in the properties file and restart")]
    NotDynamic { key: String },
    #[error("{key} is not a list, so nothing can be appended to it or subtracted from it")]
    NotAList { key: String },
}

impl ConfigError {
    pub(super) fn invalid(key: &str, value: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { key: excerpt(key), value: excerpt(value), reason: reason.into() }
    }

    pub(super) fn unsupported(key: &str, value: &str, reason: impl Into<String>) -> Self {
        Self::Unsupported { key: excerpt(key), value: excerpt(value), reason: reason.into() }
    }
}

/// Why the broker cannot start with the settings it was given.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{origin}: {reason}")]
    Syntax { origin: Origin, reason: String },
    #[error("{origin}: {error}")]
    Setting { origin: Origin, error: Box<ConfigError> },
}

/// Where a start-up setting was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Line(PathBuf, usize),
    Override,
    Default,
}

impl Origin {
    pub(super) fn blame(&self, error: ConfigError) -> LoadError {
        LoadError::Setting { origin: self.clone(), error: Box::new(error) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(path, line) => write!(f, "{}, line {line}", path.display()),
            Self::Override => f.write_str("--override"),
            Self::Default => f.write_str("by default"),
        }
    }
}

pub(super) fn suggest(nearest: Option<&str>) -> String {
    nearest.map(|key| format!("; did you mean {key}?")).unwrap_or_default()
}

/// Makes foreign text fit for a one-line message: short, with control and invisible characters spelled out.
pub(super) fn excerpt(text: &str) -> String {
    const CHARS_MAX: usize = 200;
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == CHARS_MAX => return shown + "...",
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}
