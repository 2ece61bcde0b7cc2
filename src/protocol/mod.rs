//! The broker's side of Kafka's wire protocol. Does no I/O. A frame here is a request without its size prefix.
//! - Produce and Fetch are coded by hand: requests are views into the frame, and nothing allocates or copies records.
//! - A request's whole structure is checked before any of it is handed out, so a malformed one has no partial effect.
//! - Every other API goes through `kafka-protocol`.

mod array;
mod cold;
pub mod fetch;
mod header;
mod leader;
pub mod produce;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use array::{Array, Element, TOPIC_IDS_SINCE, Topic, TopicRef};
pub use cold::{decode_request, encode_response};
pub use header::RequestHeader;
pub use leader::{CurrentLeader, NodeEndpoint};
pub use reader::Reader;
pub use writer::{Writer, set_size};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("the request is malformed")]
    Malformed,
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("version {0} of this API is not supported")]
    UnsupportedVersion(i16),
    #[error("the request is malformed: {0}")]
    Undecodable(Box<str>),
    #[error("the response cannot be encoded: {0}")]
    Unencodable(Box<str>),
}
