//! Which entities a DescribeClientQuotas request asks for.

use super::QuotaError;
use super::names::{check_types, entity_parts};
use crate::metadata::QuotaEntity;

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub struct Filter<'a> {
    wanted: Vec<(&'a str, Wanted<'a>)>,
    /// Whether an entity may have no other types than those.
    is_strict: bool,
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    /// No name is the default.
    Exactly(Option<&'a str>),
    Any,
}

impl<'a> Filter<'a> {
    /// Each component is an entity type, a match type and a name.
    pub fn parse(components: &[(&'a str, i8, Option<&'a str>)], is_strict: bool) -> Result<Self, QuotaError> {
        check_types(components.iter().map(|(kind, ..)| *kind))?;
        let wanted = components.iter().map(|&(kind, how, name)| match (how, name) {
            (MATCH_NAME, Some(_)) | (MATCH_DEFAULT, None) => Ok((kind, Wanted::Exactly(name))),
            (MATCH_ANY, None) => Ok((kind, Wanted::Any)),
            _ => Err(QuotaError::Match),
        });
        Ok(Self { wanted: wanted.collect::<Result<_, _>>()?, is_strict })
    }

    pub fn matches(&self, entity: &QuotaEntity) -> bool {
        let has = |&(kind, wanted): &(&str, Wanted<'_>)| match wanted {
            Wanted::Exactly(name) => entity_parts(entity).any(|part| part == (kind, name)),
            Wanted::Any => entity_parts(entity).any(|(own, _)| own == kind),
        };
        self.wanted.iter().all(has) && (!self.is_strict || entity_parts(entity).count() == self.wanted.len())
    }
}
