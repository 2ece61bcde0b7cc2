mod formats;
mod properties;
mod scenarios;

use super::*;
use crate::config::Settings;
use bytes::{BufMut, Bytes};
use std::time::Duration;

/// Stands in for the driver: a clock, a log and a budget around one machine.
struct Rig {
    limits: Limits,
    groups: Groups,
    now: Duration,
    turns: u64,
    memory_bytes: usize,
    log: Vec<Record>,
}

impl Rig {
    fn new(settings: &[(&str, &str)]) -> Self {
        let settings = Settings::from_pairs(settings).unwrap().groups;
        let limits = Limits { settings, record_bytes_max: 10_000, reserve_bytes: 0 };
        let groups = Groups::new(limits.clone());
        Self { limits, groups, now: Duration::ZERO, turns: 0, memory_bytes: usize::MAX, log: Vec::new() }
    }

    fn turn<T>(&mut self, step: impl FnOnce(&mut Groups, &mut Turn) -> T) -> (T, Effects) {
        self.turns += 1;
        let mut turn = Turn {
            now: Now { elapsed: self.now, wall_clock_ms: 1_700_000_000_000 + self.now.as_millis() as i64 },
            random: self.turns.into(),
            room_bytes: self.memory_bytes.saturating_sub(self.groups.bytes()),
            out_of_room: false,
            effects: Effects::default(),
        };
        let result = step(&mut self.groups, &mut turn);
        self.log.extend(turn.effects.records.iter().cloned());
        (result, turn.effects)
    }

    /// Fires each timer at its own time.
    fn wait(&mut self, time: Duration) -> Vec<Effects> {
        let end = self.now + time;
        let mut all = Vec::new();
        while let Some(deadline) = self.groups.deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            all.push(self.turn(Groups::handle_timeout).1);
            assert!(all.len() < 100_000, "the timer spins");
        }
        self.now = end;
        all
    }

    /// A machine that has read the log from its bytes.
    fn replayed(&self) -> Groups {
        let mut groups = Groups::new(self.limits.clone());
        for record in &self.log {
            let (key, value) = (record.key(), record.value());
            assert!(key.len() + value.as_ref().map_or(0, Vec::len) <= record.bytes());
            groups.replay(Record::decode(&key, value.as_deref()).unwrap());
        }
        groups
    }

    fn restart(&mut self) -> Effects {
        self.groups = self.replayed();
        self.turn(Groups::resume).1
    }
}

/// A consumer's metadata.
fn subscription(topic: &str) -> Bytes {
    let mut out = vec![0, 0, 0, 0, 0, 1];
    out.put_i16(topic.len() as i16);
    out.put_slice(topic.as_bytes());
    out.put_i32(-1);
    out.into()
}
