//! The header in front of every request.

use super::{ProtocolError, Reader};
use kafka_protocol::messages::ApiKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    pub api_key: ApiKey,
    /// Not checked against what the broker serves.
    pub version: i16,
    pub correlation_id: i32,
    /// Not always UTF-8.
    pub client_id: Option<&'a [u8]>,
}

impl<'a> RequestHeader<'a> {
    /// Splits a frame into its header and its body.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Result<(Self, &'a [u8]), ProtocolError> {
        let mut reader = Reader::new(frame, false);
        let key = reader.i16().ok_or(ProtocolError::Malformed)?;
        let api_key = ApiKey::try_from(key).map_err(|_| ProtocolError::UnknownApi(key))?;
        Self::read(api_key, reader).ok_or(ProtocolError::Malformed)
    }

    #[inline]
    fn read(api_key: ApiKey, mut reader: Reader<'a>) -> Option<(Self, &'a [u8])> {
        let (version, correlation_id) = (reader.i16()?, reader.i32()?);
        let header_version = api_key.request_header_version(version);
        // The client id keeps its two-byte length in flexible headers, so that any broker can read ApiVersions.
        let client_id = if header_version >= 1 { reader.nullable_raw_string()? } else { None };
        let mut reader = Reader::new(reader.rest(), header_version >= 2);
        reader.skip_tags()?;
        Some((Self { api_key, version, correlation_id, client_id }, reader.rest()))
    }
}
