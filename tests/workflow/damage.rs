//! Damaged and hostile files give a message: never a wrong number, a panic or a hang.

use std::fs;

use cyclemap::profile::store;
use cyclemap::recording::frames::{FrameError, FrameReader, FrameWriter};
use cyclemap::recording::run::RunFrame;
use cyclemap::warning::Warning;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::reports::stored;
use crate::support::{Sandbox, seeded, stderr};

fn frames_and_file() -> (Vec<RunFrame>, Vec<u8>) {
    let sandbox = Sandbox::default();
    let frame = |length| RunFrame::Warning(Warning::new("code", "x".repeat(length)));
    let frames: Vec<_> = (0..20).map(frame).collect();
    let mut writer = FrameWriter::create(&sandbox.path("")).unwrap();
    frames.iter().for_each(|frame| writer.write(frame).unwrap());
    let file = fs::read_dir(sandbox.path(""))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    (frames, fs::read(file.path()).unwrap())
}

fn good_frames(bytes: &[u8]) -> Vec<RunFrame> {
    FrameReader::new(bytes)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

#[test]
fn a_recording_cut_anywhere_keeps_every_whole_frame() {
    let (frames, bytes) = frames_and_file();
    let mut counts: Vec<_> = (0..=bytes.len())
        .map(|end| good_frames(&bytes[..end]).len())
        .collect();
    counts.dedup();
    assert_eq!(counts, (0..=frames.len()).collect::<Vec<_>>());
}

#[test]
fn a_changed_recording_never_yields_a_changed_frame() {
    let (frames, bytes) = frames_and_file();
    proptest!(seeded(2000), |(place: Index, flip in 1u8..)| {
        let mut damaged = bytes.clone();
        *place.get_mut(&mut damaged) ^= flip;
        prop_assert!(frames.starts_with(&good_frames(&damaged)));
    });
}

#[test]
fn a_changed_profile_is_refused_or_reads_the_same() {
    let sandbox = stored();
    let path = sandbox.path("profile.cyclemap");
    let (bytes, original) = (fs::read(&path).unwrap(), store::load(&path).unwrap());
    proptest!(seeded(300), |(place: Index, flip in 1u8.., cut in prop::bool::weighted(0.1))| {
        let mut damaged = bytes.clone();
        *place.get_mut(&mut damaged) ^= flip;
        damaged.truncate(if cut { place.index(bytes.len()) } else { bytes.len() });
        fs::write(&path, damaged).unwrap();
        prop_assert!(store::load(&path).ok().is_none_or(|profile| profile == original));
    });
}

#[test]
fn newer_formats_ask_for_an_upgrade() {
    let (_, mut bytes) = frames_and_file();
    bytes[12] = 3;
    assert!(matches!(
        FrameReader::<RunFrame, _>::new(&bytes[..]),
        Err(FrameError::Newer(3))
    ));
    assert!(after_sql("PRAGMA user_version = 3").contains("upgrade cyclemap"));
}

#[test]
fn an_edited_database_is_refused_before_it_can_run_a_query() {
    let endless = "DROP TABLE runs; CREATE VIEW runs(key, value) AS WITH RECURSIVE n(i) AS \
                   (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, i FROM n WHERE i < 0";
    assert!(after_sql(endless).contains("its tables are not a profile's"));
    assert!(after_sql("DELETE FROM runs WHERE rowid = 1").contains("checksum"));
    // A zstd frame header that declares a terabyte.
    let bomb = "UPDATE runs SET value = x'28b52ffde00000000000010000010000'";
    assert!(after_sql(bomb).contains("expands beyond"));
}

/// What `report` says of the stored profile once `sql` has changed it.
fn after_sql(sql: &str) -> String {
    let sandbox = stored();
    let database = rusqlite::Connection::open(sandbox.path("profile.cyclemap")).unwrap();
    database.execute_batch(sql).unwrap();
    let output = sandbox.cyclemap(&["report"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    stderr(&output)
}
