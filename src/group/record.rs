//! The records of `__consumer_offsets`, in Kafka's formats. All versions are read; offsets are written as version 4
//! and groups as version 3, as Kafka does.
//!
//! One departure: for an offset with its own expiry Kafka falls back to version 1, which loses the topic id. We stay
//! at version 4 and put the expiry in a tagged field, which Kafka's readers skip.

use super::{
    Committed, Generation, MemberSummary, Name,
    codec::{Reader, Writer},
    offsets::Offsets,
};
use crate::types::{LeaderEpoch, Offset, TopicId};
use bytes::{BufMut, Bytes};
use std::time::Duration;

const LEGACY_OFFSET_KEY: i16 = 0;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const FLEXIBLE_VERSION: i16 = 4;
const TOPIC_ID_TAG: usize = 0;
/// Far from the tags that Kafka will assign.
const EXPIRY_TAG: usize = 10_000;

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset { group: Name, topic: Name, partition: i32, value: Option<Committed> },
    Group { group: Name, value: Option<StoredGroup> },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is of kind {0}, which this release does not know")]
    UnknownKind(i16),
    #[error("the record's value has version {0}, which this release does not know")]
    UnknownVersion(i16),
    #[error("the record is malformed")]
    Malformed,
}

/// A classic group at the end of a rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredGroup {
    pub(super) protocol_type: Name,
    pub(super) generation: Generation,
    pub(super) protocol: Option<Name>,
    pub(super) leader: Option<Name>,
    pub(super) changed_at_ms: i64,
    pub(super) members: Vec<StoredMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StoredMember {
    pub summary: MemberSummary,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
}

impl Record {
    pub fn group(&self) -> &Name {
        let (Self::Offset { group, .. } | Self::Group { group, .. }) = self;
        group
    }

    /// No less than the key and value take in a batch.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Offset { group, topic, value, .. } => {
                Offsets::cost(group, topic, value.as_ref().map_or("", |committed| &committed.metadata))
            }
            Self::Group { group, value } => group.len() + value.as_ref().map_or(size_of::<Self>(), StoredGroup::bytes),
        }
    }

    pub fn key(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Offset { group, topic, partition, .. } => {
                out.put_i16(OFFSET_KEY);
                out.put_str(group);
                out.put_str(topic);
                out.put_i32(*partition);
            }
            Self::Group { group, .. } => {
                out.put_i16(GROUP_KEY);
                out.put_str(group);
            }
        }
        out
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Offset { value, .. } => value.as_ref().map(encode_offset),
            Self::Group { value, .. } => value.as_ref().map(StoredGroup::encode),
        }
    }

    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, RecordError> {
        let mut key = Reader::new(key);
        match key.i16()? {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Ok(Self::Offset {
                group: key.name()?,
                topic: key.name()?,
                partition: key.i32()?,
                value: value.map(decode_offset).transpose()?,
            }),
            GROUP_KEY => Ok(Self::Group { group: key.name()?, value: value.map(StoredGroup::decode).transpose()? }),
            kind => Err(RecordError::UnknownKind(kind)),
        }
    }
}

fn open_value(bytes: &[u8]) -> Result<(i16, Reader<'_>), RecordError> {
    let mut reader = Reader::new(bytes);
    let version = reader.i16()?;
    if !(0..=FLEXIBLE_VERSION).contains(&version) {
        return Err(RecordError::UnknownVersion(version));
    }
    reader.flexible = version == FLEXIBLE_VERSION;
    Ok((version, reader))
}

fn encode_offset(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 + committed.metadata.len());
    out.put_i16(FLEXIBLE_VERSION);
    out.put_i64(committed.offset.0);
    out.put_i32(LeaderEpoch::to_wire(committed.leader_epoch));
    out.put_compact_str(&committed.metadata);
    out.put_i64(committed.committed_at_ms);
    out.put_varint(usize::from(committed.topic_id.is_some()) + usize::from(committed.expires_at_ms.is_some()));
    if let Some(id) = committed.topic_id {
        out.put_tagged(TOPIC_ID_TAG, &id.0.to_be_bytes());
    }
    if let Some(time) = committed.expires_at_ms {
        out.put_tagged(EXPIRY_TAG, &time.to_be_bytes());
    }
    out
}

fn decode_offset(bytes: &[u8]) -> Result<Committed, RecordError> {
    let (version, mut reader) = open_value(bytes)?;
    let mut committed = Committed {
        offset: Offset(reader.i64()?),
        leader_epoch: if version >= 3 { LeaderEpoch::from_wire(reader.i32()?) } else { None },
        metadata: reader.name()?,
        committed_at_ms: reader.i64()?,
        expires_at_ms: if version == 1 { Some(reader.i64()?).filter(|&time| time >= 0) } else { None },
        topic_id: None,
    };
    reader.tagged_fields(|tag, mut field| {
        match tag {
            TOPIC_ID_TAG => {
                committed.topic_id = Some(u128::from_be_bytes(field.fixed()?)).filter(|&id| id != 0).map(TopicId);
            }
            EXPIRY_TAG => committed.expires_at_ms = Some(field.i64()?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(committed)
}

impl StoredGroup {
    /// No less than the encoded value, and than the memory that this keeps alive.
    pub(super) fn bytes(&self) -> usize {
        let names = [Some(&self.protocol_type), self.protocol.as_ref(), self.leader.as_ref()];
        let member = |StoredMember { summary, .. }: &StoredMember| {
            let names = summary.id.len() + summary.client_id.len() + summary.client_host.len();
            let instance = summary.instance_id.as_ref().map_or(0, |id| id.len());
            size_of::<StoredMember>() + names + instance + summary.metadata.len() + summary.assignment.len()
        };
        size_of::<Self>()
            + names.into_iter().flatten().map(|name| name.len()).sum::<usize>()
            + self.members.iter().map(member).sum::<usize>()
    }

    fn encode(&self) -> Vec<u8> {
        let millis = |time: Duration| i32::try_from(time.as_millis()).unwrap_or(i32::MAX);
        let mut out = Vec::with_capacity(self.bytes());
        out.put_i16(3);
        out.put_str(&self.protocol_type);
        out.put_i32(self.generation.0);
        out.put_nullable_str(self.protocol.as_deref());
        out.put_nullable_str(self.leader.as_deref());
        out.put_i64(self.changed_at_ms);
        out.put_length(self.members.len());
        for StoredMember { summary, rebalance_timeout, session_timeout } in &self.members {
            out.put_str(&summary.id);
            out.put_nullable_str(summary.instance_id.as_deref());
            out.put_str(&summary.client_id);
            out.put_str(&summary.client_host);
            out.put_i32(millis(*rebalance_timeout));
            out.put_i32(millis(*session_timeout));
            out.put_sized(&summary.metadata);
            out.put_sized(&summary.assignment);
        }
        out
    }

    fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let (version, mut reader) = open_value(bytes)?;
        let group = Self {
            protocol_type: reader.name()?,
            generation: Generation(reader.i32()?),
            protocol: reader.nullable_name()?,
            leader: reader.nullable_name()?,
            changed_at_ms: if version >= 2 { reader.i64()? } else { -1 },
            members: (0..reader.length()?).map(|_| decode_member(version, &mut reader)).collect::<Result<_, _>>()?,
        };
        let led = group.members.iter().any(|member| Some(&member.summary.id) == group.leader.as_ref());
        if group.members.is_empty() || (led && group.protocol.is_some()) {
            Ok(group)
        } else {
            Err(RecordError::Malformed)
        }
    }
}

fn decode_member(version: i16, reader: &mut Reader) -> Result<StoredMember, RecordError> {
    let duration = |millis: i32| u64::try_from(millis).ok().map(Duration::from_millis);
    let id = reader.name()?;
    let instance_id = if version >= 3 { reader.nullable_name()? } else { None };
    let (client_id, client_host) = (reader.name()?, reader.name()?);
    let rebalance_timeout = if version >= 1 { duration(reader.i32()?) } else { None };
    let session_timeout = duration(reader.i32()?).ok_or(RecordError::Malformed)?;
    let (metadata, assignment) = (Bytes::copy_from_slice(reader.bytes()?), Bytes::copy_from_slice(reader.bytes()?));
    reader.tagged_fields(|_, _| Ok(()))?;
    Ok(StoredMember {
        summary: MemberSummary { id, instance_id, client_id, client_host, metadata, assignment },
        rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
        session_timeout,
    })
}
