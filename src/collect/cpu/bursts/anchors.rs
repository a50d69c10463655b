//! The anchors of one process: where they may go, when they are armed, and what they have counted.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::anchor::Anchor;
use super::choice::{History, Summary};
use super::code::{Code, overlap};
use super::entries::{Entries, prologue};
use crate::collect::cpu::procfs::Stat;
use crate::collect::cpu::records::Task;
use crate::recording::bursts::Hits;
use crate::units::{Nanos, RuntimeAddress};

const MOST_IN_USE: usize = 56;
const ENTRIES_AT_ONCE: usize = 8;
/// Trampolines stay mapped, since a thread may be in one.
const MOST_PLACED: usize = 400;
/// The share of the process's time that one anchor may take, and that all may. Beyond it they rest.
const OVERHEAD_OF_ONE: f64 = 0.02;
const OVERHEAD_OF_ALL: f64 = 0.02;
/// The same for the time of its own code. It is low, since a hit can also cost a mispredicted branch.
const LOCAL_OVERHEAD: f64 = 0.007;
/// A rest is at most this many times the stretch before it. An anchor that would still cost too much goes.
const LONGEST_REST: f64 = 10.0;
const UNBEARABLE: f64 = 0.4;
/// A null pointer with an offset must still fault, and the heap and the stack must be able to grow.
const LOWEST_ADDRESS: u64 = 1 << 20;
const ROOM_TO_GROW: u64 = 64 << 30;
const STACK_ROOM: u64 = 4 << 30;

#[derive(Default)]
pub struct Anchors {
    placed: Vec<Placed>,
    /// Those that have been chosen, and wait for a stopped thread to map their memory.
    pub wanted: Vec<Anchor>,
    pub history: History,
    /// Of that history. `None` before the first burst.
    summary: Option<Summary>,
    /// The best anchor for the code that starts at each address.
    plans: FxHashMap<u64, Option<Anchor>>,
    pub entries: Entries,
    /// When the counters were last read, and the process's CPU time then.
    read: (Nanos, Nanos),
}

struct Placed {
    anchor: Anchor,
    state: State,
    /// What it added to the time of the process when it was last armed, and to that of its own code.
    overhead: f64,
    local_overhead: f64,
    /// The function whose calls it counts.
    function: Option<Range<u64>>,
    last_hit: Nanos,
    relieved_until: Nanos,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// With the hits that have been reported.
    Armed(u64),
    RestsUntil(Nanos),
    Retired,
}

impl Anchors {
    fn in_use(&self) -> impl Iterator<Item = &Anchor> {
        let placed = self.placed.iter().filter(|it| it.state != State::Retired);
        placed.map(|it| &it.anchor)
    }

    pub fn last_read(&self) -> Nanos {
        self.read.0
    }

    pub fn has_placed(&self) -> bool {
        !self.placed.is_empty()
    }

    /// Where the program is, for a thread that is in a trampoline.
    pub fn own_address(&self, rip: u64) -> Option<u64> {
        let mut anchors = self.placed.iter().map(|it| &it.anchor);
        Some(
            anchors
                .find(|it| it.code().contains(&rip))?
                .own_address(rip),
        )
    }

    /// Looks at the bursts so far for anchors to want.
    pub fn choose(&mut self, code: &mut Code, task: Task) {
        if self.placed.len() >= MOST_PLACED {
            return;
        }
        let summary = self.history.summary();
        for placed in self.placed.iter_mut().filter(|it| it.function.is_none()) {
            let overhead = summary.overhead(placed.anchor.address(), placed.anchor.hit_ns());
            placed.local_overhead = overhead.unwrap_or(placed.local_overhead);
        }
        let present = Vec::from_iter(self.in_use().cloned());
        let heap = Stat::of(task.pid).unwrap_or_default().heap_start;
        let plan = |range: Range<u64>| {
            let find = || best_in(code, task, range.clone(), heap);
            let anchor = self.plans.entry(range.start).or_insert_with(find).clone()?;
            let is_apart = present.iter().all(|it| !clash(it, &anchor));
            is_apart.then(|| (anchor.clone(), anchor.hit_ns()))
        };
        let scaling = self
            .placed
            .iter()
            .filter(|it| it.state != State::Retired && it.function.is_none());
        let chosen = summary.choose(scaling.map(|it| it.anchor.address()), plan);
        self.wanted.extend(chosen);

        self.summary = Some(summary);
    }

    /// Looks at the samples so far for functions whose calls are to be counted.
    pub fn choose_entries(&mut self, code: &mut Code, task: Task) {
        let wanted = self.entries.wanted(code, task);
        if wanted.is_empty() || self.summary.is_none() || self.placed.len() >= MOST_PLACED {
            return;
        }
        let heap = Stat::of(task.pid).unwrap_or_default().heap_start;
        for function in wanted.into_iter().take(ENTRIES_AT_ONCE) {
            let is_cheap = |it: &Anchor| {
                self.summary
                    .iter()
                    .all(|bursts| bursts.can_afford(it.address(), it.hit_ns()))
            };
            let anchor = prologue(code, &function)
                .and_then(|it| best_in(code, task, it, heap))
                .filter(is_cheap);
            self.entries
                .chosen
                .insert(function, anchor.as_ref().map(Anchor::address));
            self.wanted.extend(anchor);
        }
    }

    /// Takes an anchor whose memory is ready, or could not be had. It is armed at the next reading.
    pub fn settle(&mut self, anchor: Anchor, is_ready: bool, now: Nanos) {
        let is_this = |plan: &Anchor| plan.address() == anchor.address();
        if !is_ready || self.in_use().any(|it| clash(it, &anchor)) {
            return (self.plans.values_mut()).for_each(|plan| _ = plan.take_if(|it| is_this(it)));
        }
        self.placed.retain(|it| it.anchor.code() != anchor.code());
        let function = self
            .entries
            .chosen
            .iter()
            .find(|it| *it.1 == Some(anchor.address()));
        self.placed.push(Placed {
            function: function.map(|it| it.0.clone()),
            local_overhead: 0.0,
            anchor,
            state: State::RestsUntil(now),
            overhead: 0.0,
            last_hit: now,
            relieved_until: now,
        });
    }

    /// The hits since the last reading, and when that was. Then arms and disarms as is due. `cpu`
    /// is the process's CPU time.
    pub fn read(
        &mut self,
        code: &mut Code,
        now: Nanos,
        cpu: Nanos,
    ) -> (Nanos, Vec<Hits<RuntimeAddress>>) {
        let (since, cpu_before) = std::mem::replace(&mut self.read, (now, cpu));
        let in_use = self.placed.iter().filter(|it| it.state != State::Retired);
        let overhead_of_all: f64 = in_use
            .clone()
            .map(|it| it.overhead.min(OVERHEAD_OF_ONE))
            .sum();
        let allowed = OVERHEAD_OF_ONE / (overhead_of_all / OVERHEAD_OF_ALL).max(1.0);
        let is_crowded = in_use.clone().count() > MOST_IN_USE;
        let mut idlest = in_use.map(|it| it.last_hit).min().filter(|_| is_crowded);
        let mut all = Vec::new();
        for placed in &mut self.placed {
            let anchor = &placed.anchor;
            match placed.state {
                State::Armed(before) => {
                    let Some(total) = anchor.hits(code) else {
                        continue;
                    };
                    let (hits, hit_ns) = (total.wrapping_sub(before), anchor.hit_ns());
                    let function = placed.function.as_ref();
                    let place = RuntimeAddress(function.map_or(anchor.address(), |it| it.start));
                    let function_bytes = function.map(|it| (it.end - it.start) as u32);
                    all.push(Hits {
                        place,
                        hits,
                        hit_ns,
                        function_bytes,
                    });
                    // The kernel adds up the time of running threads only at its ticks.
                    let spent = cpu
                        .since(cpu_before)
                        .max(now.since(since))
                        .as_f64()
                        .max(1.0);
                    placed.overhead = hits as f64 * f64::from(hit_ns) / spent;
                    if let Some(share) = function
                        .map(|it| self.entries.share(it))
                        .filter(|&it| it > 0.0)
                    {
                        placed.local_overhead =
                            placed.local_overhead.midpoint(placed.overhead / share);
                    }
                    let excess =
                        (placed.overhead / allowed).max(placed.local_overhead / LOCAL_OVERHEAD);
                    let rest = now.since(since).as_f64() * (excess - 1.0).min(LONGEST_REST);
                    placed.state = State::Armed(total);
                    if placed.overhead.max(placed.local_overhead) > UNBEARABLE
                        || idlest.take_if(|it| *it == placed.last_hit).is_some()
                    {
                        self.plans.values_mut().for_each(|plan| {
                            plan.take_if(|it| hits > 0 && it.address() == anchor.address());
                        });
                        placed.disarm(code, State::Retired);
                    } else if rest > 0.0 || placed.relieved_until > now {
                        placed.disarm(code, State::RestsUntil(Nanos(now.0 + rest as u64)));
                    }
                    placed.last_hit = if hits > 0 { now } else { placed.last_hit };
                }
                State::RestsUntil(time) if time.max(placed.relieved_until) <= now => {
                    let armed = anchor
                        .hits(code)
                        .filter(|_| anchor.set_armed(code, true).is_some());
                    placed.state = armed.map_or(State::Retired, State::Armed);
                }
                _ => {}
            }
        }
        (since, all)
    }

    /// Lets those in the code of the last burst rest from the next reading on.
    pub fn relieve(&mut self, until: Nanos) {
        let ran = self
            .placed
            .iter_mut()
            .filter(|it| self.history.just_ran(it.anchor.address()));
        ran.for_each(|placed| placed.relieved_until = until);
    }

    /// Gives up those in some code for good.
    pub fn retire(&mut self, code: &mut Code, range: &Range<u64>) {
        self.plans.retain(|start, _| !range.contains(start));
        self.wanted.retain(|it| !range.contains(&it.address()));
        let within = self
            .placed
            .iter_mut()
            .filter(|it| range.contains(&it.anchor.address()));
        within.for_each(|placed| placed.disarm(code, State::Retired));
    }
}

impl Placed {
    fn disarm(&mut self, code: &mut Code, state: State) {
        if let State::Armed(_) = std::mem::replace(&mut self.state, state) {
            self.anchor.set_armed(code, false);
        }
    }
}

fn cores() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

fn clash(a: &Anchor, b: &Anchor) -> bool {
    overlap(&a.footprint(), &b.footprint()) || overlap(&a.range(), &b.range())
}

/// The cheapest anchor among some instructions that run equally often.
fn best_in(code: &mut Code, task: Task, range: Range<u64>, heap: u64) -> Option<Anchor> {
    const MOST_TRIED: usize = 40;
    let cores = cores();
    let (mut address, mut anchors) = (range.start, Vec::new());
    for _ in 0..MOST_TRIED {
        let Some(decoded) = code.decode(task, address).filter(|_| address < range.end) else {
            break;
        };
        let mut ways = Anchor::at(code, task, address, cores).into_iter();
        anchors.extend(ways.find(|it| is_vacant(code, &it.range(), heap) || it.is_there(code)));
        address = decoded.instruction.next_ip();
    }
    let best = anchors
        .into_iter()
        .min_by(|a, b| a.hit_ns().total_cmp(&b.hit_ns()))?;
    code.function(task, best.address()).and(Some(best))
}

fn is_vacant(code: &Code, range: &Range<u64>, heap: u64) -> bool {
    let above = code
        .regions
        .partition_point(|it| it.range.end <= range.start);
    let is_clear = code.regions.get(above).is_some_and(|above| {
        let room = if above.path == b"[stack]" {
            STACK_ROOM
        } else {
            0
        };
        range.end.saturating_add(room) <= above.range.start
    });
    is_clear
        && range.start >= LOWEST_ADDRESS
        && heap != 0
        && !overlap(range, &(heap..heap + ROOM_TO_GROW))
}
