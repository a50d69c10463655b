//! From the names that the user typed to the counters that are read.
//!
//! Watching cannot repeat an interval, so everything must be counted at once. A set that does not
//! fit is refused before the program starts, with a split into sets that do.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::events::{self, Event, Group};
use crate::catalog::cpu::CpuQuantity;
use crate::catalog::{Kind, Metric, NameError, search};
use crate::collect::cupti_host::Host;
use crate::recording::watch::{GpuRequest, active_cycles};
use crate::units::Nanos;

/// The defaults, of which those that the machine has are taken.
const CPU_DEFAULTS: [&str; 5] = [
    "task-clock",
    "instructions",
    "ipc",
    "page-faults",
    "context-switches",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CpuPlan {
    /// perf's names.
    pub metrics: Vec<String>,
    /// What they are computed from, software events first.
    pub events: Vec<Event>,
    /// perf events are denied, and the process's CPU clock stands in for `task-clock`.
    pub without_perf: bool,
}

/// The names, sorted by device.
#[derive(Debug, Default)]
pub struct Wanted {
    pub cpu: Vec<&'static str>,
    pub gpu: Vec<Metric>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the {device} cannot count these at the same time, and an interval cannot be replayed; \
     watch them in {} runs:{}",
    .sets.len(),
    .sets.iter().map(|set| format!("\n  -m {}", set.join(","))).collect::<String>()
)]
pub struct TooMany {
    pub device: &'static str,
    /// Each of these has been tried, and fits.
    pub sets: Vec<Vec<String>>,
}

impl TooMany {
    fn check(device: &'static str, sets: impl Iterator<Item = Vec<String>>) -> Result<()> {
        let sets = Vec::from_iter(sets);
        ensure!(sets.len() <= 1, TooMany { device, sets });
        Ok(())
    }
}

impl Wanted {
    /// A name that both devices have, such as `ipc`, means the GPU's if `has_gpu`. A prefix of
    /// `cpu:` or `gpu:` settles it.
    pub fn sort(names: &[String], has_gpu: impl Fn() -> bool) -> Result<Wanted, NameError> {
        let mut wanted = Wanted::default();
        for name in names.iter().map(|name| name.trim().to_lowercase()) {
            let (cpu_only, gpu_only) = (name.strip_prefix("cpu:"), name.strip_prefix("gpu:"));
            let name = cpu_only.or(gpu_only).unwrap_or(&name);
            let cpu = CpuQuantity::all()
                .find(|quantity| quantity.names().any(|own| own.eq_ignore_ascii_case(name)))
                .filter(|_| gpu_only.is_none());
            let gpu =
                Metric::find(name, Kind::Metric).map(|metric| cpu_only.is_none().then_some(metric));
            match (cpu, gpu) {
                (Some(_), Ok(Some(metric))) if has_gpu() => push_new(&mut wanted.gpu, metric),
                (Some(quantity), _) => push_new(&mut wanted.cpu, quantity.name),
                (None, Ok(Some(metric))) => push_new(&mut wanted.gpu, metric),
                (None, Err(removed @ NameError::Removed(_))) => return Err(removed),
                (None, _) => return Err(unknown(name, gpu_only.is_none(), cpu_only.is_none())),
            }
        }
        Ok(wanted)
    }
}

fn unknown(name: &str, cpu: bool, gpu: bool) -> NameError {
    let cpu_names = CpuQuantity::all().map(|quantity| quantity.name);
    let known = (cpu_names.filter(|_| cpu)).chain(search::legacy_names().filter(|_| gpu));
    NameError::Unknown {
        name: name.to_owned(),
        nearest: search::nearest(name, known, 3),
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// First fit: each item joins the first set that still `fits` with it.
pub fn split<T: Clone>(items: &[T], fits: impl Fn(&[T]) -> bool) -> Vec<Vec<T>> {
    if fits(items) {
        return vec![items.to_vec()];
    }
    let mut sets: Vec<Vec<T>> = Vec::new();
    for item in items {
        let with = |set: &Vec<T>| fits(&[set.as_slice(), std::slice::from_ref(item)].concat());
        match sets.iter().position(with) {
            Some(index) => sets[index].push(item.clone()),
            None => sets.push(vec![item.clone()]),
        }
    }
    sets
}

impl CpuPlan {
    pub(crate) fn default_set() -> CpuPlan {
        let available = |name: &&str| trial(&[name]).is_ok_and(|fits| fits);
        let names: Vec<_> = CPU_DEFAULTS.into_iter().filter(available).collect();
        match names.is_empty() {
            true => CpuPlan::without_perf(),
            false => CpuPlan::of(&names),
        }
    }

    pub(crate) fn new(names: &[&'static str]) -> Result<CpuPlan> {
        for &name in names {
            match trial(&[name]) {
                Ok(true) => {}
                Ok(false) => bail!("cannot watch {name}: other perf events hold the PMU"),
                Err(_) if names == [events::TASK_CLOCK.name] => return Ok(CpuPlan::without_perf()),
                Err(error) => bail!("cannot watch {name}: {}", refusal(name, &error)),
            }
        }
        let sets = split(names, |set| trial(set).is_ok_and(|fits| fits));
        TooMany::check("CPU", sets.iter().map(|set| CpuPlan::of(set).metrics))?;
        Ok(CpuPlan::of(names))
    }

    fn of(names: &[&str]) -> CpuPlan {
        let ipc = || vec![events::INSTRUCTIONS, events::CYCLES];
        let of_name = |&name| Event::named(name).map_or_else(ipc, |event| vec![event]);
        let mut events = names.iter().flat_map(of_name).unique().collect_vec();
        events.sort_by_key(|event| event.is_hardware());
        CpuPlan {
            metrics: names.iter().map(|&name| name.to_owned()).collect(),
            events,
            without_perf: false,
        }
    }

    fn without_perf() -> CpuPlan {
        CpuPlan {
            without_perf: true,
            ..CpuPlan::of(&[events::TASK_CLOCK.name])
        }
    }
}

/// Whether the names' events all count at once.
fn trial(names: &[&str]) -> io::Result<bool> {
    let events = CpuPlan::of(names).events;
    let mut kinds = events.chunk_by(|a, b| a.is_hardware() == b.is_hardware());
    kinds.try_fold(true, |fits, events| {
        Ok(fits && Group::trial(events)?.running_ns > 0)
    })
}

fn refusal(name: &str, error: &io::Error) -> String {
    let event = Event::named(name);
    match error.raw_os_error() {
        Some(libc::EACCES) if event.is_some_and(Event::needs_kernel) => {
            "it happens in the Linux kernel, which only a privileged user may watch; run \
             `sudo sysctl kernel.perf_event_paranoid=1`"
                .to_owned()
        }
        Some(libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP) => {
            match Group::trial(&[events::CYCLES]) {
                Ok(_) => "this CPU's PMU does not have that event".to_owned(),
                Err(_) => "this machine has no PMU (`cyclemap doctor` says why); task-clock and \
                           page-faults need none"
                    .to_owned(),
            }
        }
        _ => format!("perf events are denied ({error}); `cyclemap doctor` says why"),
    }
}

/// `host` is for PM sampling on the chip.
pub fn gpu_request(metrics: &[Metric], host: &Host, interval: Nanos) -> Result<GpuRequest> {
    let bases = Vec::from_iter(host.base_metrics()?.into_iter().map(|base| base.0));
    let mut resolved = Vec::new();
    for metric in metrics {
        let counters = counters_of(metric, host, &bases)?;
        let passes = host.passes(&counters)?;
        if passes > 1 {
            let name = &metric.name;
            bail!(
                "{name} alone takes {passes} passes, so it cannot be watched over time; \
                     `cyclemap nvprof --metrics {name} PROGRAM` measures it for each kernel"
            );
        }
        resolved.push((metric.name.clone(), counters));
    }
    let plan_of = |set: &[(String, Vec<String>)]| GpuRequest {
        interval,
        metrics: set.iter().map(|(name, _)| name.clone()).collect(),
        counters: set.iter().flat_map(|it| it.1.clone()).unique().collect(),
        without_kernels: false,
    };
    let sets = split(&resolved, |set| {
        host.passes(&plan_of(set).counters)
            .is_ok_and(|passes| passes == 1)
    });
    TooMany::check("GPU", sets.iter().map(|set| plan_of(set).metrics))?;
    Ok(plan_of(&resolved))
}

fn counters_of(metric: &Metric, host: &Host, bases: &[String]) -> Result<Vec<String>> {
    // The catalogue's names are in lower case, and a few of CUPTI's are not.
    let spelt = |counter: &str| {
        let base = search::base_name(counter);
        let own = bases.iter().find(|own| own.eq_ignore_ascii_case(base));
        own.map_or(base, String::as_str).to_owned() + &counter[base.len()..]
    };
    let formula = metric.formula(|counter| host.accepts(&spelt(counter)));
    let formula = formula.with_context(|| {
        let name = &metric.name;
        let near = search::nearest(search::base_name(name), bases.iter().map(String::as_str), 3);
        let near = match near.is_empty() {
            true => String::new(),
            false => format!(" (the nearest that it can are {})", near.join(", ")),
        };
        format!(
            "this GPU cannot sample {name} over time{near}; `cyclemap metrics {name}` explains \
             the name, and `cyclemap nvprof --metrics` measures more, for each kernel"
        )
    })?;
    let mut counters: Vec<_> = formula.counters().into_iter().map(spelt).collect();
    // They cost nothing more, and tell a ratio of 0 from one that has no value.
    let denominators: Vec<_> = counters.iter().filter_map(|it| active_cycles(it)).collect();
    counters.extend(denominators.into_iter().filter(|it| host.accepts(it)));
    Ok(counters)
}
