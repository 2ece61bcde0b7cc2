//! The feature level that says which records every node of the cluster can read.
//!
//! | Level | Adds |
//! |---|---|
//! | 1 | Everything else |
//! | 2 | [`Record::ChangePartitions`] |
//! | 3 | [`Record::SetQuotas`] |

use super::{Image, Profile, Record};
use rkyv::{Archive, Deserialize, Serialize};

pub const METADATA_VERSION: &str = "penstock.metadata.version";
/// The lowest and highest level of this release.
pub const LEVELS: (i16, i16) = (1, 3);
pub(super) const COMPACT_CHANGES: i16 = 2;
pub const CLIENT_QUOTAS: i16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
#[error(
    "the cluster is at level {level} of {METADATA_VERSION}, and this node supports only levels {} to {}. \
     Run a release that supports it, with no lower feature.level.max", supported.0, supported.1
)]
pub struct UnsupportedLevel {
    pub level: i16,
    pub supported: (i16, i16),
}

impl Image {
    /// The lowest level until the cluster has chosen one.
    pub fn metadata_level(&self) -> i16 {
        self.feature_level(METADATA_VERSION).unwrap_or(LEVELS.0)
    }
}

impl Profile {
    pub fn check_level(&self, level: i16) -> Result<(), UnsupportedLevel> {
        let supported = self.feature_levels;
        if (supported.0..=supported.1).contains(&level) { Ok(()) } else { Err(UnsupportedLevel { level, supported }) }
    }
}

/// Fails if a release that knows only the `supported` levels could not read `records`, or could not go on after them.
pub fn check_readable(records: &[Record], supported: (i16, i16)) -> Result<(), UnsupportedLevel> {
    let needed = records.iter().filter_map(|record| match record {
        Record::SetFeature { name, level } if name == METADATA_VERSION => Some(*level),
        Record::ChangePartitions(_) => Some(COMPACT_CHANGES),
        Record::SetQuotas { .. } => Some(CLIENT_QUOTAS),
        _ => None,
    });
    match needed.max() {
        Some(level) if level > supported.1 => Err(UnsupportedLevel { level, supported }),
        _ => Ok(()),
    }
}
