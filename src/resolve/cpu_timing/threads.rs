//! Keeps the busiest threads apart and sums up the rest, so that a profile's size does not
//! follow their number.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::profile::cpu_timing::Thread;
use crate::recording::cpu;
use crate::units::Nanos;

/// Entries in a profile, the shared one aside.
const MAX_THREADS: usize = 64;
/// With fewer periods of CPU time than this, samples cannot split it into user and system time.
const PERIODS_TO_SPLIT: f64 = 16.0;

#[derive(Default)]
pub(crate) struct Census {
    /// With their samples so far.
    unfinished: FxHashMap<u32, (cpu::Thread, u64)>,
    /// By samples, CPU time and index.
    busiest: BTreeMap<(u64, Option<Nanos>, u32), cpu::Thread>,
    rest: Option<Thread>,
    /// How many threads had CPU time up to each power of two of ns, and the sum of that time.
    by_length: BTreeMap<u32, (u64, f64)>,
}

/// The threads that ran for less than one period.
pub(crate) struct Brief {
    pub threads: u64,
    /// Of all CPU time.
    pub share: f64,
    /// The part of that time that these threads lost.
    pub missed_ns: f64,
}

impl Census {
    pub(crate) fn add(&mut self, thread: cpu::Thread) {
        let samples = self
            .unfinished
            .remove(&thread.index)
            .map_or(0, |(_, samples)| samples);
        match thread.retired {
            true => self.rank(thread, samples),
            false => _ = self.unfinished.insert(thread.index, (thread, samples)),
        }
    }

    pub(crate) fn sampled(&mut self, thread: u32, count: u64) {
        if let Some((_, samples)) = self.unfinished.get_mut(&thread) {
            *samples += count;
        }
    }

    fn rank(&mut self, thread: cpu::Thread, samples: u64) {
        if let Some(cpu) = thread.cpu {
            let (threads, time) = self.by_length.entry(cpu.0.max(1).ilog2()).or_default();
            (*threads, *time) = (*threads + 1, *time + cpu.as_f64());
        }
        self.busiest
            .insert((samples, thread.cpu, thread.index), thread);
        if self.busiest.len() > MAX_THREADS
            && let Some((_, least)) = self.busiest.pop_first()
        {
            let least = entry(least);
            self.rest = Some(match self.rest.take() {
                Some(rest) => join(rest, least),
                None => Thread {
                    tid: 0,
                    name: "other threads".to_owned(),
                    ..least
                },
            });
        }
    }

    /// A thread's clock starts with a whole period, so it loses half a period on average, or
    /// all of its time if that is less. This is that loss, judged by lengths rounded to a power
    /// of two, with the number of threads for which it is over a tenth.
    pub(crate) fn unsampled(&self, period_ns: f64) -> Brief {
        let (mut threads, mut missed, mut missed_ns, mut total) = (0, 0.0, 0.0, 0.0);
        for &(count, time) in self.by_length.values() {
            let mean = time / count as f64;
            let lost = if mean < period_ns {
                time
            } else {
                count as f64 * period_ns / 2.0
            };
            missed += lost;
            if mean < 5.0 * period_ns {
                threads += count;
                missed_ns += lost;
            }
            total += time;
        }
        Brief {
            threads,
            missed_ns,
            share: missed / f64::max(total, 1.0),
        }
    }

    /// The profile's threads in order of appearance, and where each recorded index is among
    /// them. The threads that are not listed belong to the last entry.
    pub(crate) fn close(&mut self) -> (Vec<Thread>, FxHashMap<u32, u32>) {
        for (_, (thread, samples)) in std::mem::take(&mut self.unfinished) {
            self.rank(thread, samples);
        }
        let mut kept: Vec<_> = std::mem::take(&mut self.busiest).into_values().collect();
        kept.sort_by_key(|thread| thread.index);
        let positions = kept.iter().map(|thread| thread.index).zip(0..).collect();
        let mut threads: Vec<_> = kept
            .into_iter()
            .map(entry)
            .chain(self.rest.take())
            .collect();
        if threads.is_empty() {
            threads.push(entry(cpu::Thread::default()));
        }
        (threads, positions)
    }
}

fn entry(thread: cpu::Thread) -> Thread {
    Thread {
        pid: thread.pid,
        tid: thread.tid,
        name: thread.name,
        threads: 1,
        lifetime: thread.lifetime,
        cpu: thread.cpu,
        user: None,
        system: None,
    }
}

fn join(rest: Thread, thread: Thread) -> Thread {
    let sum = |a: Option<Nanos>, b: Option<Nanos>| Some(Nanos(a?.0.saturating_add(b?.0)));
    Thread {
        pid: if rest.pid == thread.pid { rest.pid } else { 0 },
        threads: rest.threads.saturating_add(1),
        lifetime: sum(rest.lifetime, thread.lifetime),
        cpu: sum(rest.cpu, thread.cpu),
        ..rest
    }
}

/// Splits a thread's exact CPU time as the kernel does, by the share of timer ticks that found
/// it in user mode, but with the samples as ticks: they are many times more frequent. A thread
/// too brief for that gets `user_share`, the whole run's, if that is known.
pub fn split(thread: &mut Thread, sampled_ns: f64, period_ns: f64, user_share: Option<f64>) {
    let Some(cpu) = thread.cpu else { return };
    let threads = f64::from(thread.threads);
    let is_brief = cpu.as_f64() / threads < PERIODS_TO_SPLIT * period_ns;
    let user = match user_share {
        Some(share) if is_brief => share * cpu.as_f64(),
        _ => sampled_ns + threads * period_ns / 2.0,
    };
    let user = Nanos(user as u64).min(cpu);
    (thread.user, thread.system) = (Some(user), Some(cpu.since(user)));
}
