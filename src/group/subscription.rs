//! The one look inside member metadata: which topics a group of consumers reads, so that their offsets are kept.

use super::{RecordError, codec::Reader};
use std::collections::BTreeSet;

pub(super) const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

pub(super) enum Subscription<'a> {
    Topics(BTreeSet<&'a str>),
    /// Not consumers, or their metadata is malformed, as some clients' is. Any topic may be in use.
    Unknown,
}

impl<'a> Subscription<'a> {
    pub fn parse(metadata: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut topics = BTreeSet::new();
        // Every version of the consumer protocol begins alike: its number, then the topics.
        let read = metadata.map(Reader::new).try_for_each(|mut reader| {
            reader.i16()?;
            for _ in 0..reader.length()? {
                topics.insert(reader.str()?);
            }
            Ok::<_, RecordError>(())
        });
        read.map_or(Self::Unknown, |()| Self::Topics(topics))
    }

    pub fn may_include(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Unknown => true,
        }
    }
}
