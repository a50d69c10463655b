//! Corrects the counts of system calls. They seem slower and fewer in a window, whose breakpoints take
//! far longer than a brief call.

use itertools::Itertools;

use super::{Entry, Kind};
use crate::estimate::allowances::cpu::CALL_NS;
use crate::estimate::cpu::counts::Origin;
use crate::estimate::cpu::job::JobModel;
use crate::profile::Site;
use crate::profile::x86::{Role, X86};
use crate::recording::stays::Amount;

/// Beyond this factor, most calls were another stack's, which no window saw.
const MOST_SCALING: f64 = 8.0;
/// These block once at most, which a large `read` or `write` does not.
const BLOCKING_ONCE: [&str; 9] = [
    "nanosleep",
    "clock_nanosleep",
    "futex",
    "poll",
    "ppoll",
    "select",
    "pselect6",
    "epoll_wait",
    "epoll_pwait",
];

/// Raises the counts of a run's brief calls to the executions of their `syscall` instruction, where
/// those were counted, and those of calls that block to their waits.
pub(super) fn raise(entries: &mut [Entry], job: &JobModel) {
    for (site, stays) in entries.iter_mut().into_group_map_by(|it| it.site) {
        let (calls, waits): (Vec<_>, Vec<_>) =
            stays.into_iter().partition(|it| it.kind == Kind::System);
        let (mut sum, mut blocked) = (Amount::default(), Amount::default());
        calls.iter().for_each(|it| sum += it.amount);
        (waits.iter().filter(|it| it.kind != Kind::Core)).for_each(|it| blocked += it.amount);
        // How often a call that waits is made depends on the run's speed.
        let is_brief = sum.ns < 2.0 * CALL_NS * sum.count && blocked.ns < sum.ns / 4.0;
        let blocks_once = |it: &&mut Entry| {
            (it.call.as_deref()).is_some_and(|call| BLOCKING_ONCE.contains(&call))
        };
        let least = is_brief.then(|| executions(job, site)).flatten();
        let least = least.or(waits.iter().all(blocks_once).then_some(blocked.count));
        let factor = least.map(|it| it / sum.count);
        if let Some(factor) = factor.filter(|it| (1.0..MOST_SCALING).contains(it)) {
            for Entry { amount, .. } in calls {
                (amount.count, amount.returned) = (amount.count * factor, amount.returned * factor);
            }
        }
    }
}

fn executions(job: &JobModel, site: Site) -> Option<f64> {
    let counted = job
        .counts
        .of(site.function)
        .filter(|it| it.work.is_none())?;
    let index = counted.function.index_of(site.address)?;
    let is_sound = job.counts.origin == Origin::Counted
        && job.narrowing.is_none()
        && job.agreement.withheld(site.function).is_none()
        && X86::of(&counted.function.instructions[index]).role == Role::SystemCall;
    is_sound.then(|| counted.executions(index))
}
