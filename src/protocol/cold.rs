//! Requests and responses of the APIs that are off the data path, coded by `kafka-protocol`.

use super::{ProtocolError, Writer, writer::set_size};
use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

/// Decodes what follows the request header. Bytes after the last field are ignored, as Kafka does.
pub fn decode_request<R: Decodable>(mut body: Bytes, version: i16) -> Result<R, ProtocolError> {
    R::decode(&mut body, version).map_err(|error| ProtocolError::Undecodable(error.to_string().into()))
}

/// Appends size prefix, header and body to `out`. Fails, leaving `out` as it was, if the response sets a field that
/// `version` cannot carry or is too large for a frame.
pub fn encode_response<R: Encodable + HeaderVersion>(
    out: &mut Vec<u8>,
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<(), ProtocolError> {
    let start = out.len();
    Writer::new(out, R::header_version(version) >= 1).response_header(correlation_id);
    let reason = match response.encode(out, version) {
        Ok(()) if out.len() - start <= i32::MAX as usize => {
            let total = out.len() - start;
            set_size(out, start, total);
            return Ok(());
        }
        Ok(()) => "it is larger than 2 GiB".into(),
        Err(error) => error.to_string().into(),
    };
    out.truncate(start);
    Err(ProtocolError::Unencodable(reason))
}
