//! Changing client quotas. Each entity is changed whole or not at all.

use super::{Controller, Outcomes, Refusal};
use crate::metadata::{CLIENT_QUOTAS, Image, QuotaEntity, QuotaKey, QuotaValue, QuotaValues, Record};
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;

/// Every node keeps all of them in memory.
pub(super) const QUOTA_ENTITIES_MAX: usize = 20_000;

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    /// No value removes the quota.
    pub edit: Vec<(QuotaKey, Option<QuotaValue>)>,
}

impl Controller {
    pub(super) fn alter_quotas(&mut self, changes: Vec<QuotaChange>) -> Outcomes {
        changes.into_iter().map(|change| self.alter_quota(change)).collect()
    }

    fn alter_quota(&mut self, QuotaChange { entity, edit }: QuotaChange) -> Result<(), Refusal> {
        check_quota_level(&self.image)?;
        let current = self.image.quotas().get(&entity).cloned().unwrap_or_default();
        let edited: BTreeMap<_, _> = current.iter().map(|&(key, value)| (key, Some(value))).chain(edit).collect();
        let values: QuotaValues = edited.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        if values == current {
            return Ok(());
        }
        if current.is_empty() && self.image.quotas().len() >= QUOTA_ENTITIES_MAX {
            return Err(Refusal::TooManyQuotas);
        }
        self.record(Record::SetQuotas { entity: Box::new(entity), values });
        Ok(())
    }
}

/// A broker checks this too, since a controller of an older release could not read its command.
pub fn check_quota_level(image: &Image) -> Result<(), Refusal> {
    if image.metadata_level() < CLIENT_QUOTAS { Err(Refusal::QuotasNeedUpgrade) } else { Ok(()) }
}
