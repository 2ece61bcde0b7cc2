//! Finds a record by its time inside one stored batch.

use super::{
    BatchError, HEADER_BYTES, Header,
    scan::scan,
    verify,
    walk::{Outline, Visitor},
};
use crate::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// The first record whose timestamp is at least this.
    AtOrAfter(i64),
    /// The first of the records with the greatest timestamp.
    Greatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
}

/// Searches exactly one stored batch. Records below `from` are passed over, since a log may start inside a batch.
pub async fn find_time(batch: &[u8], seek: Seek, from: Offset) -> Result<Option<Found>, BatchError> {
    let header = verify(batch)?;
    if matches!(seek, Seek::AtOrAfter(time) if header.max_timestamp < time) {
        return Ok(None);
    }
    Ok(scan(header.codec, &batch[HEADER_BYTES..], Search { header: &header, seek, from, found: None }).await?.found)
}

#[derive(Clone, Copy)]
struct Search<'a> {
    header: &'a Header,
    seek: Seek,
    from: Offset,
    found: Option<Found>,
}

impl Visitor for Search<'_> {
    fn visit(&mut self, record: Outline) -> Result<(), BatchError> {
        let offset = self.header.offset_at(record.offset_delta);
        let timestamp = self.header.timestamp_at(record.timestamp_delta);
        let better = match self.seek {
            Seek::AtOrAfter(time) => self.found.is_none() && timestamp >= time,
            Seek::Greatest => self.found.is_none_or(|found| timestamp > found.timestamp),
        };
        if better && offset >= self.from {
            self.found = Some(Found { offset, timestamp });
        }
        Ok(())
    }

    fn is_satisfied(&self) -> bool {
        self.found.is_some_and(|found| self.seek != Seek::Greatest || found.timestamp >= self.header.max_timestamp)
    }
}
