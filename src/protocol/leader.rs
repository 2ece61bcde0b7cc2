//! What a Produce or Fetch response says of a partition's new leader (KIP-951), in tagged fields.

use super::Writer;
use crate::types::{BrokerId, LeaderEpoch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CurrentLeader {
    pub id: BrokerId,
    pub epoch: LeaderEpoch,
}

impl CurrentLeader {
    #[cold]
    pub(super) fn write(self, writer: &mut Writer<'_>, tag: u32) {
        writer.tagged(tag, |field| {
            field.i32(self.id.0);
            field.i32(self.epoch.0);
            field.no_tags();
        });
    }
}

/// Where a client finds a leader that the response names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeEndpoint<'a> {
    pub id: BrokerId,
    pub host: &'a str,
    pub port: u16,
    pub rack: Option<&'a str>,
}

/// Writes the tagged fields that end a response.
#[inline]
pub(super) fn write_endpoints(writer: &mut Writer<'_>, endpoints: &[NodeEndpoint<'_>]) {
    const TAG: u32 = 0;
    writer.tag_count(usize::from(!endpoints.is_empty()));
    if endpoints.is_empty() {
        return;
    }
    writer.tagged(TAG, |field| {
        field.length(Some(endpoints.len()));
        for endpoint in endpoints {
            field.i32(endpoint.id.0);
            field.nullable_string(Some(endpoint.host));
            field.i32(endpoint.port.into());
            field.nullable_string(endpoint.rack);
            field.no_tags();
        }
    });
}
