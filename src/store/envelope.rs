//! The wrapping of every small file: a header with its kind and format version, then checksummed rkyv records.

use crate::batch::crc32c;
use rkyv::{
    Archive, Deserialize, Serialize,
    api::high::{HighDeserializer, HighSerializer, HighValidator},
    bytecheck::CheckBytes,
    rancor,
    ser::allocator::ArenaHandle,
};

const HEADER_BYTES: usize = 12;
/// A record's length and checksum.
const PREFIX_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("it is not the kind of file that belongs here")]
    WrongKind,
    #[error("it has format version {found}, and this release reads {known}; start the release that wrote it")]
    UnknownVersion { found: u32, known: u32 },
    #[error("it ends in the middle of a record")]
    Truncated,
    #[error("a record fails its checksum")]
    Damaged,
}

/// What a file holds.
pub struct Format {
    pub kind: [u8; 8],
    pub version: u32,
}

impl Format {
    /// The start of a new file.
    pub fn header(&self) -> Vec<u8> {
        [&self.kind[..], &self.version.to_le_bytes()].concat()
    }

    /// The records of a file.
    pub fn open<'a>(&self, file: &'a [u8]) -> Result<&'a [u8], EnvelopeError> {
        let (header, records) = file.split_at_checked(HEADER_BYTES).ok_or(EnvelopeError::Truncated)?;
        let found = u32::from_le_bytes(header[8..].try_into().expect("four bytes"));
        match (header[..8] == self.kind, found == self.version) {
            (false, _) => Err(EnvelopeError::WrongKind),
            (true, false) => Err(EnvelopeError::UnknownVersion { found, known: self.version }),
            (true, true) => Ok(records),
        }
    }
}

/// Appends one record.
pub fn encode<T>(value: &T, out: &mut Vec<u8>)
where
    T: for<'a> Serialize<HighSerializer<Vec<u8>, ArenaHandle<'a>, rancor::Error>>,
{
    let start = out.len();
    out.extend([0; PREFIX_BYTES]);
    *out = rkyv::api::high::to_bytes_in(value, std::mem::take(out)).expect("a record fits in memory");
    let length = u32::try_from(out.len() - start - PREFIX_BYTES).expect("a record is under 4 GiB");
    out[start + 4..start + PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
    // The checksum covers the length, so that a run of zeros is no record.
    let checksum = crc32c(&out[start + 4..]);
    out[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
}

/// Takes one record off the front of `records`.
pub fn decode<T>(records: &mut &[u8]) -> Result<T, EnvelopeError>
where
    T: Archive,
    T::Archived: for<'a> CheckBytes<HighValidator<'a, rancor::Error>> + Deserialize<T, HighDeserializer<rancor::Error>>,
{
    let prefix = records.first_chunk::<PREFIX_BYTES>().ok_or(EnvelopeError::Truncated)?;
    let [checksum, length] = [0, 4].map(|at| u32::from_le_bytes(prefix[at..at + 4].try_into().expect("four bytes")));
    let (record, rest) = records.split_at_checked(PREFIX_BYTES + length as usize).ok_or(EnvelopeError::Truncated)?;
    if crc32c(&record[4..]) != checksum {
        return Err(EnvelopeError::Damaged);
    }
    let value = rkyv::from_bytes(&record[PREFIX_BYTES..]).map_err(|_: rancor::Error| EnvelopeError::Damaged)?;
    *records = rest;
    Ok(value)
}
