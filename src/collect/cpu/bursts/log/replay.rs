//! Goes through a log, and finds how each instruction behaved.
//!
//! Every value has a *depth*: how many scattered misses it waited for, one after another. That
//! tells a walk along pointers from loads that the core can overlap.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::cache::{Cache, LINE_BYTES, Line, mask};
use super::predictor::{ORDERS, Predictor};
use super::scalar;
use super::step::{Access, Role, Step, members};
use crate::recording::behaviour::Behaviour;
use crate::units::RuntimeAddress;

/// A table of pointers, and a record that one of them leads to, are no chain yet.
const CHAIN_DEPTH: u8 = 3;
/// A load is fed by a store that came at most this many accesses before it.
const FORWARDING_REACH: usize = 64;
/// Only so many of a log's instructions are reported, if they ran this often.
const MOST_INSTRUCTIONS: usize = 256;
const FEWEST_EXECUTIONS: u32 = 4;

#[derive(Default)]
pub struct Tally {
    pub behaviour: Behaviour,
    /// Its last address, and the way there from the one before.
    last: (u64, i64),
    scattered: Vec<u64>,
    mispredicted: [u32; ORDERS],
    pub taken: u32,
    pub forwarded: u32,
}

pub struct Replay {
    tallies: FxHashMap<u64, Tally>,
    /// The instruction and the address of each, in order.
    pub accesses: Vec<(u64, u64, Access)>,
    cache: Cache,
    /// By register.
    depths: [u8; 64],
    /// For each address, the last store's depth and its index in `accesses`.
    stored: FxHashMap<u64, (u8, usize)>,
}

pub fn run(pieces: &[Vec<Step>], entries: &[u64], predictor: &mut Predictor) -> Replay {
    let mut replay = Replay {
        tallies: FxHashMap::default(),
        accesses: Vec::new(),
        cache: Cache::new(),
        depths: [0; _],
        stored: FxHashMap::default(),
    };
    let piece = |index: u64| pieces.get(index as usize);
    let mut entries = entries.iter().copied().peekable();
    while let Some(index) = entries.next()
        && let Some(steps) = piece(index)
        && (steps.iter()).all(|it| replay.step(it, &mut entries).is_some())
    {
        let (Some(last), Some(&next)) = (steps.last(), entries.peek()) else {
            continue;
        };
        let outcome = match last.role {
            Role::Branch(_) => u64::from(next != index + 1),
            Role::IndirectBranch => piece(next).and_then(|it| it.first()).map_or(0, |it| it.rip),
            _ => continue,
        };
        let tally = replay.tallies.entry(last.rip).or_default();
        // An operand in memory has counted it already.
        tally.behaviour.executions += u32::from(last.access.is_none());
        tally.taken += u32::from(outcome == 1);
        let wrong = predictor.add(last.rip, outcome);
        (tally.mispredicted.iter_mut().zip(wrong)).for_each(|(sum, it)| *sum += u32::from(it));
    }
    replay
}

impl Replay {
    /// `None` where the log ends.
    fn step(&mut self, step: &Step, entries: &mut impl Iterator<Item = u64>) -> Option<()> {
        let deepest = |registers| members(registers).map(|it| self.depths[it]).max();
        let [mut depth, of_address] =
            [step.reads, step.addresses].map(|it| deepest(it).unwrap_or(0));
        if let Some(access) = step.access {
            depth = self.access(step.rip, entries.next()?, access, [depth, of_address]);
        }
        members(step.writes).for_each(|it| self.depths[it] = depth);
        if !step.floats.is_empty() {
            let words = entries.take(step.floats.len());
            let is_denormal = words.filter(|&it| step.is_denormal(it)).count() > 0;
            let behaviour = &mut self.tallies.entry(step.rip).or_default().behaviour;
            behaviour.executions += u32::from(step.access.is_none());
            behaviour.denormal += u32::from(is_denormal);
        }
        Some(())
    }

    /// Gives the depth of the instruction's result.
    fn access(&mut self, rip: u64, address: u64, access: Access, depths: [u8; 2]) -> u8 {
        let [mut depth, of_address] = depths;
        let tally = self.tallies.entry(rip).or_default();
        let it = &mut tally.behaviour;
        (it.bytes, it.loads, it.is_atomic) = (access.bytes, access.loads, access.is_atomic);
        it.executions += 1;
        let stride = address.wrapping_sub(tally.last.0) as i64;
        if std::mem::replace(&mut tally.last, (address, stride)).1 == stride {
            (it.strided, it.stride) = (it.strided + 1, stride);
        }
        let (number, used) = (address / LINE_BYTES, mask(address, access.bytes));
        let mut evicted = None;
        let line = self.cache.hit(number, used).unwrap_or_else(|| {
            let is_scattered = !self.cache.has_neighbour(number);
            it.misses += 1;
            it.chained += u32::from(is_scattered && of_address >= CHAIN_DEPTH);
            tally.scattered.extend(is_scattered.then_some(address));
            let line = Line {
                number,
                used,
                owner: rip,
                depth: of_address.saturating_add(is_scattered.into()),
            };
            evicted = self.cache.fill(line);
            line
        });
        if access.loads {
            let store = self.stored.get(&address);
            let is_near = |it: &&(u8, usize)| it.1 + FORWARDING_REACH > self.accesses.len();
            tally.forwarded += u32::from(store.filter(is_near).is_some());
            depth = (depth.max(of_address)).max(store.map_or(line.depth, |it| it.0));
        }
        if access.stores {
            self.stored.insert(address, (depth, self.accesses.len()));
        }
        self.accesses.push((rip, address, access));
        evicted.inspect(|it| add_use(&mut self.tallies, it));
        depth
    }

    /// `mapping` tells which one holds an address.
    pub fn behaviours(
        mut self,
        pieces: &[Vec<Step>],
        mapping: impl Fn(u64) -> Option<u64>,
    ) -> Vec<(RuntimeAddress, Behaviour)> {
        (self.cache.lines()).for_each(|it| add_use(&mut self.tallies, it));
        for steps in pieces {
            if let Some(rip) = scalar::first_access(steps, &self.tallies) {
                let it = &mut self.tallies.entry(rip).or_default().behaviour;
                it.vectorisable = it.executions;
            }
        }
        let often = (self.tallies.into_iter())
            .filter(|it| it.1.behaviour.executions >= FEWEST_EXECUTIONS)
            .k_largest_by_key(MOST_INSTRUCTIONS, |it| (it.1.behaviour.executions, it.0));
        let finish = |(rip, mut tally): (u64, Tally)| {
            tally.scattered.sort_unstable();
            let by_mapping = tally.scattered.chunk_by(|&a, &b| mapping(a) == mapping(b));
            let behaviour = Behaviour {
                logs: 1,
                scattered: tally.scattered.len() as u32,
                span: by_mapping.map(|it| it[it.len() - 1] - it[0]).sum(),
                mispredicted: tally.mispredicted.into_iter().min().unwrap_or(0),
                ..tally.behaviour
            };
            (RuntimeAddress(rip), behaviour)
        };
        often.map(finish).collect()
    }
}

fn add_use(tallies: &mut FxHashMap<u64, Tally>, line: &Line) {
    tallies.entry(line.owner).or_default().behaviour.used_bytes += line.used.count_ones();
}
