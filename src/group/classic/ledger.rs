//! The last record written for a classic group, which a rebalance under way is not in.

use crate::group::{GroupError, Limits, Name, Record, Turn, record::StoredGroup};

#[derive(Default)]
pub(super) struct Ledger {
    last: Option<StoredGroup>,
    bytes: usize,
}

impl Ledger {
    pub fn last(&self) -> Option<&StoredGroup> {
        self.last.as_ref()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Checks that the record can be written and kept, along with `more_bytes` of other state.
    pub fn admit(
        &self,
        group: &str,
        stored: &StoredGroup,
        more_bytes: usize,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Result<(), GroupError> {
        let bytes = stored.bytes();
        if group.len() + bytes > limits.record_bytes_max {
            tracing::warn!(group, bytes, limit = limits.record_bytes_max, "{}", GroupError::RecordTooLarge);
            return Err(GroupError::RecordTooLarge);
        }
        turn.grow(self.bytes, bytes + more_bytes)
    }

    pub fn write(&mut self, group: &Name, stored: StoredGroup, turn: &mut Turn) {
        turn.effects.records.push(Record::Group { group: group.clone(), value: Some(stored.clone()) });
        self.keep(stored);
    }

    pub fn keep(&mut self, stored: StoredGroup) {
        self.bytes = stored.bytes();
        self.last = Some(stored);
    }
}
