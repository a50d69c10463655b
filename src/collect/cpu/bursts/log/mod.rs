//! Some bursts begin in a second copy, which also keeps a *log*: every piece that it enters, every
//! address that it uses, and the operands of floating-point arithmetic.
//!
//! `step` says what an instruction leaves there, and `writing` makes the code for that. Once the
//! thread has gone on, `replay` runs the log through models of the `cache` and the `predictor`.

mod cache;
mod predictor;
mod replay;
mod scalar;
mod sharing;
mod step;
mod writing;

use serde::{Deserialize, Serialize};

use super::code::Code;
use crate::collect::cpu::records::Task;
use crate::recording::behaviour::{Behaviour, Conflict};
use crate::units::{Nanos, RuntimeAddress};
use predictor::Predictor;
use sharing::Sharing;
pub use writing::Log;

/// The time in logs is at most this share of the time in bursts, and this much more.
const SHARE: f64 = 0.25;
const ADVANCE: Nanos = Nanos(3_000_000);
/// A burst that stops more often than this for new code is in a large program, or has just come to it.
const MOST_TRANSLATIONS: u32 = 8;

/// What one log showed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observations {
    pub instructions: Vec<(RuntimeAddress, Behaviour)>,
    pub conflicts: Vec<Conflict<RuntimeAddress>>,
}

/// What is kept from one of a process's logs to the next.
#[derive(Default)]
pub struct Logs {
    predictor: Predictor,
    sharing: Sharing,
    /// What logs have taken beyond their share.
    debt_ns: f64,
    /// Whether the last burst found most of its code in the copy.
    is_settled: bool,
}

impl Logs {
    pub fn is_due(&self) -> bool {
        self.is_settled && self.debt_ns < ADVANCE.as_f64()
    }

    /// For a burst that held its thread up for so long, of which some was for a log.
    pub fn pay(&mut self, burst: Nanos, log: Nanos, translations: u32) {
        self.is_settled = translations <= MOST_TRANSLATIONS;
        self.debt_ns = (self.debt_ns + log.as_f64() - SHARE * burst.as_f64()).max(0.0);
    }

    pub fn observe(&mut self, log: &Log, code: &Code, task: Task) -> Option<Observations> {
        let mapping = |address| code.region(address).map(|it| it.range.start);
        let replay = replay::run(&log.pieces, &log.entries(code)?, &mut self.predictor);
        let conflicts = self.sharing.add(task, &replay.accesses);
        Some(Observations {
            instructions: replay.behaviours(&log.pieces, mapping),
            conflicts,
        })
    }
}
