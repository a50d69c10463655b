//! Hands a `perf.data`'s records, in order, to the recorder that live runs use.

use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use super::clock::ClockRatios;
use super::error::{ImportError, Result};
use super::metadata::{Attributes, Metadata};
use super::order::Queued;
use crate::collect::cpu::recorder::Recorder;
use crate::collect::cpu::records::{Change, Identity, Record, Sample};
use crate::recording::cpu::{CpuFrame, Source};
use crate::units::Nanos;
use crate::warning::Warning;

/// Mappings, threads, binaries and counters that are held at one time.
const MAX_LOAD: usize = 2_000_000;
/// How many mappings children may inherit: so many, and a further allowance for each record.
const MAX_COPIES: usize = 10_000_000;
const COPIES_PER_RECORD: usize = 100;

pub(crate) struct Converter {
    recorder: Recorder,
    events: Vec<Tallies>,
    /// The last value of each counter that samples carry, by id and thread.
    counters: FxHashMap<(u64, u32), u64>,
    clock: ClockRatios,
    copies_allowed: usize,
    /// The samples of the task that a core runs when it has no other.
    idle_samples: u64,
}

#[derive(Default)]
struct Tallies {
    is_cycles: bool,
    samples: u64,
    /// What the rings dropped, as the kernel reported along the way.
    lost_in_ring: u64,
    /// What the PMU dropped. Since version 6.1, perf also repeats the figure above here.
    lost_in_all: u64,
}

impl Converter {
    pub(crate) fn new(recorder: Recorder) -> Self {
        Converter {
            recorder,
            events: Vec::new(),
            counters: FxHashMap::default(),
            clock: ClockRatios::default(),
            copies_allowed: MAX_COPIES,
            idle_samples: 0,
        }
    }

    pub(crate) fn convert(&mut self, metadata: &Metadata, queued: &Queued) -> Result<()> {
        let new_events = metadata.events[self.events.len()..].iter();
        self.events.extend(new_events.map(|event| Tallies {
            is_cycles: matches!(event.describe().source, Source::Cycles { .. }),
            ..Tallies::default()
        }));
        let (time, event) = (queued.time, usize::from(queued.event));
        let record = metadata.events[event]
            .layout
            .parse(queued.header, &queued.body);
        match record.ok_or(ImportError::Damaged("a record"))? {
            Record::Sample(sample) if sample.counters.is_empty() => {
                self.sample(time, queued.event, &sample);
            }
            Record::Sample(sample) => self.group_sample(metadata, time, sample),
            Record::Change(Change::Map(mut map)) => {
                if !matches!(map.identity, Identity::BuildId(_))
                    && let Some(id) = metadata.build_ids.get(map.path)
                {
                    map.identity = Identity::BuildId(id.clone());
                }
                self.recorder.change(time, &Change::Map(map));
            }
            Record::Change(change) => self.recorder.change(time, &change),
            Record::Lost(samples) => {
                let lost = match queued.header.kind {
                    abi::PERF_RECORD_LOST => &mut self.events[event].lost_in_ring,
                    _ => &mut self.events[event].lost_in_all,
                };
                *lost = lost.saturating_add(samples);
            }
            Record::Throttled | Record::Ignored => {}
        }
        self.recorder.advance(time);
        if self.recorder.load() + self.counters.len() > MAX_LOAD {
            return Err(ImportError::TooMany(
                "mappings, files and threads at once",
                MAX_LOAD,
            ));
        }
        self.copies_allowed += COPIES_PER_RECORD;
        if self.recorder.copied_mappings() > self.copies_allowed {
            return Err(ImportError::TooMany("inherited mappings", MAX_COPIES));
        }
        Ok(())
    }

    fn sample(&mut self, time: Nanos, event: u16, sample: &Sample) {
        let tallies = &mut self.events[usize::from(event)];
        tallies.samples += 1;
        self.idle_samples += u64::from(sample.in_kernel && sample.task.pid == 0);
        if tallies.is_cycles {
            self.clock.add(event, sample.task.tid, time, sample.period);
        }
        self.recorder.sample(time, event, sample);
    }

    /// With `-e '{cycles,instructions}:S'`, one sample carries the totals of a group. As in
    /// perf, it is a sample of each event that has advanced, weighing what that has.
    fn group_sample(&mut self, metadata: &Metadata, time: Nanos, mut sample: Sample) {
        for (id, total) in std::mem::take(&mut sample.counters) {
            let Some(&event) = metadata.ids.get(&id) else {
                continue;
            };
            let inherited = metadata.events[usize::from(event)].inherited;
            let key = (id, if inherited { sample.task.tid } else { 0 });
            sample.period = total.saturating_sub(self.counters.insert(key, total).unwrap_or(0));
            if sample.period > 0 {
                self.sample(time, event, &sample);
            }
        }
    }

    /// Returns the name and the number of samples of each event that has any.
    pub(crate) fn finish(
        mut self,
        metadata: &Metadata,
        truncated: bool,
    ) -> Result<Vec<(String, u64)>> {
        let mut sampled = Vec::new();
        for ((index, attributes), tallies) in (0..).zip(&metadata.events).zip(&self.events) {
            let (event, samples) = (
                metadata.describe(attributes),
                tallies.lost_in_ring.max(tallies.lost_in_all),
            );
            if tallies.samples > 0 {
                sampled.push((event.name.clone(), tallies.samples));
                self.recorder.push(&CpuFrame::Event { index, event });
                self.recorder.push(&CpuFrame::Lost {
                    event: index,
                    samples,
                });
            }
        }
        if sampled.is_empty() {
            return Err(if truncated {
                ImportError::Damaged("it")
            } else {
                ImportError::NoSamples
            });
        }
        if let Some(measurements) = self.clock.measurements() {
            self.recorder.push(&CpuFrame::Clock(measurements));
        }
        let samples: u64 = sampled.iter().map(|(_, samples)| samples).sum();
        if self.idle_samples > samples / 100 {
            self.recorder.push(&CpuFrame::Warning(Warning::new(
                "idle-cores",
                format!(
                    "{} of the {samples} samples are of idle cores, and are shown under [kernel]. \
                     Record without -a to leave them out.",
                    self.idle_samples
                ),
            )));
        }
        if metadata.events.iter().any(Attributes::has_skewed_stacks) {
            self.recorder.push(&CpuFrame::Warning(Warning::new(
                "precise-stacks",
                "A precise sample's stack is copied some instructions after its address, so near \
                 calls and returns its callers can be wrong. For stacks, record `-e cycles` \
                 without :p or :P.",
            )));
        }
        if truncated {
            self.recorder.push(&CpuFrame::Warning(Warning::new(
                "perf-data-truncated",
                "The perf.data is cut short, so the figures cover only its first part. Let \
                 `perf record` finish, and copy the whole file.",
            )));
        }
        self.recorder.finish()?;
        Ok(sampled)
    }
}
