//! Shows the keys of a stored batch, in parts, so that a record of any size needs no buffer.

use super::{BatchError, HEADER_BYTES, Header, error::MALFORMED_RECORD, scan::stream, walk::Partial};
use crate::types::Offset;
use std::ops::ControlFlow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed {
    pub offset: Offset,
    pub timestamp: i64,
    pub has_key: bool,
    pub has_value: bool,
}

pub trait KeyReader {
    /// More of the key of the record that comes next.
    fn key_part(&mut self, part: &[u8]);

    fn record(&mut self, record: Keyed) -> ControlFlow<()>;
}

/// `batch` has been verified, and `header` is its own.
pub async fn read_keys(header: &Header, batch: &[u8], reader: &mut impl KeyReader) -> Result<(), BatchError> {
    let (mut partial, mut count, mut next_delta) = (None::<Partial>, 0, 0);
    let read = |mut piece: &[u8]| {
        while !piece.is_empty() {
            let Some(record) = partial.get_or_insert_default().feed(&mut piece, |part| reader.key_part(part))? else {
                break;
            };
            if !(next_delta..header.offset_count).contains(&record.offset_delta) {
                return Err(MALFORMED_RECORD);
            }
            (partial, count, next_delta) = (None, count + 1, record.offset_delta + 1);
            let flow = reader.record(Keyed {
                offset: header.offset_at(record.offset_delta),
                timestamp: header.timestamp_at(record.timestamp_delta),
                has_key: record.has_key,
                has_value: record.has_value,
            });
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    };
    let is_stopped = stream(header.codec, &batch[HEADER_BYTES..], read).await?.is_break();
    if is_stopped || (partial.is_none() && count == header.record_count) { Ok(()) } else { Err(MALFORMED_RECORD) }
}
