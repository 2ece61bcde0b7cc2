//! The properties parser, which the broker keeps private.
#![allow(dead_code)]

#[path = "../../src/config/error.rs"]
mod error;
#[path = "../../src/config/properties.rs"]
mod properties;

use error::{LoadError, Origin};

/// Keys and values in the file's order, or the message for the operator.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let entries = properties::parse("server.properties".as_ref(), bytes).map_err(|error| error.to_string())?;
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}
