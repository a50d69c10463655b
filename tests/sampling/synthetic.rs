//! Made-up `perf.data`: the events of PMUs that the machine may lack, and damaged input.

use std::path::Path;
use std::sync::LazyLock;

use cyclemap::collect::perf_data;
use cyclemap::estimate::{Analysis, Selection};
use cyclemap::profile::cpu_timing::SampleSource;
use cyclemap::views::report::Report;
use perf_event_open_sys::bindings as abi;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::import::PUBLIC_FOLDER;
use crate::rig::Timed;
use crate::support::{self, Sandbox};

const FIELDS: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_PERIOD;
const TASK: u64 = 7 << 32 | 7;
const CODE: u64 = 0x40_0000;
const CYCLES: u64 = abi::PERF_COUNT_HW_CPU_CYCLES as u64;
const INSTRUCTIONS: u64 = abi::PERF_COUNT_HW_INSTRUCTIONS as u64;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let (size, misc) = (8 + body.len() as u64, u64::from(abi::PERF_RECORD_MISC_USER));
    [&bytes(&[size << 48 | misc << 32 | u64::from(kind)]), body].concat()
}

/// A recording of hardware events, whose ids count from 1.
struct Recording {
    events: Vec<(Vec<u8>, &'static str)>,
    records: Vec<u8>,
}

impl Recording {
    fn new(events: &[(u64, &'static str)], more_fields: u32) -> Self {
        let fields = u64::from(FIELDS | more_fields);
        let format = u64::from(abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_ID);
        let (precise, sample_id_all) = (2 << 15, 1 << 18);
        let attributes = |config| {
            bytes(&[
                64 << 32,
                config,
                1,
                fields,
                format,
                precise | sample_id_all,
                0,
                0,
            ])
        };
        let mut recording = Recording {
            events: events
                .iter()
                .map(|&(config, name)| (attributes(config), name))
                .collect(),
            records: Vec::new(),
        };
        recording.map(TASK, CODE, "/no/such/app");
        recording
    }

    /// A record of anything but a sample.
    fn note(&mut self, kind: u32, body: &[u8], time_us: u64) {
        let body = [body, &bytes(&[TASK, time_us * 1000, 1])].concat();
        self.records.extend(record(kind, &body));
    }

    fn map(&mut self, task: u64, start: u64, path: &str) {
        let mut body = [&bytes(&[task, start, 0x1000, 0]), path.as_bytes()].concat();
        body.resize((body.len() + 1).next_multiple_of(8), 0);
        self.note(abi::PERF_RECORD_MMAP, &body, 0);
    }

    /// The fork or the exit of a child of `TASK`.
    fn child(&mut self, kind: u32, pid: u64, time_us: u64) {
        let ids = TASK << 32 | pid;
        self.note(kind, &bytes(&[ids, ids, 0]), time_us);
    }

    fn sample(&mut self, id: u64, time_us: u64, period: u64, more: &[u64]) {
        let words = [&[id, CODE + 16, TASK, time_us * 1000, period], more].concat();
        self.records
            .extend(record(abi::PERF_RECORD_SAMPLE, &bytes(&words)));
    }

    /// perf's own records: 64 has attributes, 78 a name and 81 compressed records.
    fn pipe(&self, compressed: bool) -> Vec<u8> {
        let mut out = [&b"PERFILE2"[..], &bytes(&[16])].concat();
        for (id, (attributes, name)) in (1..).zip(&self.events) {
            out.extend(record(64, &[&attributes[..], &bytes(&[id])].concat()));
            out.extend(record(78, &[&bytes(&[2, id]), name.as_bytes()].concat()));
        }
        if !compressed {
            return [out, self.records.clone()].concat();
        }
        let stream = zstd::encode_all(&self.records[..], 1).unwrap();
        out.extend(stream.chunks(50).flat_map(|piece| record(81, piece)));
        out
    }

    fn file(&self) -> Vec<u8> {
        let events = self.events.len() as u64;
        let (attributes, data) = (104 + 8 * events, 104 + 88 * events);
        let sections = [
            104,
            80,
            attributes,
            80 * events,
            data,
            self.records.len() as u64,
        ];
        let mut out = [&b"PERFILE2"[..], &bytes(&sections), &[0; 48]].concat();
        out.extend(bytes(&Vec::from_iter(1..=events)));
        for (index, (attributes, _)) in (0..).zip(&self.events) {
            out.extend([&attributes[..], &bytes(&[104 + 8 * index, 8])].concat());
        }
        [out, self.records.clone()].concat()
    }
}

fn import(data: &[u8]) -> anyhow::Result<Timed> {
    let sandbox = Sandbox::default();
    std::fs::write(sandbox.path("perf.data"), data)?;
    let imported = perf_data::import(&sandbox.path("perf.data"), &sandbox.path("runs"))?;
    Ok(Timed::resolve(imported.folder.path()))
}

/// At 3 GHz and 2 cycles an instruction, on one kind of core and then on another.
fn hybrid() -> Recording {
    let (core, atom) = (4 << 32, 10 << 32);
    let events = [
        (core | CYCLES, "cpu_core/cycles/"),
        (atom | CYCLES, "cpu_atom/cycles/"),
        (core | INSTRUCTIONS, "cpu_core/instructions/"),
        (atom | INSTRUCTIONS, "cpu_atom/instructions/"),
    ];
    let mut recording = Recording::new(&events, 0);
    for tick in 1..=40 {
        let on_atom = u64::from(tick > 30);
        recording.sample(1 + on_atom, tick * 250, 750_000, &[]);
        recording.sample(3 + on_atom, tick * 250 + 1, 375_000, &[]);
    }
    recording
}

fn totals(timed: &Timed) -> (u64, u64) {
    let timing = timed.timing();
    let cycles = timing.samples.iter().map(|samples| samples.weight).sum();
    (
        cycles,
        timing
            .retired
            .iter()
            .map(|retired| retired.instructions)
            .sum(),
    )
}

#[test]
fn both_kinds_of_core_add_up_and_give_the_clock() {
    let timed = import(&hybrid().pipe(true)).unwrap();
    assert_eq!(
        timed.timing().source,
        SampleSource::Cycles { precise: true }
    );
    assert_eq!(totals(&timed), (30_000_000, 15_000_000));
    assert!((timed.timing().ns_per_weight.unwrap() - 1.0 / 3.0).abs() < 1e-6);
}

#[test]
fn cycles_and_instructions_give_an_estimated_cpi() {
    let sandbox = Sandbox::default();
    std::fs::write(sandbox.path("perf.data"), hybrid().pipe(false)).unwrap();
    support::succeed(&mut sandbox.cyclemap(&["import", "perf.data"]));
    let row = &sandbox.rows("function")[0];
    assert!(
        (row["cpi"]["value"].as_f64().unwrap_or(0.0) - 2.0).abs() < 0.01,
        "{row}"
    );
    assert_eq!(row["exact"], false);
}

#[test]
fn raw_events_are_known_by_number_or_name() {
    let totals_of = |events: &[(u8, u64, &'static str)]| {
        let named = events.iter().map(|&(_, config, name)| (config, name));
        let mut recording = Recording::new(&Vec::from_iter(named), 0);
        for (index, &(pmu, ..)) in events.iter().enumerate() {
            recording.events[index].0[0] = pmu;
            recording.sample(index as u64 + 1, 10, 1 << index, &[]);
        }
        // Only the pipe has the names.
        [recording.pipe(false), recording.file()].map(|data| totals(&import(&data).unwrap()))
    };
    for cycles in [
        (0, CYCLES, "cycles"),
        (4, 0x3c, "cycles:P"),
        (4, 0x76, "r76"),
    ] {
        for name in ["instructions", "instructions:u", "inst_retired.any"] {
            assert_eq!(totals_of(&[cycles, (4, 0xc0, name)]), [(1, 2); 2]);
        }
    }
    let hybrid = [
        (4, 0x3c, "cycles"),
        (10, 0x3c, "cycles"),
        (4, 0xc0, "cpu_core/instructions/"),
        (10, 0xc0, "cpu_atom/instructions/"),
    ];
    assert_eq!(totals_of(&hybrid), [(3, 12); 2]);
    let fixed = [
        (4, 0x200, "cpu-cycles"),
        (4, 0x100, "instructions/period=9/"),
    ];
    assert_eq!(totals_of(&fixed)[0], (1, 2));
    assert_eq!(
        totals_of(&[(4, 0x3c, "cycles"), (4, 0x1c4, "r1c4")]),
        [(1, 0); 2]
    );
}

#[test]
fn one_event_recorded_twice_is_counted_once() {
    let mut recording = Recording::new(&[(CYCLES, "cycles"), (CYCLES, "cycles:u")], 0);
    for (id, time_us) in [(1, 10), (2, 11), (1, 20), (2, 21)] {
        recording.sample(id, time_us, 1000, &[]);
    }
    let timed = import(&recording.file()).unwrap();
    assert_eq!(totals(&timed), (2000, 0));
    assert!(timed.warns("no-clock") && timed.timing().ns_per_weight.is_none());
}

#[test]
fn a_group_leaders_samples_carry_the_instructions() {
    let events = [(CYCLES, "cycles"), (INSTRUCTIONS, "instructions")];
    let mut recording = Recording::new(&events, abi::PERF_SAMPLE_READ);
    // Out of order, as the rings of two cores are.
    for tick in [3, 4, 1, 2] {
        recording.sample(1, tick, 999, &[2, tick * 1000, 1, tick * 300, 2]);
    }
    assert_eq!(totals(&import(&recording.file()).unwrap()), (4000, 1200));
}

#[test]
fn an_event_that_is_not_time_says_so() {
    let mut recording = Recording::new(
        &[(abi::PERF_COUNT_HW_BRANCH_MISSES.into(), "branch-misses")],
        0,
    );
    recording.sample(1, 10, 1000, &[]);
    let timed = import(&recording.pipe(false)).unwrap();
    assert_eq!(
        timed.timing().source,
        SampleSource::Other("branch-misses".into())
    );
    assert!(timed.warns("no-time-event") && timed.timing().ns_per_weight.is_none());
}

#[test]
fn unusable_input_gets_its_own_message() {
    let message = |data: &[u8]| import(data).err().unwrap().to_string();
    assert!(message(b"").contains("not a perf.data"));
    assert!(message(&hybrid().file()[..60]).contains("header is damaged"));
    assert!(message(&Recording::new(&[(CYCLES, "cycles")], 0).file()).contains("no samples"));
    let folder = perf_data::import(Path::new("/"), Sandbox::default().path("runs").as_path());
    assert!(folder.err().unwrap().to_string().contains("--threads"));

    let whole = hybrid().file();
    let cut = import(&whole[..whole.len() - 4 * 48]).unwrap();
    assert!(cut.warns("perf-data-truncated") && cut.count() == 38);
}

/// Were each step in time to look at every thread, this would take hours.
#[test]
fn many_threads_over_a_long_time_are_read_in_one_sweep() {
    let mut recording = Recording::new(&[(CYCLES, "cycles")], 0);
    for child in 1..100_000 {
        recording.child(abi::PERF_RECORD_FORK, 100 + child, child * 1_000_000);
    }
    recording.sample(1, 1, 1000, &[]);
    assert_eq!(import(&recording.pipe(false)).unwrap().count(), 1);
}

#[test]
fn endless_copies_of_an_address_space_are_refused() {
    let mut recording = Recording::new(&[(CYCLES, "cycles")], 0);
    for page in 0..20_000 {
        recording.map(TASK, page << 12, "//anon");
    }
    for _ in 0..1000 {
        recording.child(abi::PERF_RECORD_FORK, 8, 0);
        recording.map(8, CODE, "//anon");
    }
    let message = import(&recording.file()).err().unwrap().to_string();
    assert!(message.contains("inherited mappings"), "{message}");
}

#[test]
fn a_bomb_of_compressed_records_is_refused() {
    let mut recording = Recording::new(&[(CYCLES, "cycles")], 0);
    recording.records = record(0, &[0; 65_000]).repeat(200);
    let message = import(&recording.pipe(true)).err().unwrap().to_string();
    assert!(message.contains("compressed data"), "{message}");
}

/// Every optional part of a sample, and the records about tasks.
fn elaborate() -> Recording {
    let more = abi::PERF_SAMPLE_CALLCHAIN
        | abi::PERF_SAMPLE_RAW
        | abi::PERF_SAMPLE_BRANCH_STACK
        | abi::PERF_SAMPLE_REGS_USER
        | abi::PERF_SAMPLE_STACK_USER;
    let mut recording = Recording::new(&[(CYCLES, "cycles")], more);
    for tick in 1..6 {
        let (chain, raw, branches) = ([3, -512i64 as u64, CODE, CODE + 9], [4], [1, 0, 0, 0]);
        let (registers, stack) = ([0], [8, CODE, 8]);
        recording.sample(
            1,
            tick * 100_000,
            5000,
            &[&chain[..], &raw, &branches, &registers, &stack].concat(),
        );
        let kind = [
            abi::PERF_RECORD_FORK,
            abi::PERF_RECORD_COMM,
            abi::PERF_RECORD_EXIT,
            abi::PERF_RECORD_LOST,
        ];
        recording.child(kind[tick as usize % 4], 7 + tick % 2, tick * 100_000);
    }
    recording
}

/// What to damage: made-up recordings, and the small real ones if there are any.
static ORIGINALS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let folder = std::env::var_os(PUBLIC_FOLDER).and_then(|it| std::fs::read_dir(it).ok());
    let files = folder.into_iter().flatten().flatten();
    let real = files.filter_map(|file| std::fs::read(file.path()).ok());
    let real = real.filter(|data| data.starts_with(b"PERFILE2") && data.len() < 100_000);
    let made_up = [
        elaborate().file(),
        elaborate().pipe(false),
        hybrid().file(),
        hybrid().pipe(true),
    ];
    made_up.into_iter().chain(real).collect()
});

fn edit() -> impl Strategy<Value = (Index, usize, u8)> {
    let value = prop_oneof![Just(0), Just(255), any::<u8>()];
    (any::<Index>(), 1..9usize, value)
}

proptest! {
    #![proptest_config(support::seeded(256))]

    #[test]
    fn damaged_input_gives_a_message_or_a_consistent_profile(
        original in any::<Index>(),
        edits in prop::collection::vec(edit(), 1..9),
    ) {
        let mut data = original.get(&ORIGINALS).clone();
        for (place, length, value) in edits {
            let start = place.index(data.len());
            data.iter_mut().skip(start).take(length).for_each(|byte| *byte = value);
        }
        if let Ok(timed) = import(&data) {
            Report::overview(&Analysis::new(&timed.0, &Selection::default()));
            let timing = timed.timing();
            prop_assert!(timing.ns_per_weight.is_none_or(f64::is_finite));
            for samples in &timing.samples {
                prop_assert!(samples.window < timing.windows && (samples.thread as usize) < timing.threads.len());
                prop_assert!(timed.callers(samples).len() < 10_000);
            }
        }
    }
}
