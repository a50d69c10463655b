//! Files of every released format open whole, and those of a newer cyclemap are called newer.

use std::collections::BTreeMap;
use std::fs;

use cyclemap::profile::x86::{Pace, X86};
use cyclemap::profile::{Detail, Flow, Instruction, Profile, Run, RunId, store};
use cyclemap::recording::RunFolder;
use cyclemap::resolve::Resolver;
use cyclemap::units::Address;
use proptest::prelude::*;
use regex_lite::Regex;
use rmpv::Value;

use crate::forgery::{edit_frames, files};
use crate::reports::stored;
use crate::support::{Sandbox, repository, seeded, stderr, succeed};

/// Of format 1. Between them, they have every stream and every part of a run.
const PROFILES: [&str; 3] = [
    "tests/workflow/fixtures/format-1.cyclemap",
    "tests/views/fixtures/rows-before.cyclemap",
    "tests/views/fixtures/trace.cyclemap",
];
const RECORDINGS: [&str; 5] = [
    "tests/workflow/fixtures/format-1-recordings",
    "tests/cuda/fixtures/ranges",
    "tests/nvprof/recordings/calibration",
    "tests/nvprof/recordings/trace",
    "tests/machine/fixtures/named",
];

fn resolved(folders: &[&str]) -> BTreeMap<RunId, Run> {
    let mut resolver = Resolver::new(true);
    for folder in folders {
        for run in RunFolder::find(&repository(folder)).unwrap() {
            resolver.add(&run).unwrap();
        }
    }
    let mut runs = resolver.into_profile().runs;
    // They name the binaries that this machine lacks.
    runs.values_mut().for_each(|run| run.warnings.clear());
    runs
}

#[test]
fn the_samples_of_both_formats_hold_the_same() {
    let mut first = Profile::default();
    for path in PROFILES {
        first.merge(store::load(&repository(path)).unwrap());
    }
    let runs = resolved(&RECORDINGS);
    assert!(resolved(&["tests/workflow/fixtures/format-2-recordings"]) == runs);
    // The others name code that is not in the profile.
    let has_no_code = |run: &Run| run.gpu_counters.is_some() || run.watch.is_some();
    first
        .runs
        .extend(runs.into_iter().filter(|it| has_no_code(&it.1)));

    let second = store::load(&repository("tests/workflow/fixtures/format-2.cyclemap")).unwrap();
    assert!(second.runs == first.runs && second.sources == first.sources);
    assert!(second.functions.keys().eq(first.functions.keys()));
    for (old, new) in first.functions.values().zip(second.functions.values()) {
        assert_eq!((&old.name, &old.module), (&new.name, &new.module));
        assert!(old.instructions == new.instructions && old.frames == new.frames);
        assert!(
            old.instructions
                .iter()
                .all(|it| old.text(it) == new.text(it))
        );
    }
}

/// `Name: field field ` for each struct and each variant that a file's reader derives.
fn declared(source: &str) -> Vec<String> {
    let [noise, derive, group, field] = [
        r"(?m)//.*$|#\[serde.*\]",
        r"Deserialize,?\s*\)\]",
        r"(\w+) \{([^{}]*)\}",
        r"(\w+): ",
    ]
    .map(|pattern| Regex::new(pattern).unwrap());
    let (source, mut layouts) = (noise.replace_all(source, ""), Vec::new());
    for rest in derive.split(&source).skip(1) {
        let mut depth = 0;
        let end = rest.find(|mark| {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            depth == 0 && (mark == '}' || mark == ';')
        });
        for group in group.captures_iter(&rest[..=end.unwrap()]) {
            let fields = field
                .captures_iter(&group[2])
                .map(|it| format!("{} ", &it[1]));
            layouts.push(format!("{}: {}", &group[1], String::from_iter(fields)));
        }
    }
    layouts
}

#[test]
fn types_that_are_read_by_position_keep_their_order() {
    let folders = ["src/profile", "src/recording", "common"];
    let sources = folders.iter().flat_map(|it| files(&repository(it), "rs"));
    let layouts = Vec::from_iter(sources.flat_map(|it| declared(&fs::read_to_string(it).unwrap())));
    let released = include_str!("fixtures/positional.txt").lines();
    for line in released.filter(|line| !line.starts_with('#')) {
        assert!(
            layouts.iter().any(|it| it.starts_with(&format!("{line} "))),
            "no type starts as `{line}` does; see tests/workflow/fixtures/positional.txt"
        );
    }
}

/// Changes each run of a profile as another writer would have it, with a good checksum.
fn edit_runs(sandbox: &Sandbox, edit: impl Fn(&mut Value)) {
    let database = rusqlite::Connection::open(sandbox.path("profile.cyclemap")).unwrap();
    let mut checksum = xxhash_rust::xxh3::Xxh3::new();
    for table in ["runs", "functions", "sources", "warnings"] {
        let mut select = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let rows = select.query_map([], |row| row.try_into()).unwrap();
        for (key, mut packed) in Vec::<(String, Vec<u8>)>::from_iter(rows.flatten()) {
            if table == "runs" {
                let bytes = zstd::decode_all(&packed[..]).unwrap();
                packed = zstd::bulk::compress(&changed(&bytes, &edit), 0).unwrap();
                let update = "UPDATE runs SET value = ?1 WHERE key = ?2";
                database.execute(update, (&packed, &key)).unwrap();
            }
            for part in [table.as_bytes(), key.as_bytes(), &packed] {
                checksum.update(&(part.len() as u64).to_le_bytes());
                checksum.update(part);
            }
        }
    }
    let sum = checksum.digest().to_le_bytes();
    database
        .execute("UPDATE meta SET value = ?1", [&sum[..]])
        .unwrap();
}

/// Applies `edit` to every value in a message.
fn changed(mut message: &[u8], edit: &impl Fn(&mut Value)) -> Vec<u8> {
    fn walk(value: &mut Value, edit: &impl Fn(&mut Value)) {
        if let Value::Map(fields) = value {
            fields.iter_mut().for_each(|field| walk(&mut field.1, edit));
        }
        edit(value);
    }
    let (mut value, mut bytes) = (rmpv::decode::read_value(&mut message).unwrap(), Vec::new());
    walk(&mut value, edit);
    rmpv::encode::write_value(&mut bytes, &value).unwrap();
    bytes
}

fn add_field_and_reorder(value: &mut Value) {
    if let Value::Map(fields) = value
        && fields.iter().any(|field| field.0.as_str() == Some("pass"))
    {
        fields.push(("altitude".into(), 1200.into()));
        fields.reverse();
    }
}

fn use_new_variant(value: &mut Value) {
    if value.as_str() == Some("Count") {
        *value = "Guess".into();
    }
}

#[track_caller]
fn assert_called_newer(sandbox: &Sandbox, command: &[&str]) {
    let output = sandbox.cyclemap(command).output().unwrap();
    let said = stderr(&output);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        said.contains("made by a newer cyclemap") && said.contains("Guess"),
        "{said}"
    );
    assert!(!said.contains("damaged"), "{said}");
}

#[test]
fn a_profile_may_gain_fields_and_is_newer_with_a_variant() {
    let sandbox = stored();
    let path = sandbox.path("profile.cyclemap");
    store::update(&store::load(&path).unwrap(), &path).unwrap();
    let original = store::load(&path).unwrap();
    edit_runs(&sandbox, add_field_and_reorder);
    assert!(store::load(&path).unwrap() == original);
    edit_runs(&sandbox, use_new_variant);
    assert_called_newer(&sandbox, &["report"]);
}

#[test]
fn a_recording_may_gain_fields_and_is_newer_with_a_variant() {
    let (sandbox, sample) = (
        Sandbox::default(),
        "tests/workflow/fixtures/format-2-recordings",
    );
    succeed(
        sandbox
            .command("cp")
            .arg("-r")
            .arg(repository(sample))
            .arg("runs"),
    );
    let edit_all = |edit: fn(&mut Value)| {
        for file in files(&sandbox.path("runs"), "frames") {
            edit_frames(&file, |all| {
                all.iter_mut().for_each(|it| *it = changed(it, &edit))
            });
        }
    };
    edit_all(add_field_and_reorder);
    assert!(resolved(&[sandbox.path("runs").to_str().unwrap()]) == resolved(&[sample]));
    edit_all(use_new_variant);
    assert_called_newer(&sandbox, &["merge", "runs"]);
}

#[test]
fn any_code_is_stored_as_it_is() {
    let profile = store::load(&repository(PROFILES[0])).unwrap();
    let flows = vec![
        Flow::Next,
        Flow::Leave,
        Flow::Call(None),
        Flow::Branch(Address(u64::MAX)),
    ];
    let position = (prop::option::of(0..3u32), 0..2u16);
    let parts = (
        0..2u64,
        1..16u8,
        prop::sample::select(flows),
        position,
        any::<bool>(),
        "[^\0]+",
    );
    proptest!(seeded(200), |(parts in prop::collection::vec(parts, 0..40))| {
        let mut function = profile.functions.values().next().unwrap().clone();
        function.instructions.clear();
        function.disassembly = parts.iter().map(|it| &it.5).collect();
        for (gap, length, flow, (frame, column), memory, _) in parts.iter().cloned() {
            let address = Address(function.instructions.last().map_or(0, |it| it.end().0) + gap);
            let detail = Detail::X86(X86 { memory, pace: Pace::Slow, ..X86::default() });
            function.instructions.push(Instruction { address, length, frame, flow, detail, column });
        }
        let bytes = rmp_serde::to_vec_named(&function).unwrap();
        let read: cyclemap::profile::Function = rmp_serde::from_slice(&bytes).unwrap();
        prop_assert_eq!(&read, &function);
        let texts = read.instructions.iter().map(|it| read.text(it));
        prop_assert!(texts.eq(parts.iter().map(|it| Some(&*it.5))));
    });
}
