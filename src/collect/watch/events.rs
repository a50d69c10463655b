//! The CPU's counters, through `perf_event_open`.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use perf_event_open_sys::bindings as perf;

/// The PMUs of a CPU with two kinds of core. An event counts on only one of them.
const HYBRID_PMUS: [&str; 2] = ["cpu_core", "cpu_atom"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// As perf spells it.
    pub name: &'static str,
    kind: u32,
    config: u32,
}

const fn hardware(name: &'static str, config: u32) -> Event {
    let kind = perf::PERF_TYPE_HARDWARE;
    Event { name, kind, config }
}

const fn cache_reads(name: &'static str, cache: u32, result: u32) -> Event {
    let kind = perf::PERF_TYPE_HW_CACHE;
    let config = cache | perf::PERF_COUNT_HW_CACHE_OP_READ << 8 | result << 16;
    Event { name, kind, config }
}

const fn software(name: &'static str, config: u32) -> Event {
    let kind = perf::PERF_TYPE_SOFTWARE;
    Event { name, kind, config }
}

const ACCESS: u32 = perf::PERF_COUNT_HW_CACHE_RESULT_ACCESS;
const MISS: u32 = perf::PERF_COUNT_HW_CACHE_RESULT_MISS;

pub(crate) const CYCLES: Event = hardware("cycles", perf::PERF_COUNT_HW_CPU_CYCLES);
pub(crate) const INSTRUCTIONS: Event = hardware("instructions", perf::PERF_COUNT_HW_INSTRUCTIONS);
pub const TASK_CLOCK: Event = software("task-clock", perf::PERF_COUNT_SW_TASK_CLOCK);
pub(crate) const CPU_CLOCK: Event = software("cpu-clock", perf::PERF_COUNT_SW_CPU_CLOCK);
pub(crate) const SWITCHES: Event =
    software("context-switches", perf::PERF_COUNT_SW_CONTEXT_SWITCHES);
const MIGRATIONS: Event = software("cpu-migrations", perf::PERF_COUNT_SW_CPU_MIGRATIONS);

#[rustfmt::skip]
const EVENTS: [Event; 21] = [
    CYCLES, INSTRUCTIONS, TASK_CLOCK, CPU_CLOCK, SWITCHES, MIGRATIONS,
    hardware("ref-cycles", perf::PERF_COUNT_HW_REF_CPU_CYCLES),
    hardware("branches", perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    hardware("branch-misses", perf::PERF_COUNT_HW_BRANCH_MISSES),
    hardware("cache-references", perf::PERF_COUNT_HW_CACHE_REFERENCES),
    hardware("cache-misses", perf::PERF_COUNT_HW_CACHE_MISSES),
    hardware("stalled-cycles-frontend", perf::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    hardware("stalled-cycles-backend", perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    cache_reads("L1-dcache-loads", perf::PERF_COUNT_HW_CACHE_L1D, ACCESS),
    cache_reads("L1-dcache-load-misses", perf::PERF_COUNT_HW_CACHE_L1D, MISS),
    cache_reads("LLC-loads", perf::PERF_COUNT_HW_CACHE_LL, ACCESS),
    cache_reads("LLC-load-misses", perf::PERF_COUNT_HW_CACHE_LL, MISS),
    cache_reads("dTLB-load-misses", perf::PERF_COUNT_HW_CACHE_DTLB, MISS),
    software("page-faults", perf::PERF_COUNT_SW_PAGE_FAULTS),
    software("minor-faults", perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    software("major-faults", perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
];

impl Event {
    pub fn named(name: &str) -> Option<Event> {
        EVENTS.into_iter().find(|event| event.name == name)
    }

    pub fn is_hardware(self) -> bool {
        self.kind != perf::PERF_TYPE_SOFTWARE
    }

    /// Events are counted in user mode, which needs no privilege. The scheduler's happen only in
    /// the kernel: so restricted, they would open, and read zero.
    pub(crate) fn needs_kernel(self) -> bool {
        [SWITCHES, MIGRATIONS].contains(&self)
    }

    /// `pmu` is the type of one of a hybrid CPU's PMUs, or 0.
    pub(crate) fn attributes(self, pmu: u64) -> perf::perf_event_attr {
        let mut attributes = perf::perf_event_attr {
            size: perf::PERF_ATTR_SIZE_VER5,
            type_: self.kind,
            config: u64::from(self.config) | pmu << perf::PERF_PMU_TYPE_SHIFT,
            ..Default::default()
        };
        attributes.set_exclude_kernel(u64::from(!self.needs_kernel()));
        attributes.set_exclude_hv(1);
        attributes
    }
}

/// Opens an event on a process, or with 0 on the calling thread.
pub fn open(
    mut attributes: perf::perf_event_attr,
    pid: u32,
    leader: Option<&File>,
) -> io::Result<File> {
    let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid for the call, and hold no pointers.
    let descriptor = unsafe {
        perf_event_open_sys::perf_event_open(&mut attributes, pid as i32, -1, leader, flags)
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Events of one kind, hardware or software, that count and are read together.
pub struct Group {
    /// The events on each PMU. The first leads.
    copies: Vec<Vec<File>>,
}

/// Totals since the group was enabled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The time for which the threads ran, and the part of it in which the events were counted.
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub counts: Vec<u64>,
}

impl Group {
    /// Counts a process, with its future threads and children, from its next `exec`.
    pub(crate) fn from_exec(events: &[Event], pid: u32) -> io::Result<Group> {
        Group::open(events, pid, |leader| {
            leader.set_disabled(1);
            leader.set_enable_on_exec(1);
        })
    }

    /// Counts this thread for a moment, to see whether the events work together.
    pub fn trial(events: &[Event]) -> io::Result<Reading> {
        let group = Group::open(events, 0, |leader| leader.set_disabled(1))?;
        for copy in &group.copies {
            // SAFETY: the descriptor is an open perf event.
            unsafe { perf_event_open_sys::ioctls::ENABLE(copy[0].as_raw_fd(), 0) };
        }
        std::hint::black_box((0..100_000u64).map(std::hint::black_box).sum::<u64>());
        group.read()
    }

    fn open(
        events: &[Event],
        pid: u32,
        lead: impl Fn(&mut perf::perf_event_attr),
    ) -> io::Result<Group> {
        let open_on = |pmu| {
            let mut files = Vec::new();
            for event in events {
                let mut attributes = event.attributes(pmu);
                attributes.set_inherit(1);
                attributes.read_format = u64::from(
                    perf::PERF_FORMAT_GROUP
                        | perf::PERF_FORMAT_TOTAL_TIME_ENABLED
                        | perf::PERF_FORMAT_TOTAL_TIME_RUNNING,
                );
                if files.is_empty() {
                    lead(&mut attributes);
                }
                files.push(open(attributes, pid, files.first())?);
            }
            Ok(files)
        };
        let hybrid = hybrid_pmus();
        let pmus = match events.first() {
            None => Vec::new(),
            Some(event) if event.is_hardware() && !hybrid.is_empty() => hybrid,
            Some(_) => vec![0],
        };
        let copies = pmus.into_iter().map(open_on).collect::<io::Result<_>>()?;
        Ok(Group { copies })
    }

    pub(crate) fn read(&self) -> io::Result<Reading> {
        let mut total = Reading::default();
        for copy in &self.copies {
            // The number of events, the two times, and the counts.
            let mut words = vec![[0; 8]; 3 + copy.len()];
            (&copy[0]).read_exact(words.as_flattened_mut())?;
            let words: Vec<u64> = words.into_iter().map(u64::from_ne_bytes).collect();
            total.enabled_ns = total.enabled_ns.max(words[1]);
            total.running_ns += words[2];
            total.counts.resize(copy.len(), 0);
            for (sum, count) in total.counts.iter_mut().zip(&words[3..]) {
                *sum += count;
            }
        }
        Ok(total)
    }
}

impl Reading {
    /// What was counted since `earlier`. If other events had the PMU for part of that time, the
    /// counts are NaN: scaling them up would be a guess. `None` if the totals have shrunk, which
    /// they do for a moment while an exiting thread's share moves to its parent.
    pub fn since(&self, earlier: &Reading) -> Option<Vec<f64>> {
        let enabled = self.enabled_ns.checked_sub(earlier.enabled_ns)?;
        let running = self.running_ns.checked_sub(earlier.running_ns)?;
        let whole = running as f64 >= 0.98 * enabled as f64;
        let before = earlier.counts.iter().chain(std::iter::repeat(&0));
        let counts = self.counts.iter().zip(before).map(|(now, before)| {
            let count = now.checked_sub(*before)?;
            Some(if whole { count as f64 } else { f64::NAN })
        });
        counts.collect()
    }
}

fn hybrid_pmus() -> Vec<u64> {
    let pmu_type = |name| {
        let path = format!("/sys/bus/event_source/devices/{name}/type");
        std::fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    HYBRID_PMUS.into_iter().filter_map(pmu_type).collect()
}
