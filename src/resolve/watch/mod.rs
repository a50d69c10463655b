//! Turns counter frames into series over time.

mod decoder;
mod track;

use std::collections::BTreeSet;

use anyhow::Result;

pub use decoder::{Decoder, Event, Value};
pub use track::Track;

use crate::profile::Run;
use crate::profile::watch::Watch;
use crate::recording::RunFolder;
use crate::units::Nanos;
use crate::warning::Warning;

/// The most points in a series, and the most kernels, that a profile keeps. It is a minute and
/// three quarters at 100 µs.
pub(crate) const LIMIT: usize = 1 << 20;

pub fn resolve(folder: &RunFolder, run: &mut Run) -> Result<()> {
    let mut decoder = Decoder::new(run.start.started_monotonic);
    let (mut watch, mut tracks, mut launches) = (Watch::default(), Vec::new(), 0);
    let mut warnings = BTreeSet::new();
    let mut keep = |event| match event {
        Event::Series(series) => tracks.push(Track::new(series, LIMIT)),
        Event::Value(it) => tracks[it.series].add(it.start, it.end, it.value),
        Event::KernelName(name) => watch.kernel_names.push(name),
        Event::Launch(launch) => {
            launches += 1;
            if launches <= LIMIT {
                watch.launches.push(launch);
            }
        }
        Event::Warning(warning) => _ = warnings.insert(warning),
    };
    folder.read(&mut run.warnings, |file, frame| {
        decoder.decode(file, frame, &mut keep)
    })?;

    let tracks = Track::join(tracks);
    run.warnings.extend(warnings);
    if !decoder.is_complete() {
        run.warnings.push(Warning::new(
            "watch-cut-short",
            "The last counters and kernels are missing, and totals may be too low: a process was \
             killed, was still running, or got no more samples from its GPU.",
        ));
    }
    if let Nanos(lost @ 1..) = decoder.lost() {
        let message = format!(
            "Samples for {:.3} ms are lost, so totals may be too low. Try a longer --interval.",
            lost as f64 / 1e6
        );
        run.warnings
            .push(Warning::new("watch-samples-lost", message));
    }
    if launches > LIMIT || tracks.iter().any(Track::is_coarsened) {
        run.warnings.push(Warning::new(
            "watch-coarsened",
            format!(
                "A profile holds at most {LIMIT} points of a counter, so longer series have \
                 their intervals merged, and only the first {LIMIT} kernels. The CSV and JSON \
                 Lines output has everything; a longer --interval also avoids merging."
            ),
        ));
    }
    watch.series = tracks.into_iter().map(Track::into_series).collect();
    watch
        .series
        .sort_by_key(|series| (series.device, series.index));
    watch.launches.sort_by_key(|launch| launch.start);
    run.watch = Some(watch).filter(|watch| *watch != Watch::default());
    Ok(())
}
