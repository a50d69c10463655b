//! When the next burst is due.

use crate::recording::frames::nonce;
use crate::units::Nanos;

/// The share of one thread's time that bursts may take, and what they may take beyond it at first.
const OVERHEAD: f64 = 0.025;
const ADVANCE: Nanos = Nanos(3_000_000);
/// From this age on, the share is half that.
const SETTLED: Nanos = Nanos(1_000_000_000);
/// The pause between bursts is at least this, and this share of the time so far, up to a limit.
const SHORTEST_PAUSE: Nanos = Nanos(8_000_000);
const PAUSES_SO_FAR: u64 = 400;
const LONGEST_PAUSE: Nanos = Nanos(10_000_000_000);
/// While the program does the same over and over, a pause may be this many times longer, up to this
/// share of the time so far. So many samples in other code end that.
const MONOTONY: u64 = 4;
const MONOTONOUS_PAUSES_SO_FAR: u64 = 12;
const NOVEL_SAMPLES: u32 = 8;
/// Between readings of the anchors, the helper pauses for this many times what one takes.
const READING_PAUSES: u64 = 50;
const LONGEST_READING_PAUSE: Nanos = Nanos(40_000_000);

#[derive(Default)]
pub struct Pace {
    began: Option<Nanos>,
    /// When the bursts so far will have been made up for.
    repaid: Nanos,
    next: Nanos,
    /// The same if nothing new comes up.
    next_if_monotonous: Nanos,
    /// The first thread that was sampled since the last burst, and whether another was too.
    company: Option<(u32, bool)>,
    novel_samples: u32,
}

impl Pace {
    pub fn is_due(&self, now: Nanos) -> bool {
        now >= self.next && (now >= self.next_if_monotonous || self.novel_samples >= NOVEL_SAMPLES)
    }

    /// Whether a sample could bring the next burst forward.
    pub fn is_monotonous(&self) -> bool {
        self.next_if_monotonous > self.next && self.novel_samples < NOVEL_SAMPLES
    }

    /// When to read the anchors again, which took `cost` of the helper's own time.
    pub fn next_reading(&self, now: Nanos, cost: Nanos) -> Nanos {
        let age = now.since(self.began.unwrap_or(now)).0;
        let pause = (age / PAUSES_SO_FAR).max(cost.0 * READING_PAUSES);
        let pause = pause.clamp(
            SHORTEST_PAUSE.0,
            LONGEST_READING_PAUSE.0.max(age / PAUSES_SO_FAR),
        );
        Nanos(now.0 + pause * 3 / 4 + nonce() % (pause / 2))
    }

    pub fn add_sample(&mut self, tid: u32, is_novel: bool) {
        let (first, has_company) = self.company.get_or_insert((tid, false));
        *has_company |= *first != tid;
        self.novel_samples += u32::from(is_novel);
    }

    /// Puts off the next burst, to make up for a time that the program was held up.
    pub fn pay(&mut self, now: Nanos, cost: Nanos, is_monotonous: bool) {
        let age = now.since(*self.began.get_or_insert(now)).0;
        // With more threads the share of each is less, but they may all wait for the slow one.
        let threads = 1 + u64::from(self.company.take().is_some_and(|it| it.1));
        let [debt, advance] = [cost.0 / threads, ADVANCE.0].map(|it| (it as f64 / OVERHEAD) as u64);
        let debt = if age < SETTLED.0 { debt } else { 2 * debt };
        self.repaid = Nanos(self.repaid.max(now).0 + debt);
        let pause = Nanos(age / PAUSES_SO_FAR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let pause = pause.max(self.repaid.since(Nanos(now.0 + advance))).0;
        // A steady pace could keep step with the program's.
        let pause = pause * 3 / 4 + nonce() % (pause / 2);
        let longer = (MONOTONY * pause.max(debt)).min(age / MONOTONOUS_PAUSES_SO_FAR);
        self.next = Nanos(now.0 + pause);
        self.next_if_monotonous = Nanos(now.0 + longer * u64::from(is_monotonous));
        self.novel_samples = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The bursts of half a millisecond in ten seconds.
    fn bursts(is_monotonous: bool, is_novel: bool) -> usize {
        let mut pace = Pace::default();
        let mut step = |&now: &Nanos| {
            pace.add_sample(1, is_novel);
            let is_due = pace.is_due(now);
            is_due
                .then(|| pace.pay(now, Nanos(MS / 2), is_monotonous))
                .is_some()
        };
        (0..10_000)
            .map(|it| Nanos(it * MS))
            .filter(|it| step(it))
            .count()
    }

    #[test]
    fn bursts_keep_to_their_share_and_take_less_of_a_monotonous_program() {
        assert!((230..320).contains(&bursts(false, false)));
        assert!((230..320).contains(&bursts(true, true)));
        assert!(bursts(true, false) < 150);
    }
}
