//! Puts records in order of time.
//!
//! perf copies one core's ring after another, and marks the end of each round. Nothing in a
//! round is older than the newest record of the round before the last.

use std::collections::BTreeMap;

use crate::collect::cpu::records::Header;
use crate::units::Nanos;

/// Old files mark no rounds. Beyond this, the oldest records go first.
const MAX_QUEUED_BYTES: usize = 256 << 20;

pub(crate) struct Queued {
    pub time: Nanos,
    pub event: u16,
    pub header: Header,
    pub body: Vec<u8>,
}

impl Queued {
    fn bytes(&self) -> usize {
        self.body.len() + 2 * size_of::<Self>()
    }
}

#[derive(Default)]
pub struct Queue {
    /// By time, and then by arrival.
    records: BTreeMap<(Nanos, u64), Queued>,
    arrivals: u64,
    bytes: usize,
    newest: Nanos,
    newest_of_last_round: Nanos,
    /// No record up to this time is still to come.
    settled: Nanos,
}

impl Queue {
    pub(crate) fn push(&mut self, record: Queued) {
        self.arrivals += 1;
        self.bytes += record.bytes();
        self.newest = self.newest.max(record.time);
        self.records.insert((record.time, self.arrivals), record);
    }

    pub(crate) fn end_round(&mut self) {
        self.settled = std::mem::replace(&mut self.newest_of_last_round, self.newest);
    }

    pub(crate) fn end_input(&mut self) {
        self.settled = Nanos(u64::MAX);
    }

    /// The oldest record, if its turn has come.
    pub(crate) fn pop(&mut self) -> Option<Queued> {
        let oldest = self.records.first_entry()?;
        let is_due = oldest.get().time <= self.settled || self.bytes > MAX_QUEUED_BYTES;
        let record = is_due.then(|| oldest.remove())?;
        self.bytes -= record.bytes();
        Some(record)
    }
}
