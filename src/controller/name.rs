//! Kafka's rule for topic names.

use rkyv::{Archive, Deserialize, Serialize};

const LENGTH_MAX: usize = 249;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum NameError {
    #[error("A topic name cannot be empty, '.' or '..'.")]
    Reserved,
    #[error("A topic name has at most {LENGTH_MAX} characters.")]
    TooLong,
    #[error("A topic name cannot contain {0:?}; use ASCII letters, digits, '.', '_' and '-'.")]
    Character(char),
}

pub fn check_topic_name(name: &str) -> Result<(), NameError> {
    if matches!(name, "" | "." | "..") {
        return Err(NameError::Reserved);
    }
    if let Some(character) = name.chars().find(|&c| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-')) {
        return Err(NameError::Character(character));
    }
    if name.len() > LENGTH_MAX {
        return Err(NameError::TooLong);
    }
    Ok(())
}
