//! The first bytes on a link, the same in both directions and in every release.
//!
//! | Bytes | Field, little-endian |
//! |---|---|
//! | 8 | `PSTKLINK` |
//! | 2 + 2 | The lowest and the highest link version that the sender speaks |
//! | 4 | Kind |
//! | 4 | Node id |
//! | 16 | Cluster id, or zeros |

use super::LinkError;
use crate::types::{BrokerId, ClusterId};
use bytes::{Buf, BufMut};
use std::ops::RangeInclusive;

/// A release that changes a message raises the end, and keeps speaking what the release before it spoke.
pub(super) const VERSIONS: RangeInclusive<u16> = 1..=1;
pub(super) const MAGIC: &[u8; 8] = b"PSTKLINK";
pub(super) const HELLO_BYTES: usize = 36;

/// Which messages a link carries. The caller chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Raft = 1,
    Session = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub kind: Kind,
    /// `None` from a node that has joined no cluster yet.
    pub cluster: Option<ClusterId>,
    pub node: BrokerId,
}

impl Hello {
    pub(super) fn encode(self, versions: &RangeInclusive<u16>) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u16_le(*versions.start());
        bytes.put_u16_le(*versions.end());
        bytes.put_u32_le(self.kind as u32);
        bytes.put_i32_le(self.node.0);
        bytes.put_u128_le(self.cluster.map_or(0, |id| id.0));
        bytes
    }

    pub(super) fn decode(bytes: &[u8; HELLO_BYTES]) -> Result<(Self, RangeInclusive<u16>), LinkError> {
        let mut rest = bytes.strip_prefix(MAGIC).ok_or(LinkError::NotALink)?;
        let versions = rest.get_u16_le()..=rest.get_u16_le();
        let kind = rest.get_u32_le();
        let kind = [Kind::Raft, Kind::Session].into_iter().find(|&known| known as u32 == kind);
        let node = BrokerId(rest.get_i32_le());
        let cluster = Some(ClusterId(rest.get_u128_le())).filter(|id| id.0 != 0);
        Ok((Self { kind: kind.ok_or(LinkError::NotALink)?, cluster, node }, versions))
    }

    /// The version to speak. Both ends come to the same answer, so a refusal needs no message.
    pub(super) fn agree(self, other: Self, theirs: RangeInclusive<u16>) -> Result<u16, LinkError> {
        if let (Some(ours), Some(theirs)) = (self.cluster, other.cluster)
            && ours != theirs
        {
            return Err(LinkError::OtherCluster { node: other.node, ours, theirs });
        }
        common_version(&VERSIONS, &theirs).ok_or(LinkError::Version { node: other.node, theirs })
    }
}

/// The highest version that both ends speak.
pub(super) fn common_version(ours: &RangeInclusive<u16>, theirs: &RangeInclusive<u16>) -> Option<u16> {
    Some(*ours.end().min(theirs.end())).filter(|version| ours.contains(version) && theirs.contains(version))
}
