//! Turns what the owners reported into one response, within the request's limits (KIP-74).

use super::{Fetch, cursors::Cursors, detour::Detour};
use crate::{
    api::leaders::Hints,
    protocol::fetch::{PartitionResponse, Response, ResponseHead},
    runtime::net::Gather,
    shard::Marks,
};

#[derive(Default)]
pub(super) struct Reply {
    rows: Vec<Row>,
}

#[derive(Clone, Copy)]
struct Row {
    slot: u32,
    /// The answer and the report that hold its records, if it has any.
    records: Option<(usize, usize)>,
}

pub(super) struct Found {
    pub available_bytes: usize,
    /// There is an error or a detour, or more than one response holds.
    pub is_urgent: bool,
}

impl Reply {
    /// Takes in the feed's answers, and chooses the records to send.
    pub fn admit(&mut self, fetch: &Fetch, cursors: &mut Cursors) -> Found {
        let mut found = Found { available_bytes: 0, is_urgent: false };
        for answer in 0..cursors.feed.answer_count() {
            found.is_urgent |= cursors.feed.answer(answer).has_more;
            for number in 0..cursors.feed.answer(answer).reports.len() {
                let report = &cursors.feed.answer(answer).reports[number];
                let (slot, marks) = (report.slot, report.marks);
                found.available_bytes += report.available_bytes;
                self.rows.extend((report.bytes > 0).then_some(Row { slot, records: Some((answer, number)) }));
                cursors.hear(slot, marks);
            }
        }
        self.rows.sort_unstable_by_key(|row| cursors.slots[row.slot as usize].rank);
        let mut taken = 0;
        for row in &mut self.rows {
            let bytes = row.bytes(cursors);
            let own_max = cursors.slots[row.slot as usize].wanted.max_bytes.max(0) as usize;
            if taken == 0 || (bytes <= own_max && taken + bytes <= fetch.max_bytes) {
                taken += bytes;
            } else {
                row.records = None;
            }
            // Unless the client moves on, it gets these records again.
            cursors.resend(row.slot);
        }
        found.is_urgent |= cursors.has_urgent();
        found
    }

    pub fn discard(&mut self, cursors: &mut Cursors) {
        self.rows.clear();
        cursors.feed.release();
        if cursors.changed.len() > 2 * cursors.slots.len() {
            cursors.changed.sort_unstable();
            cursors.changed.dedup();
        }
    }

    pub fn write(
        &mut self,
        fetch: &Fetch,
        session_id: i32,
        cursors: &mut Cursors,
        mut hints: Hints<'_>,
        out: &mut Gather,
    ) {
        if fetch.error.is_none() {
            self.list_partitions(fetch, cursors);
        }
        let same_topic =
            |a: &Row, b: &Row| cursors.slots[a.slot as usize].topic == cursors.slots[b.slot as usize].topic;
        let head = ResponseHead {
            correlation_id: fetch.correlation_id,
            error_code: fetch.error.map_or(0, |error| error.code()),
            session_id: if fetch.error.is_some() { 0 } else { session_id },
            topic_count: self.rows.chunk_by(same_topic).count(),
        };
        let mut response = Response::begin(out.own(), fetch.version, &head);
        for rows in self.rows.chunk_by(same_topic) {
            response.topic(out.own(), cursors.topic(cursors.slots[rows[0].slot as usize].topic), rows.len());
            for row in rows {
                let partition = row.response(fetch, cursors, &mut hints);
                response.partition_head(out.own(), &partition);
                row.put_records(cursors, out);
                response.partition_tail(out.own(), &partition);
            }
            response.end_topic(out.own());
        }
        response.end(out.own(), &hints.endpoints());
        for row in &self.rows {
            let slot = &mut cursors.slots[row.slot as usize];
            slot.told = slot.latest.and_then(Result::ok);
            // One that keeps failing must not keep the first place.
            if row.records.is_some() || slot.told.is_none() {
                cursors.served(row.slot);
            }
        }
    }

    /// Adds the partitions that are listed without records, and puts all in order.
    fn list_partitions(&mut self, fetch: &Fetch, cursors: &mut Cursors) {
        let bare = |slot: &u32| Row { slot: *slot, records: None };
        let slots = &cursors.slots;
        if fetch.is_full {
            let with_records = self.rows.len();
            self.rows.extend(cursors.order.iter().map(bare));
            for at in 0..with_records {
                let row = self.rows[at];
                self.rows[with_records + slots[row.slot as usize].rank as usize] = row;
            }
            self.rows.drain(..with_records);
        } else {
            let seen = |marks: Marks| (marks.log_start, marks.high_watermark);
            let is_news = |slot: &&u32| {
                let slot = slots.get(**slot as usize);
                slot.is_some_and(|slot| {
                    slot.latest.is_some_and(|latest| slot.is_urgent() || latest.ok().map(seen) != slot.told.map(seen))
                })
            };
            self.rows.retain(|row| row.records.is_some());
            self.rows.extend(cursors.changed.iter().filter(is_news).map(bare));
            self.rows.sort_unstable_by_key(|row| {
                let slot = &slots[row.slot as usize];
                (slot.topic, slot.rank, row.records.is_none())
            });
            self.rows.dedup_by_key(|row| row.slot);
        }
        cursors.changed.clear();
    }
}

impl Row {
    fn bytes(&self, cursors: &Cursors) -> usize {
        self.records.map_or(0, |(answer, report)| cursors.feed.answer(answer).reports[report].bytes)
    }

    fn response(&self, fetch: &Fetch, cursors: &Cursors, hints: &mut Hints<'_>) -> PartitionResponse<'static> {
        let slot = &cursors.slots[self.slot as usize];
        let index = slot.wanted.index;
        match slot.latest.expect("every slot is reported once it has been sent") {
            Err(error) => {
                // A client that a follower turns away knows its leader already, and should take the error at face value.
                let current_leader = (hints.leader(error, cursors.topic(slot.topic), index))
                    .filter(|leader| Some(leader.epoch) > slot.wanted.current_leader_epoch);
                PartitionResponse { index, error_code: error.code(), current_leader, ..Default::default() }
            }
            Ok(marks) => PartitionResponse {
                index,
                high_watermark: Some(marks.high_watermark),
                last_stable: Some(marks.high_watermark),
                log_start: Some(marks.log_start),
                aborted: fetch.read_committed.then_some(&[]),
                records_bytes: self.bytes(cursors),
                preferred_replica: if let Some(Ok(Detour::Replica(id))) = slot.detour { Some(id) } else { None },
                diverging_epoch: if let Some(Ok(Detour::Diverged(epoch, end))) = slot.detour {
                    Some((epoch, end))
                } else {
                    None
                },
                ..Default::default()
            },
        }
    }

    fn put_records(&self, cursors: &Cursors, out: &mut Gather) {
        let Some((answer, report)) = self.records else { return };
        let answer = cursors.feed.answer(answer);
        for piece in &answer.pieces[answer.reports[report].pieces.clone()] {
            out.push(piece, !answer.is_pinned);
        }
    }
}
