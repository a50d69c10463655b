//! Finds the instructions that cause a stall.
//!
//! A sample names the address that a warp will fetch next, and the reason why it is not issuing.
//! That address moves on as soon as an instruction issues, so an instruction's own cycles show 16
//! bytes further on, even if it is a taken branch. Waiting for a result shows at the first use,
//! which the scoreboard bits tie to the producers. `docs/method/gpu-costs.md` has the rules.
//!
//! Where several instructions may be the cause, each gets a share in proportion to how often the
//! busiest path from it to the victim was taken. The shares add up to one, so time is conserved.

use std::cell::Cell;
use std::collections::{BTreeMap, BinaryHeap, HashSet, VecDeque};

use super::queues::Queues;
use crate::estimate::allowances::gpu::LONGEST_SHADOW;
use crate::profile::flow::{Edge, FlowGraph};
use crate::profile::sass::{Op, Sass};

/// A search gives up after this many instructions.
const LONGEST_SEARCH: usize = 4096;
/// How far past a barrier, a fence or a sleep its stall can show, if more than arithmetic follows.
const LONGEST_OVERRUN: usize = 6;
/// How far before a barrier the wait that it passes on can be.
const LONGEST_HANDOVER: usize = 32;
/// An indirect branch takes about ten times as long to resolve as a direct one.
const INDIRECT_WEIGHT: f64 = 10.0;
/// Operands are read long before a result arrives, so a read scoreboard seldom holds a warp up.
const READ_WEIGHT: f64 = 0.05;

/// Instructions, each with a weight.
type Suspects = Vec<(usize, f64)>;

pub struct Verdict {
    /// Never empty. The shares add up to one.
    pub causes: Suspects,
    /// The cause at which the warp really was, though it was reported at the address after it.
    pub misplaced: Option<usize>,
}

/// What a backward search makes of an instruction.
struct Step {
    weight: f64,
    stop: bool,
}

pub(crate) struct Blame<'a> {
    graph: &'a FlowGraph<'a>,
    executions: &'a [f64],
    /// By edge. Never zero, since estimated counts miss code that seldom runs.
    traffic: Vec<f64>,
    queues: Queues<'a>,
}

impl<'a> Blame<'a> {
    pub(crate) fn new(
        graph: &'a FlowGraph<'a>,
        executions: &'a [f64],
        traffic: &[Option<f64>],
        queues: Queues<'a>,
    ) -> Self {
        let or_guess = |(edge, known): (Edge, &Option<f64>)| {
            let most = executions[edge.from].min(edge.to.map_or(f64::MAX, |to| executions[to]));
            known.unwrap_or(most / 2.0).max(1e-6)
        };
        let traffic = graph.edges().zip(traffic).map(or_guess).collect();
        Blame {
            graph,
            executions,
            traffic,
            queues,
        }
    }

    /// Hopper reports the wait for `wgmma` as a barrier, though no other warp is awaited. Products
    /// that are under way also keep other instructions from the registers, which shows at those.
    pub(crate) fn meaning<'r>(&self, at: usize, reason: &'r str) -> &'r str {
        match (reason, self.graph.op(at)) {
            ("barrier", Op::WarpgroupWait) => "gmma",
            ("dispatch_stall", _) if self.queues.is_beside_products(at) => "gmma",
            ("math_pipe_throttle", _) if self.queues.only_feeds_products(at) => "gmma",
            _ => reason,
        }
    }

    /// `cycles` is how long a warp waits there for that reason, each time.
    pub(crate) fn judge(&self, at: usize, reason: &str, cycles: f64) -> Verdict {
        let before = self
            .graph
            .before(at)
            .filter(|&it| self.graph.op(it) != Op::Undecoded);
        let after_transfer = before.filter(|&it| self.graph.transfers(it));
        let never_reached = self.graph.incoming(at).next().is_none() || self.executions[at] == 0.0;
        let own_cycles = match reason {
            _ if self.graph.op(at) == Op::Undecoded => None,
            "selected" => before,
            "wait" | "drain" => after_transfer,
            _ => after_transfer.filter(|&it| never_reached && self.executions[it] > 0.0),
        };
        if let Some(cause) = own_cycles {
            return Verdict {
                causes: vec![(cause, 1.0)],
                misplaced: own_cycles,
            };
        }
        let mut causes = match reason {
            _ if self.graph.op(at) == Op::Undecoded => Vec::new(),
            "wait" => before.map(|it| (it, 1.0)).into_iter().collect(),
            "long_scoreboard" => self.producers(at, true),
            "short_scoreboard" => self.behind_others(self.producers(at, false), at, cycles),
            "branch_resolving" => self.branches(at),
            "no_instructions" => self.fetches(at),
            "barrier" => self.behind_pipeline(self.just_before(at, &[Op::Barrier])),
            "membar" => self.just_before(at, &[Op::Fence]),
            "sleeping" => self.behind_proxies(self.just_before(at, &[Op::Sleep, Op::AwaitPhase])),
            "gmma" | "warpgroup_arrive" => self.matrix_products(at),
            _ => self.queues.fillers(at, reason),
        };
        // An instruction that is known not to have run caused nothing.
        if causes.iter().any(|cause| self.executions[cause.0] > 0.0) {
            causes.retain(|cause| self.executions[cause.0] > 0.0);
        }
        Verdict {
            causes: normalised(causes, at),
            misplaced: after_transfer
                .filter(|&it| reason == "branch_resolving" && self.resolves_late(it)),
        }
    }

    /// The few instructions that issue between a producer and the wait for it, on the busiest path.
    pub(crate) fn shadow(&self, producer: usize, waiter: usize) -> Vec<usize> {
        let earlier = |&index: &usize| {
            let by_traffic = |a: &Edge, b: &Edge| self.traffic[a.id].total_cmp(&self.traffic[b.id]);
            Some(self.graph.incoming(index).max_by(by_traffic)?.from)
        };
        let path = std::iter::successors(earlier(&waiter), earlier);
        let mut path: Vec<_> = path.take(LONGEST_SHADOW + 1).collect();
        path.truncate(path.iter().position(|&it| it == producer).unwrap_or(0));
        path
    }

    /// Walks back from `start` along the busiest paths first.
    fn search(&self, start: usize, judge: impl Fn(&Sass) -> Step) -> Suspects {
        let arrivals = |index: usize, width: f64| {
            let edges = self.graph.incoming(index);
            // The bits of positive floats sort as the floats do.
            edges.map(move |it| (self.traffic[it.id].min(width).to_bits(), it.from))
        };
        let mut frontier: BinaryHeap<_> = arrivals(start, f64::MAX).collect();
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        while let Some((width, index)) = frontier.pop().filter(|_| seen.len() < LONGEST_SEARCH) {
            if seen.insert(index) {
                let width = f64::from_bits(width);
                let step = judge(&self.graph.sass(index));
                found.extend((step.weight > 0.0).then_some((index, width * step.weight)));
                if !step.stop {
                    frontier.extend(arrivals(index, width));
                }
            }
        }
        found
    }

    fn nearest(&self, at: usize, ops: &[Op], most_steps: usize) -> Suspects {
        let steps = Cell::new(0);
        self.search(at, |sass| {
            let found = ops.contains(&sass.op);
            steps.set(steps.get() + 1);
            Step {
                weight: f64::from(found),
                stop: found || steps.get() >= most_steps,
            }
        })
    }

    /// An instruction that blocks its warp lets any arithmetic after it issue first. The warp stops
    /// at the next access or branch.
    fn just_before(&self, at: usize, ops: &[Op]) -> Suspects {
        let past_arithmetic = self.search(at, |sass| Step {
            weight: f64::from(ops.contains(&sass.op)),
            stop: !matches!(sass.op, Op::Other | Op::Mma | Op::Converge),
        });
        match past_arithmetic.is_empty() {
            true => self.nearest(at, ops, LONGEST_OVERRUN),
            false => past_arithmetic,
        }
    }

    /// The instructions that raised a scoreboard since it was last waited for. A scoreboard is a
    /// counter, so there may be several. Long stalls are those of the L1 cache's clients.
    fn producers(&self, at: usize, long: bool) -> Suspects {
        let awaited = |index| match self.graph.op(index) {
            Op::AwaitScoreboards(scoreboards) => scoreboards,
            _ => 0,
        };
        let scoreboards =
            self.graph.sass(at).waits_for | awaited(at) | self.graph.before(at).map_or(0, awaited);
        let mut found = Vec::new();
        for bit in (0..6)
            .map(|it| scoreboards & 1 << it)
            .filter(|&bit| bit != 0)
        {
            found.extend(self.search(at, |sass| Step {
                weight: f64::from(sass.write_scoreboard & bit != 0)
                    + f64::from(sass.read_scoreboard & bit != 0) * READ_WEIGHT,
                stop: sass.waits_for & bit != 0,
            }));
        }
        let fits = |&(index, _): &(usize, f64)| is_long(self.graph.op(index)) == long;
        if found.iter().any(fits) {
            found.retain(fits);
        }
        let is_shared = |index: usize| self.graph.op(index) == Op::Shared;
        let is_store = |index: usize| {
            matches!(self.graph.op(index), Op::Global | Op::Local)
                && self.graph.sass(index).write_scoreboard & scoreboards == 0
        };
        let (shared, mut found): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| is_shared(it.0));
        let stores = Vec::from_iter(found.extract_if(.., |it| is_store(it.0)));
        let weight = |suspects: &Suspects| suspects.iter().map(|it| it.1).sum::<f64>();
        found.extend(self.by_work(weight(&stores), stores));
        found.extend(self.by_work(weight(&shared), self.with_those_ahead(shared)));
        self.behind_proxies(found)
    }

    /// Divides a weight among accesses that are served in order, by the work of each.
    fn by_work(&self, weight: f64, accesses: Suspects) -> impl Iterator<Item = (usize, f64)> {
        let work = |&(index, share): &(usize, f64)| share * self.queues.passes(index);
        let total: f64 = accesses.iter().map(work).sum();
        accesses
            .into_iter()
            .map(move |it| (it.0, work(&it) * (weight / total)))
    }

    /// Shared memory serves a warp in order, so of several loads only the last needs a scoreboard.
    fn with_those_ahead(&self, mut accesses: Suspects) -> Suspects {
        let sass = |index: usize| self.graph.sass(index);
        for (last, weight) in accesses.clone() {
            let previous = |&index: &usize| {
                let is_next = sass(index).waits_for == 0 && self.graph.incoming(index).count() == 1;
                let before = self.graph.before(index).filter(|_| is_next)?;
                let passed = matches!(sass(before).op, Op::Other | Op::Mma | Op::Global)
                    || (sass(before).op == Op::Shared && sass(before).write_scoreboard == 0);
                (passed && !self.graph.transfers(before)).then_some(before)
            };
            let earlier = std::iter::successors(previous(&last), previous).take(LONGEST_SHADOW);
            for ahead in earlier.filter(|&it| sass(it).op == Op::Shared) {
                if sass(last).write_scoreboard != 0 && accesses.iter().all(|it| it.0 != ahead) {
                    accesses.push((ahead, weight));
                }
            }
        }
        accesses
    }

    /// Gives what a wait for shared memory has beyond the latency to those that fill its queue.
    fn behind_others(&self, suspects: Suspects, at: usize, cycles: f64) -> Suspects {
        let mut causes = BTreeMap::<usize, f64>::new();
        for (suspect, share) in normalised(suspects, at) {
            let queued = self.queues.queued_share(suspect, cycles);
            *causes.entry(suspect).or_default() += share * (1.0 - queued);
            if queued > 0.0 {
                let fillers = self.queues.fillers(suspect, "mio_throttle");
                for (filler, part) in normalised(fillers, suspect) {
                    *causes.entry(filler).or_default() += share * queued * part;
                }
            }
        }
        causes.into_iter().collect()
    }

    /// Replaces instructions that only stand for asynchronous copies with those copies.
    fn behind_proxies(&self, suspects: Suspects) -> Suspects {
        let replace = |(proxy, weight): (usize, f64)| {
            let copies = match self.graph.op(proxy) {
                Op::CommitCopies => self.search(proxy, |sass| Step {
                    weight: f64::from(matches!(sass.op, Op::AsyncCopy | Op::BulkStore)),
                    stop: sass.op == Op::CommitCopies,
                }),
                Op::AwaitPhase if self.awaits_data(proxy) => self.bulk_loads(),
                _ => Vec::new(),
            };
            normalised(copies, proxy)
                .into_iter()
                .map(move |(it, share)| (it, share * weight))
        };
        suspects.into_iter().flat_map(replace).collect()
    }

    /// A barrier that follows a wait for copies or products only passes that wait on, from the
    /// warp that has it last to the others.
    fn behind_pipeline(&self, barriers: Suspects) -> Suspects {
        let replace = |(barrier, weight): (usize, f64)| {
            let steps = Cell::new(0);
            let waits = self.search(barrier, |sass| {
                let is_wait = matches!(sass.op, Op::AwaitScoreboards(_) | Op::WarpgroupWait);
                steps.set(steps.get() + 1);
                Step {
                    weight: f64::from(is_wait),
                    stop: steps.get() >= LONGEST_HANDOVER
                        || !matches!(sass.op, Op::Other | Op::Converge),
                }
            });
            let awaited = waits.into_iter().flat_map(|(wait, width)| {
                let mut causes = match self.graph.op(wait) {
                    Op::WarpgroupWait => self.matrix_products(wait),
                    _ => self.producers(wait, true),
                };
                causes.retain(|it| {
                    matches!(
                        self.graph.op(it.0),
                        Op::AsyncCopy | Op::BulkStore | Op::WarpgroupMma
                    )
                });
                let causes = normalised(causes, barrier).into_iter();
                causes.map(move |(it, share)| (it, share * width))
            });
            let causes = normalised(awaited.collect(), barrier).into_iter();
            causes.map(move |(it, share)| (it, share * weight))
        };
        barriers.into_iter().flat_map(replace).collect()
    }

    /// An mbarrier's address is not known, so any bulk load that ran may be the one awaited.
    fn bulk_loads(&self) -> Suspects {
        let all = self.executions.iter().copied().enumerate();
        all.filter(|&(index, ran)| ran > 0.0 && self.graph.op(index) == Op::BulkLoad)
            .collect()
    }

    /// Whether a wait on an mbarrier is followed by a use of shared memory. If a bulk load comes
    /// first, the wait was for room to load into.
    fn awaits_data(&self, wait: usize) -> bool {
        let mut pending = VecDeque::from([wait]);
        let mut seen = HashSet::new();
        while let Some(index) = pending.pop_front().filter(|_| seen.len() < LONGEST_SEARCH) {
            match self.graph.op(index) {
                Op::Shared | Op::Mma | Op::WarpgroupMma => return true,
                Op::BulkLoad => return false,
                _ => {}
            }
            let next = self.graph.outgoing(index).filter_map(|edge| edge.to);
            pending.extend(next.filter(|&it| seen.insert(it)));
        }
        false
    }

    /// A `wgmma` or its fence that cannot issue keeps its stall. Any other instruction is waiting
    /// for the latest group of products.
    fn matrix_products(&self, at: usize) -> Suspects {
        if matches!(self.graph.op(at), Op::WarpgroupMma | Op::WarpgroupFence) {
            return Vec::new();
        }
        let group = |(last, weight): (usize, f64)| {
            let earlier = self.search(last, |sass| Step {
                weight: f64::from(sass.op == Op::WarpgroupMma),
                stop: matches!(sass.op, Op::WarpgroupFence | Op::WarpgroupWait),
            });
            let members = earlier
                .into_iter()
                .map(move |(it, width)| (it, width.min(weight)));
            members.chain([(last, weight)])
        };
        self.nearest(at, &[Op::WarpgroupMma], LONGEST_SEARCH)
            .into_iter()
            .flat_map(group)
            .collect()
    }

    /// The branches, calls, reconvergence points and sleeps that lead here, and an instruction
    /// just before that does not know yet where it goes.
    fn branches(&self, at: usize) -> Suspects {
        let late = self.graph.before(at).filter(|&it| self.resolves_late(it));
        let arrivals = self
            .graph
            .incoming(at)
            .map(|it| (it.from, self.traffic[it.id]));
        let steers = |&(from, _): &(usize, f64)| {
            let steers = self.graph.transfers(from)
                || matches!(self.graph.op(from), Op::Converge | Op::Sleep);
            steers && Some(from) != late
        };
        let weight = |it: usize| match self.graph.is_indirect(it) {
            true => (it, self.executions[it] * INDIRECT_WEIGHT),
            false => (it, self.executions[it]),
        };
        arrivals.filter(steers).chain(late.map(weight)).collect()
    }

    /// Whether it is resolved while the warp is still reported at the next address.
    fn resolves_late(&self, index: usize) -> bool {
        self.graph.is_indirect(index) || self.graph.op(index) == Op::Exit
    }

    /// A fetch after a taken branch is that branch's. After falling through it is a cache miss.
    fn fetches(&self, at: usize) -> Suspects {
        let cause = |it: Edge| (if it.taken { it.from } else { at }, self.traffic[it.id]);
        self.graph.incoming(at).map(cause).collect()
    }
}

fn is_long(op: Op) -> bool {
    matches!(
        op,
        Op::Global
            | Op::Local
            | Op::AsyncCopy
            | Op::CommitCopies
            | Op::AwaitPhase
            | Op::BulkLoad
            | Op::BulkStore
    )
}

/// Shares that add up to one. With no suspect, all goes to `fallback`.
fn normalised(mut suspects: Suspects, fallback: usize) -> Suspects {
    suspects.retain(|suspect| suspect.1 > 0.0);
    let total: f64 = suspects.iter().map(|suspect| suspect.1).sum();
    if suspects.is_empty() {
        return vec![(fallback, 1.0)];
    }
    suspects.iter_mut().for_each(|suspect| suspect.1 /= total);
    suspects
}
