//! What a replica should hold, and the checks of a store against it.

use super::*;

#[derive(Clone, Default)]
pub struct Replica {
    /// With the moves that are not durable yet, as recovery would have it.
    pub start: Offset,
    pub end: Offset,
    /// It may begin with some that lie below the start.
    pub batches: Vec<Header>,
    pub committed: Range<Offset>,
    pub cuts: u32,
    /// No truncation ends below this, since a filter may have left a gap there.
    pub whole_from: Offset,
    pub state: OwnerState,
}

/// A hash of all that happened to a replica, so that an event that recovery leaves out or repeats shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnerState(pub u64);

impl OwnerState {
    pub fn decode(bytes: &[u8]) -> Self {
        Self(u64::from_le_bytes(*bytes.first_chunk().unwrap()))
    }

    pub fn appended(&mut self, header: &Header) {
        self.0 = self.0.wrapping_mul(31) ^ u64::from(header.crc);
    }

    pub fn truncated(&mut self, end: Offset) {
        self.0 = self.0.wrapping_mul(37) ^ (end.0 as u64 + 1);
    }
}

impl Replica {
    pub fn cut(&mut self, end: Offset) {
        self.batches.retain(|header| header.base_offset < end);
        (self.start, self.end) = (self.start.min(end), end);
        self.committed = self.committed.start.min(end)..self.committed.end.min(end);
        self.cuts += 1;
    }

    fn batches_from(&self, from: Offset) -> &[Header] {
        &self.batches[self.batches.partition_point(|header| header.end() <= from)..]
    }

    /// Checks that `pieces` are at least one batch, and the right ones.
    pub fn check_read(&self, from: Offset, pieces: &[Bytes], drops: &Drops) -> Offset {
        let (found, mut expected) = (headers(pieces), self.batches_from(from).iter());
        assert!(!found.is_empty(), "nothing from {from}");
        for header in &found {
            let next = expected.find(|next| *next == header || !drops.asked.contains(&next.crc));
            assert_eq!(Some(header), next, "from {from}");
        }
        found[found.len() - 1].end()
    }

    pub fn check_marks(&self, store: &Store, id: ReplicaId) {
        assert_eq!((store.log_end(id), store.committed(id)), (self.end, self.committed.clone()));
        let start = store.log_start(id);
        assert!(start == self.start || (start < self.start && store.durable() < store.end()));
    }

    pub async fn check_batches(&self, store: &Rc<Store>, id: ReplicaId, model: &RefCell<Model>, random: &mut Rng) {
        let (mut from, gone) = (self.start, model.borrow().drops.installed.clone());
        while from < self.end {
            let limit = Limit { bytes: random.usize(..30_000), at_least_one: true };
            let pieces = store.read(id, from..self.end, limit).await.unwrap();
            assert!(headers(&pieces).iter().all(|header| !gone.contains(&header.crc)), "a dropped batch is back");
            from = self.check_read(from, &pieces, &model.borrow().drops);
        }
    }

    pub async fn check_times(&self, store: &Store, id: ReplicaId, time_ms: i64) {
        let (offsets, batches) = (self.start..self.end, self.batches_from(self.start));
        let first = batches.iter().find(|header| header.max_timestamp >= time_ms);
        let found = store.find_time(id, offsets.clone(), time_ms).await.unwrap();
        assert_eq!(found, first.map(|header| header.base_offset.max(self.start)));
        let greatest = batches.iter().map(|header| header.max_timestamp).max();
        assert_eq!(store.greatest_time(id, offsets).await.unwrap(), greatest);
    }

    pub fn check_retention(&self, store: &Store, id: ReplicaId, before_ms: i64, bytes: u64, drops: &Drops) {
        let start = store.log_start(id);
        let by_size = store.retained_from(id, Retention { before_ms: None, bytes: Some(bytes) });

        let kept: usize = self.batches_from(by_size).iter().map(|header| header.size).sum();
        assert!(by_size == start || kept as u64 >= bytes);
        let by_time = store.retained_from(id, Retention { before_ms: Some(before_ms), bytes: None });
        let mut deleted = self.batches_from(start).iter().take_while(|header| header.end() <= by_time);
        assert!(deleted.all(|header| header.max_timestamp < before_ms || drops.asked.contains(&header.crc)));
    }
}
