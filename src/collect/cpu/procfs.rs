//! What `/proc` and `/sys` tell of processes and cores. A task can end at any moment, so
//! everything here can be absent.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::str::FromStr;

use super::recorder::Recorder;
use super::records::{Change, Identity, Map, Task};
use crate::units::{FileOffset, Nanos, RuntimeAddress};

/// The number that a file holds.
pub(crate) fn number<T: FromStr>(path: &str) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The cores in a file that reads like `0-3,8`.
pub(crate) fn core_list(path: &str) -> Option<Vec<u32>> {
    parse_cores(&fs::read_to_string(path).ok()?)
}

/// The cores that a process's first thread may run on.
pub(crate) fn allowed_cores(pid: u32) -> Option<Vec<u32>> {
    parse_cores(&status_field(pid, "Cpus_allowed_list")?)
}

fn parse_cores(list: &str) -> Option<Vec<u32>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

pub(crate) fn task_file(Task { pid, tid }: Task, name: &str) -> String {
    format!("/proc/{pid}/task/{tid}/{name}")
}

pub(crate) fn tasks(pid: u32) -> Vec<Task> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    let tids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    tids.map(|tid| Task { pid, tid }).collect()
}

/// A number in `/proc/PID/status`, such as `Tgid`.
pub(crate) fn status_number(pid: u32, name: &str) -> Option<u32> {
    status_field(pid, name)?.parse().ok()
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value?.split_whitespace().next().map(str::to_owned)
}

/// Whether a thread has or wants a core.
pub(crate) fn is_runnable(task: Task) -> bool {
    status_field(task.tid, "State").is_some_and(|state| state == "R")
}

/// The time that a thread has spent on a core.
pub(crate) fn cpu_time(task: Task) -> Option<Nanos> {
    parse_cpu_time(&fs::read(task_file(task, "schedstat")).ok()?)
}

pub(crate) fn parse_cpu_time(schedstat: &[u8]) -> Option<Nanos> {
    str::from_utf8(schedstat)
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()
        .map(Nanos)
}

/// Some fields of a `stat` file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stat {
    pub state: char,
    pub parent: u32,
    /// In whole ticks of 10 ms.
    pub user: Nanos,
    pub system: Nanos,
    pub threads: u32,
    pub core: u32,
}

impl Stat {
    pub(crate) fn of(pid: u32) -> Option<Stat> {
        Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Stat> {
        // The second field is the name in parentheses, which may hold anything.
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        let field = |number: usize| fields.get(number - 3);
        let ticks = |number| Some(Nanos(field(number)?.parse::<u64>().ok()? * 10_000_000));
        Some(Stat {
            state: field(3)?.parse().ok()?,
            parent: field(4)?.parse().ok()?,
            user: ticks(14)?,
            system: ticks(15)?,
            threads: field(20)?.parse().ok()?,
            core: field(39)?.parse().ok()?,
        })
    }
}

/// Tells the recorder of a thread that it did not see being named.
pub(crate) fn introduce_thread(recorder: &mut Recorder, task: Task, exec: bool) {
    let name = fs::read(task_file(task, "comm")).unwrap_or_default();
    let name = name.trim_ascii_end();
    recorder.change(Nanos(0), &Change::Name { task, name, exec });
}

/// Tells the recorder of a process's mappings as they are now.
pub(crate) fn introduce_mappings(recorder: &mut Recorder, task: Task) {
    let maps = fs::read(task_file(task, "maps")).unwrap_or_default();
    for map in executable_maps(task.pid, &maps) {
        recorder.change(Nanos(0), &Change::Map(map));
    }
}

fn executable_maps(pid: u32, maps: &[u8]) -> impl Iterator<Item = Map<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = column()?.split_once('-')?;
        column().filter(|permissions| permissions.contains('x'))?;
        let (offset, _device, inode) = (column()?, column()?, column()?);
        Some(Map {
            pid,
            start: RuntimeAddress(hex(start)?),
            length: hex(end)?.checked_sub(hex(start)?)?,
            offset: FileOffset(hex(offset)?),
            identity: Identity::Inode(inode.parse().ok()?),
            path: columns.next().unwrap_or_default().trim_ascii_start(),
        })
    })
}

/// The addresses of the mapping that holds one.
pub(crate) fn mapping_at(task: Task, address: u64) -> Option<Range<u64>> {
    let maps = fs::read(task_file(task, "maps")).ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let range = line.split(|&byte| byte == b' ').next()?;
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(hex(start)?..hex(end)?).filter(|range| range.contains(&address))
    })
}

/// A thread's memory from `address` up, as far as that is mapped, fits, and may be read.
pub(crate) fn memory(task: Task, address: u64, buffer: &mut [u8]) -> &[u8] {
    let iov_len = buffer.len();
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len,
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len,
    };
    // SAFETY: the kernel writes only to `buffer`, and at most its length.
    let length = unsafe { libc::process_vm_readv(task.tid as i32, &local, 1, &remote, 1, 0) };
    &buffer[..length.max(0) as usize]
}

/// How many ns this process's time namespace adds to `CLOCK_MONOTONIC`.
pub(crate) fn monotonic_offset() -> Option<i64> {
    // The offsets that are shown are those of the namespace for children.
    let [own, shown] =
        ["time", "time_for_children"].map(|it| fs::read_link(format!("/proc/self/ns/{it}")).ok());
    let offsets = fs::read_to_string("/proc/self/timens_offsets")
        .ok()
        .filter(|_| own == shown)?;
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|it| it.parse::<i64>().ok());
    numbers
        .next()??
        .checked_mul(1_000_000_000)?
        .checked_add(numbers.next()??)
}

pub(crate) fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let vdso = executable_maps(0, &maps).find(|map| map.path == b"[vdso]")?;
    let mut image = vec![0; vdso.length as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut image, vdso.start.0).ok()?;
    Some(image)
}
