//! What `/proc` and `/sys` tell of processes and cores. A task can end at any moment, so
//! everything here can be absent.

use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::str::FromStr;

use super::recorder::{Recorder, open_regular};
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
    parse_cores(Status::of(pid)?.field("Cpus_allowed_list")?)
}

fn parse_cores(list: &str) -> Option<Vec<u32>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

/// The bytes in each level of the first core's data caches.
pub(crate) fn data_caches() -> Vec<u64> {
    let read = |index: u32, name| {
        std::fs::read_to_string(format!(
            "/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"
        ))
        .ok()
    };
    let caches = (0..).map_while(|it| read(it, "type").zip(read(it, "size")));
    let sizes = caches.filter(|it| it.0.trim() != "Instruction");
    let kib = sizes.map_while(|it| it.1.trim().strip_suffix('K')?.parse::<u64>().ok());
    kib.map(|it| it << 10).collect()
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

/// The text of `/proc/PID/status`, for a process or a thread.
pub(crate) struct Status(String);

impl Status {
    pub(crate) fn of(pid: u32) -> Option<Status> {
        let text = fs::read(format!("/proc/{pid}/status")).ok()?;
        Some(Status(String::from_utf8_lossy(&text).into_owned()))
    }

    /// The first word of a field, such as `Tgid`.
    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value?.split_whitespace().next()
    }

    pub(crate) fn number(&self, name: &str) -> Option<u32> {
        self.field(name)?.parse().ok()
    }

    /// Before Linux 5.9, any number of them counts as one. The strict mode counts as countless.
    pub(crate) fn seccomp_filters(&self) -> u32 {
        match self.number("Seccomp") {
            None | Some(0) => 0,
            Some(libc::SECCOMP_MODE_STRICT) => u32::MAX,
            _ => self.number("Seccomp_filters").unwrap_or(1),
        }
    }
}

/// Whether a thread has or wants a core.
pub(crate) fn is_runnable(task: Task) -> bool {
    Status::of(task.tid).is_some_and(|status| status.field("State") == Some("R"))
}

/// Whether a process has the soft limit with a name, such as `Max address space`.
pub(crate) fn is_limited(pid: u32, name: &str) -> bool {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    let limit = limits.lines().find_map(|line| line.strip_prefix(name));
    limit.is_some_and(|it| !it.trim_start().starts_with("unlimited"))
}

/// The time that a thread has spent on a core.
pub(crate) fn cpu_time(task: Task) -> Option<Nanos> {
    Some(Schedule::parse(&fs::read(task_file(task, "schedstat")).ok()?)?.cpu)
}

/// A thread's `schedstat`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Schedule {
    /// Up to a tick old while it runs.
    pub cpu: Nanos,
    /// Its time in the queue for a core, up to when it last got one.
    pub queued: Nanos,
    /// How often it has been given a core.
    pub turns: u64,
}

impl Schedule {
    pub(crate) fn parse(text: &[u8]) -> Option<Schedule> {
        let mut fields = str::from_utf8(text).ok()?.split_whitespace();
        let mut next = || fields.next()?.parse().ok();
        Some(Schedule {
            cpu: Nanos(next()?),
            queued: Nanos(next()?),
            turns: next()?,
        })
    }

    /// A clock that runs only while the thread is blocked.
    pub(crate) fn rest_of(self, now: Nanos) -> Nanos {
        now.since(self.cpu).since(self.queued)
    }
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
    /// 0 without the right to trace it.
    pub heap_start: u64,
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
            heap_start: field(47).and_then(|it| it.parse().ok()).unwrap_or(0),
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
    for region in regions(task)
        .iter()
        .filter(|it| it.permissions.contains(&b'x'))
    {
        let map = Map {
            pid: task.pid,
            start: RuntimeAddress(region.range.start),
            length: region.range.end - region.range.start,
            offset: FileOffset(region.offset),
            identity: Identity::Inode(region.inode),
            path: &region.path,
        };
        recorder.change(Nanos(0), &Change::Map(map));
    }
}

/// A line of `/proc/PID/maps`.
#[derive(Clone)]
pub(crate) struct Region {
    pub range: Range<u64>,
    permissions: [u8; 4],
    pub offset: u64,
    pub inode: u64,
    pub path: Vec<u8>,
}

impl Region {
    pub(crate) fn is_fixed_code(&self) -> bool {
        self.permissions == *b"r-xp"
    }

    pub(crate) fn is_anonymous_code(&self, length: u64) -> bool {
        self.is_fixed_code() && self.path.is_empty() && self.range.end - self.range.start == length
    }
}

/// In order of address.
pub(crate) fn regions(task: Task) -> Vec<Region> {
    let maps = fs::read(task_file(task, "maps")).unwrap_or_default();
    let regions = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = column()?.split_once('-')?;
        let (permissions, offset, _device, inode) = (column()?, column()?, column()?, column()?);
        Some(Region {
            range: hex(start)?..hex(end)?,
            permissions: permissions.as_bytes().try_into().ok()?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: columns
                .next()
                .unwrap_or_default()
                .trim_ascii_start()
                .to_vec(),
        })
    });
    regions.collect()
}

/// The addresses of the mapping that holds one.
pub(crate) fn mapping_at(task: Task, address: u64) -> Option<Range<u64>> {
    let mut ranges = regions(task).into_iter().map(|it| it.range);
    ranges.find(|range| range.contains(&address))
}

/// The very file that is mapped, if a path still leads to it.
pub(crate) fn mapped_file(task: Task, region: &Region) -> Option<File> {
    let in_root = [task_file(task, "root").as_bytes(), &region.path].concat();
    let paths = [OsString::from_vec(in_root), task_file(task, "exe").into()];
    let mut files = paths.iter().filter_map(|path| open_regular(path.as_ref()));
    Some(files.find(|it| it.1.ino() == region.inode)?.0)
}

/// A thread's memory from `address` up, as far as that is mapped, fits, and may be read.
pub(crate) fn memory(task: Task, address: u64, buffer: &mut [u8]) -> &[u8] {
    let range = address..address.saturating_add(buffer.len() as u64);
    gather(task, std::iter::once(range), buffer)
}

/// The same for several ranges, one after another.
pub(crate) fn gather(
    task: Task,
    ranges: impl Iterator<Item = Range<u64>>,
    buffer: &mut [u8],
) -> &[u8] {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = Vec::from_iter(ranges.map(|range| libc::iovec {
        iov_base: range.start as *mut _,
        iov_len: (range.end - range.start) as usize,
    }));
    let (tid, count) = (task.tid as i32, remote.len() as _);
    // SAFETY: the kernel writes only to `buffer`, and at most its length.
    let length = unsafe { libc::process_vm_readv(tid, &local, 1, remote.as_ptr(), count, 0) };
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
    let pid = rustix::process::getpid().as_raw_pid() as u32;
    let own = regions(Task { pid, tid: pid });
    let vdso = &own.iter().find(|it| it.path == b"[vdso]")?.range;
    let mut image = vec![0; (vdso.end - vdso.start) as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut image, vdso.start).ok()?;
    Some(image)
}
