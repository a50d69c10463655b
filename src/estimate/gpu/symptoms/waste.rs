//! Accesses that make more traffic than they need: uncoalesced ones, and bank conflicts.

use super::{LEAST_SHARE, Subject};
use crate::estimate::gpu::FindingKind;
use crate::estimate::gpu::counts::MeanCounts;
use crate::estimate::gpu::findings::{Symptom, Waste};
use crate::estimate::gpu::gain::Remedy;
use crate::estimate::gpu::limit::{Loads, Unit};
use crate::estimate::gpu::occupancy::SCHEDULERS;
use crate::estimate::gpu::queues::SECTORS_PER_PASS;
use crate::estimate::{CostModel, Row};
use crate::profile::sass::Work;
use crate::units::Address;

/// Memory traffic is wasteful from this many times the ideal.
const WASTE: f64 = 1.5;
/// Waste may cost more than its own time shows from this share of its kernel's traffic.
const LEAST_TRAFFIC_SHARE: f64 = 0.3;
const SECTOR_BYTES: f64 = 32.0;
/// Of a request for 16 bytes a thread, less what a partial warp at the end takes off the mean.
const WIDEST_SECTORS: f64 = 15.0;

/// A memory whose traffic is counted against an ideal.
pub(super) struct Memory {
    traffic: fn(&MeanCounts) -> (f64, f64),
    stalls: &'static [&'static str],
    /// Those that waste inflicts on other accesses too.
    pub queueing: &'static [&'static str],
    /// From the traffic of one request, and its ideal.
    kind: fn(f64, f64) -> FindingKind,
}

pub(super) const MEMORIES: [Memory; 2] = [
    Memory {
        traffic: |it| (it.sectors, it.ideal_sectors),
        stalls: &["long_scoreboard", "lg_throttle", "drain"],
        queueing: &["lg_throttle"],
        kind: |sectors, ideal_sectors| FindingKind::Uncoalesced {
            sectors,
            ideal_sectors,
        },
    },
    Memory {
        traffic: |it| (it.wavefronts, it.ideal_wavefronts),
        stalls: &["short_scoreboard", "mio_throttle"],
        queueing: &["short_scoreboard", "mio_throttle"],
        kind: |used, ideal| FindingKind::BankConflicts { ways: used / ideal },
    },
];

/// An instruction's traffic, its ideal traffic, and its requests.
type Access = (Address, [f64; 3]);

fn total(accesses: &[Access]) -> [f64; 3] {
    [0, 1, 2].map(|column| accesses.iter().map(|it| it.1[column]).sum())
}

fn is_wasteful([used, ideal, _]: [f64; 3]) -> bool {
    used > WASTE * ideal
}

impl Subject<'_, '_> {
    fn accesses(&self, addresses: &[Address], memory: &Memory) -> Vec<Access> {
        let traffic = |&address: &Address| {
            let counts = &self.model.counts[self.model.graph.index_of(address)?];
            let (used, ideal) = (memory.traffic)(counts);
            (ideal > 0.0).then_some((address, [used, ideal, counts.warps]))
        };
        addresses.iter().filter_map(traffic).collect()
    }

    /// Whether its accesses were counted against their ideals.
    pub(in crate::estimate::gpu) fn knows_traffic(&self) -> bool {
        let has_ideal = |it| MEMORIES.iter().any(|memory| (memory.traffic)(it).1 > 0.0);
        self.model.counts.iter().any(has_ideal)
    }

    pub(super) fn is_wasteful(&self, row: &Row) -> bool {
        (MEMORIES.iter()).any(|it| is_wasteful(total(&self.accesses(&row.addresses, it))))
    }

    /// That of each line. If none is worth mending alone, it is that of the whole function:
    /// unrolled code without lines spreads one fault over many instructions.
    pub(super) fn wastes(&self, lines: &[Row], memory: &Memory) -> Vec<Symptom> {
        let on_line = |row: &Row| {
            let accesses = self.accesses(&row.addresses, memory);
            is_wasteful(total(&accesses)).then(|| self.waste(accesses, Some(row), memory))
        };
        let on_lines = Vec::from_iter(lines.iter().filter_map(on_line));
        if on_lines.iter().any(|it| it.gain(self.kernel).is_some()) {
            return on_lines;
        }
        let all = self.accesses(&self.gpu.addresses(self.id), memory);
        let has_waste = all.iter().any(|it| is_wasteful(it.1));
        Vec::from_iter(has_waste.then(|| self.waste(all, None, memory)))
    }

    /// Counts show waste for certain. What it costs is the line's time or, since a wasteful store
    /// issues at once and holds up later accesses, its part of the time of all such accesses.
    fn waste(&self, mut wasteful: Vec<Access>, line: Option<&Row>, memory: &Memory) -> Symptom {
        let (model, accesses, is_spread) = (self.model, wasteful.len(), line.is_none());
        wasteful.retain(|it| is_wasteful(it.1));
        let [used, ideal, requests] = total(&wasteful);
        let addresses: Vec<_> = wasteful.iter().map(|it| it.0).collect();
        let kind = (memory.kind)(used / requests, ideal / requests);
        let time_ns = line.map_or_else(|| self.gpu.time_ns(self.id, &addresses), Row::sort_time_ns);
        let mut finding = self.symptom(&addresses, time_ns, Remedy::default(), kind);
        let all: f64 = model.counts.iter().map(|it| (memory.traffic)(it).0).sum();
        let reasons = model.charges.iter().flat_map(|charge| &charge.by_reason);
        let stalled: f64 = reasons
            .filter(|it| memory.stalls.contains(it.0))
            .map(|it| it.1)
            .sum();
        let at_stake = used / all * stalled / model.sm_cycles();
        let holds_up_others =
            used / all >= LEAST_TRAFFIC_SHARE && at_stake >= LEAST_SHARE.max(2.0 * finding.share);
        if holds_up_others {
            finding.time_ns = at_stake * self.time_ns;
            finding.duration_ns = at_stake * self.duration_ns;
        }
        // A thread's 32 bytes take two of the widest loads, of which the second finds its sector there.
        let members = model.members(&addresses);
        let is_paired = members.len() > 1
            && members.iter().all(|&it| self.mix.work(it) == Work::Load)
            && matches!(finding.kind, FindingKind::Uncoalesced { ideal_sectors, .. } if ideal_sectors >= WIDEST_SECTORS);
        finding.remedy = Remedy {
            latency: f64::from(!is_paired) * finding.time_ns / self.time_ns * (1.0 - ideal / used),
            relief: self.without_waste(&members),
            blocks: 0.0,
        };
        finding.waste = Some(Waste {
            accesses,
            is_spread,
            wasteful_accesses: wasteful.len(),
            traffic_share: holds_up_others.then_some(used / all),
        });
        finding
    }

    /// The share of the L1 cache's work that all accesses waste.
    pub(super) fn wasted_in_l1(&self) -> f64 {
        self.without_waste(&Vec::from_iter(0..self.model.counts.len()))[&Unit::L1]
    }

    /// The share of each memory's work that some accesses waste.
    fn without_waste(&self, accesses: &[usize]) -> Loads {
        let (mix, counts) = (&self.mix, &self.model.counts);
        let of_these = |it: usize| f64::from(accesses.binary_search(&it).is_ok());
        let excess = |it: usize| (mix.passes(it).0 - mix.passes(it).1).max(0.0);
        let (needed, own) = (
            mix.mean(|it| mix.passes(it).1),
            mix.mean(|it| of_these(it) * excess(it)),
        );
        let all_excess = mix.mean(excess).max(f64::MIN_POSITIVE);
        // Sectors in different lines take a pass each, which only the counter shows.
        let measured = self.load(Unit::L1).zip(self.load(Unit::Issue));
        let passes = measured.map_or(0.0, |(l1, issue)| l1 / issue / SCHEDULERS);
        let passes = passes
            .min(needed + SECTORS_PER_PASS * all_excess)
            .max(needed + all_excess);
        let sectors: f64 = counts.iter().map(|it| it.sectors).sum();
        let wasted = accesses
            .iter()
            .map(|&it| counts[it].sectors - counts[it].ideal_sectors);
        let kept = sectors - wasted.sum::<f64>();
        // The caches may have kept the waste from DRAM.
        let from_dram = self.kernel.and_then(|it| it.utilisation.bytes);
        let from_dram = from_dram.map_or(0.0, |it| {
            it.per_second * self.duration_ns / 1e9 / SECTOR_BYTES
        });
        let share = |all: f64| {
            if kept < sectors {
                (1.0 - kept / all).max(0.0)
            } else {
                0.0
            }
        };
        Loads::from([
            (Unit::L1, (1.0 - needed / passes) * own / all_excess),
            (Unit::L2, share(sectors)),
            (Unit::Dram, share(from_dram.min(sectors))),
        ])
    }
}
