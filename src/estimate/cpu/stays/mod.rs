//! System time and waiting, by stack and by own line.
//!
//! Each thread's system time is known, and timed calls only divide it. If they add up to it within
//! their error, they are scaled to it. Otherwise the rest is on no line, and raises every upper end.

mod counts;
mod findings;
mod idle;
mod kind;
mod listing;
mod times;

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::CpuModel;
use super::activity::plain_name;
use super::job::{JobModel, TimedRun};
use super::tallies::instruction_start;
use crate::estimate::OwnCode;
use crate::estimate::allowances::cpu::{CALL_NS, TIMED_CALLS};
use crate::estimate::interval::Z95;
use crate::profile::x86::{Role, X86};
use crate::profile::{CodeKind, FunctionId, Profile, Site, StackFrame, StackId, StackTable};
use crate::recording::stays::{Amount, Cause};
pub use findings::StayFinding;
pub use kind::Kind;
pub(crate) use listing::{StayRow, StaySummary};
pub use times::StayTimes;

/// The stays of one thread in one run that share a stack, a cause and a kind.
#[derive(Clone)]
pub(super) struct Entry {
    job: usize,
    /// `None` for imported samples of the kernel.
    run: Option<usize>,
    thread: u32,
    site: Site,
    caller: Option<StackId>,
    owner: Option<Site>,
    /// The system call, or `page fault`.
    call: Option<Cow<'static, str>>,
    pub kind: Kind,
    /// Its part of the mean run.
    amount: Amount,
    /// The share of that which scaling added, and which may be another stack's.
    added: f64,
    /// As much of it as lengthened the run.
    pub weight_ns: f64,
}

#[derive(Default)]
pub(super) struct Stays {
    /// Whether every timed job has them.
    is_known: bool,
    /// Imported samples of the kernel say nothing of waiting.
    has_waits: bool,
    entries: Vec<Entry>,
    /// Those of all runs. A call is at the start of its instruction here.
    callers: StackTable,
    /// Indices into those, by the own line's call.
    owned: FxHashMap<FunctionId, BTreeMap<u64, Vec<usize>>>,
    /// Of system time, and then of waiting: all of it, and the part that is in no entry.
    whole_ns: [f64; 2],
    unplaced_ns: [f64; 2],
    /// The system time that scaling added to entries.
    added_ns: f64,
}

/// Bursts map their memory from a stub in the vDSO, and stop in their copy of the code by `getpid`.
fn is_for_bursts(site: Site, cause: Cause, profile: &Profile) -> bool {
    use syscalls::Sysno::{getpid, mmap, mprotect, munmap};
    let (Cause::Call(number), Some(function)) = (cause, profile.functions.get(&site.function))
    else {
        return false;
    };
    match syscalls::Sysno::new(number.into()) {
        Some(mmap | mprotect | munmap) => &*function.module.name == "[vdso]",
        Some(getpid) => function.kind == CodeKind::Jit,
        _ => false,
    }
}

impl Stays {
    fn of(model: &CpuModel) -> Self {
        let mut stays = Stays {
            is_known: model.timed_jobs().next().is_some(),
            has_waits: true,
            ..Stays::default()
        };
        let timed = model.jobs.iter().enumerate();
        for (index, job) in timed.filter(|it| !it.1.runs.is_empty()) {
            let is_watched = job.runs.iter().all(|it| it.timing.stays.is_some());
            if is_watched {
                (0..job.runs.len()).for_each(|run| stays.add_run(job, (index, run), model.own()));
            }
            stays.has_waits &= is_watched;
            stays.is_known &= is_watched || stays.add_kernel_samples(job, index, model);
        }
        if !stays.is_known {
            return Stays::default();
        }
        for (index, entry) in stays.entries.iter().enumerate() {
            if let Some(Site { function, address }) = entry.owner {
                let calls = stays.owned.entry(function).or_default();
                calls.entry(address.0).or_default().push(index);
            }
        }
        stays
    }

    fn add_run(&mut self, job: &JobModel, (index, run): (usize, usize), own: &OwnCode) {
        let (timed, profile) = (&job.runs[run], job.profile);
        let Some(recorded) = &timed.timing.stays else {
            return;
        };
        let threads = (0..).zip(&timed.timing.threads);
        let mut threads = Vec::from_iter(threads.filter(|it| timed.selects(it.1)));
        let is_credible = |it: Amount| [it.ns, it.variance, it.count].map(f64::is_finite);
        let selected = recorded.all.iter().filter(|stay| {
            is_credible(stay.amount) == [true; 3]
                && stay.amount.ns > 0.0
                && !is_for_bursts(stay.site, stay.cause, profile)
                && threads.iter().any(|it| it.0 == stay.thread)
        });
        let moved = self.add_callers(profile, &recorded.callers);
        let mut entries = Vec::from_iter(selected.map(|stay| {
            let caller = stay.caller.and_then(|it| *moved.get(it.0 as usize)?);
            let site = instruction_start(profile, stay.site);
            let frames = || frames(site, &self.callers, caller);
            let inside = frames().take_while(|it| own.site_of(profile, it).is_none());
            // What was inlined into the own line is inside it too.
            let inside = frames().take(inside.count() + 1);
            Entry {
                job: index,
                run: Some(run),
                thread: stay.thread,
                site,
                caller,
                owner: owner(job, own, frames()),
                call: match stay.cause {
                    Cause::Call(it) => syscalls::Sysno::new(it.into()).map(|it| it.name().into()),
                    Cause::PageFault => Some("page fault".into()),
                    Cause::Other => None,
                },
                kind: Kind::of((stay.cause, stay.state), inside, profile),
                amount: stay.amount,
                added: 0.0,
                weight_ns: 0.0,
            }
        }));
        let share = 1.0 / job.runs.len() as f64;
        for &(thread, times) in &threads {
            let system_ns = times.system.map(|it| it.as_f64() * native_share(timed));
            let waiting_ns = (times.lifetime.zip(times.cpu)).map(|it| it.0.since(it.1).as_f64());
            let own = entries.iter_mut().filter(|it| it.thread == thread);
            let (mut calls, waits): (Vec<_>, Vec<_>) = own.partition(|it| it.kind == Kind::System);
            let waited_ns = waits.iter().map(|it| it.amount.ns).sum();
            let placed_ns = [fit(&mut calls, system_ns), waited_ns];
            for (part, whole_ns) in [system_ns, waiting_ns].into_iter().enumerate() {
                let whole_ns = whole_ns.unwrap_or(0.0).max(placed_ns[part]);
                self.whole_ns[part] += share * whole_ns;
                self.unplaced_ns[part] += share * (whole_ns - placed_ns[part]);
            }
        }
        counts::raise(&mut entries, job);
        idle::leave_out_tools(&mut entries, &mut threads, (job, timed, own));
        let holding_up = idle::mark(&mut entries, &threads);
        if let Some(narrowing) = &job.narrowing {
            let matches = |it: StackFrame| {
                it.site()
                    .is_some_and(|it| narrowing.matching.contains(&it.function))
            };
            entries.retain(|it| frames(it.site, &self.callers, it.caller).any(matches));
        }
        for entry in &mut entries {
            entry.amount = entry.amount.scaled(share);
            self.added_ns += entry.added * entry.amount.ns;
            entry.weight_ns = match entry.kind {
                Kind::System => entry.amount.ns,
                kind => entry.amount.ns * holding_up * f64::from(kind.is_blocked()),
            };
        }
        self.entries.append(&mut entries);
    }

    /// Merges a table of stacks into its own, and gives each one's place there.
    fn add_callers(&mut self, profile: &Profile, table: &StackTable) -> Vec<Option<StackId>> {
        let mut moved = Vec::<Option<StackId>>::new();
        for id in table.ids() {
            moved.push(table.get(id).map(|(frame, caller)| {
                let call = frame.site().map(|it| instruction_start(profile, it));
                let frame = call.map_or_else(|| frame.clone(), StackFrame::Native);
                self.callers
                    .push(caller.and_then(|it| moved[it.0 as usize]), frame)
            }));
        }
        moved
    }

    /// Tells whether there are any.
    fn add_kernel_samples(&mut self, job: &JobModel, index: usize, model: &CpuModel) -> bool {
        let (before, profile) = (self.entries.len(), job.profile);
        let is_kernel = |id: FunctionId| {
            (profile.functions.get(&id)).is_some_and(|it| it.kind == CodeKind::System)
        };
        if !job.landed.keys().any(|&id| is_kernel(id)) {
            return false;
        }
        let (stacks, callers) = (job.tallies.stacks.iter(), &job.tallies.callers);
        let moved = self.add_callers(profile, callers);
        for (key, tally) in stacks.filter(|it| is_kernel(it.0.site.function)) {
            let Some(ns) = job.ns(tally) else { continue };
            // Only the wrapper's name says which call it was.
            let wrapper = callers.calls(key.caller).next().filter(|&site| {
                (profile.instruction(site)).is_some_and(|it| X86::of(it).role == Role::SystemCall)
            });
            let name = wrapper.and_then(|it| profile.functions.get(&it.function)?.name.as_deref());
            self.whole_ns[0] += ns;
            self.entries.push(Entry {
                job: index,
                run: None,
                thread: 0,
                site: key.site,
                caller: key.caller.and_then(|it| moved[it.0 as usize]),
                owner: owner(job, model.own(), frames(key.site, callers, key.caller)),
                call: name.map(|it| plain_name(it).trim_start_matches("libc_").to_owned().into()),
                kind: Kind::System,
                amount: Amount {
                    ns,
                    variance: ns * ns / tally.samples.max(1) as f64,
                    ..Amount::default()
                },
                added: 0.0,
                weight_ns: ns,
            });
        }
        self.entries.len() > before
    }
}

fn frames(
    site: Site,
    callers: &StackTable,
    caller: Option<StackId>,
) -> impl Iterator<Item = StackFrame> {
    std::iter::once(StackFrame::Native(site)).chain(callers.frames(caller).cloned())
}

fn owner(
    job: &JobModel,
    own: &OwnCode,
    mut frames: impl Iterator<Item = StackFrame>,
) -> Option<Site> {
    (!own.is_empty()).then_some(())?;
    frames.find_map(|it| own.site_of(job.profile, &it))
}

/// The share of a thread's CPU time that is not the sampling interrupts'.
fn native_share(run: &TimedRun) -> f64 {
    let sampled_ns = run.timing.ns_per_weight.map(|ns| ns * run.weight());
    let both = sampled_ns.zip(run.interrupts_ns());
    both.map_or(1.0, |(ns, interrupts)| (ns + 1.0) / (ns + interrupts + 1.0))
}

/// Scales a thread's timed calls to its system time if they explain that, and gives their sum.
fn fit(calls: &mut [&mut Entry], system_ns: Option<f64>) -> f64 {
    let mut sum = Amount::default();
    calls.iter().for_each(|it| sum += it.amount);
    let most_ns = sum.ns * (1.0 + TIMED_CALLS) + Z95 * sum.variance.sqrt() + sum.count * CALL_NS;
    let Some(system_ns) = system_ns.filter(|&it| it <= most_ns && sum.ns > 0.0) else {
        return sum.ns;
    };
    for call in calls {
        call.amount = call.amount.scaled(system_ns / sum.ns);
        call.added = (1.0 - sum.ns / system_ns.max(1.0)).max(0.0);
    }
    system_ns
}
