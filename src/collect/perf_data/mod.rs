//! Makes a recording from the output of `perf record`.
//!
//! The linux-perf-data crate is not used. Its sample parser drops the counter values that give
//! CPI, live rings need a decoder of records anyway, and a file from anywhere must be read within
//! the limits on memory and time that this module sets.

mod clock;
mod container;
mod converter;
mod error;
mod metadata;
mod order;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::cpu::recorder::{Origin, Recorder};
use super::cpu::records::Header;
use crate::recording::RunFolder;
use crate::recording::run::{Pass, RunId, RunStart};
use crate::units::Nanos;
use container::{Container, FINISHED_ROUND};
use converter::Converter;
use error::ImportError;
use metadata::Metadata;
use order::{Queue, Queued};

pub struct Imported {
    pub folder: RunFolder,
    /// The name and the number of samples of each event that has any.
    pub samples: Vec<(String, u64)>,
}

/// Reads `input`, or standard input for `-`, into a new run's folder inside `parent`.
pub fn import(input: &Path, parent: &Path) -> anyhow::Result<Imported> {
    let file = match input == Path::new("-") {
        true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
        false => File::open(input)?,
    };
    let stored = Some(file.metadata()?).filter(|metadata| metadata.is_file());
    let finished = stored.and_then(|metadata| metadata.modified().ok());
    let mut container = Container::open(file)?;
    // A pipe's metadata has been read once its first record has.
    let mut next = container.next()?;
    let start = run_start(
        &container.metadata,
        finished.unwrap_or_else(SystemTime::now),
    );
    let (folder, _) = RunFolder::create(parent, &start)?;
    let mut converter = Converter::new(Recorder::new(&folder, Origin::Imported(finished))?);
    let mut queue = Queue::default();
    loop {
        let is_over = next.is_none();
        match next {
            Some((header, _)) if header.kind == FINISHED_ROUND => queue.end_round(),
            Some((header, body)) => queue.push(identify(&container.metadata, header, body)?),
            None => queue.end_input(),
        }
        while let Some(record) = queue.pop() {
            converter.convert(&container.metadata, &record)?;
        }
        if is_over {
            let samples = converter.finish(&container.metadata, container.truncated)?;
            return Ok(Imported { folder, samples });
        }
        next = container.next()?;
    }
}

/// Finds a record's event and time. All events keep their id in the same place, and the records
/// that perf makes up for what was already running have neither.
fn identify(metadata: &Metadata, header: Header, body: Vec<u8>) -> error::Result<Queued> {
    let first = metadata
        .events
        .first()
        .ok_or(ImportError::Damaged("its list of events"))?;
    let event = match first
        .layout
        .id(header, &body)
        .and_then(|id| metadata.ids.get(&id))
    {
        Some(&event) => event,
        None if header.kind != PERF_RECORD_SAMPLE || metadata.events.len() == 1 => 0,
        None => return Err(ImportError::Damaged("a sample")),
    };
    let time = metadata.events[usize::from(event)]
        .layout
        .time(header, &body);
    let time = time.filter(|time| time.0 != u64::MAX).unwrap_or_default();
    Ok(Queued {
        time,
        event,
        header,
        body,
    })
}

fn run_start(metadata: &Metadata, finished: SystemTime) -> RunStart {
    // The kernel numbers events from boot, so this names the recording, and a merge can tell
    // that one was imported twice.
    let mut ids: Vec<_> = metadata.ids.keys().collect();
    ids.sort();
    let identity = format!("{:?}", (&metadata.host, &metadata.command, ids));
    RunStart {
        id: RunId(xxhash_rust::xxh3::xxh3_64(identity.as_bytes())),
        pass: Pass::Time,
        command: match metadata.command.is_empty() {
            true => vec!["perf.data".to_owned()],
            false => metadata.command.clone(),
        },
        host: metadata.host.clone(),
        processor: metadata.processor.clone(),
        rank: None,
        started_unix: finished
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .into(),
        started_monotonic: Nanos(0),
        imported: true,
        within: None,
        span: None,
    }
}
