//! The kinds of gap, and the user's own lines that the host was on in them.
//!
//! A gap that the host spent in or around a call has that call's line. One that it spent elsewhere
//! has the lines of the readings that fell in it or, without those, only the call that ended it.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use crate::estimate::Estimate;
use crate::estimate::interval::{Z95, sampling};
use crate::profile::gpu::{Host, Phase};
use crate::profile::{FunctionId, SourceFrame};

const MOST_LINES: usize = 3;
/// Readings tell the lines if there are so many, and they stand for this share of the time.
const FEWEST_READINGS: f64 = 5.0;
const LEAST_READ: f64 = 0.25;

/// By stack, its innermost own line.
pub(super) type OwnLines = BTreeMap<u32, OwnLine>;
type OwnLine = (FunctionId, SourceFrame);

/// The gaps of one kind. Lists of them have the most time first, as have their lines.
#[derive(Debug, Serialize)]
pub(crate) struct Gap {
    pub host: Host,
    pub count: u64,
    pub time_ns: f64,
    pub lines: Vec<GapLine>,
}

#[derive(Debug, Serialize)]
pub(crate) struct GapLine {
    #[serde(skip)]
    pub id: FunctionId,
    pub file: Arc<str>,
    pub line: u32,
    pub function: Option<Arc<str>>,
    /// Whether the host was on it meanwhile. Otherwise it is the line that ended the gaps.
    pub meanwhile: bool,
    /// Of the kind's time.
    pub share: Estimate,
}

/// Some time, and the parts of it that have a line.
#[derive(Default)]
struct ByLine<'a> {
    all: f64,
    lines: BTreeMap<(&'a str, u32), (&'a OwnLine, f64)>,
}

impl<'a> ByLine<'a> {
    fn add(&mut self, frame: Option<&'a OwnLine>, time: f64) {
        self.all += time;
        if let Some((frame, position)) = frame.and_then(|it| Some((it, it.1.position()?))) {
            self.lines.entry(position).or_insert((frame, 0.0)).1 += time;
        }
    }

    /// `readings` is how many equal ones its shares are worth, if they are from readings.
    fn top(&self, meanwhile: bool, readings: Option<f64>) -> Vec<GapLine> {
        let line = |(&(file, line), &((id, frame), time)): (&(&str, u32), &(&OwnLine, f64))| {
            let share = time / self.all;
            // Agresti and Coull's interval, with their shift of its centre added to both sides.
            let error = readings.map_or(0.0, |count| {
                let centre = (share * count + 2.0) / (count + 4.0);
                Z95 * (centre * (1.0 - centre) / (count + 4.0)).sqrt() + (centre - share).abs()
            });
            GapLine {
                id: *id,
                file: file.into(),
                line,
                function: frame.function.clone(),
                meanwhile,
                share: Estimate::around(share, sampling(error)).at_most(1.0),
            }
        };
        let lines = self.lines.iter().filter(|it| it.1.1 > 0.0).map(line);
        let lines = lines.sorted_by(|a, b| b.share.value.total_cmp(&a.share.value));
        lines.take(MOST_LINES).collect()
    }
}

/// Each phase comes with its weight.
pub(super) fn kinds<'a>(phases: impl Iterator<Item = (f64, &'a Phase, &'a OwnLines)>) -> Vec<Gap> {
    let mut kinds = BTreeMap::<Host, (f64, ByLine)>::new();
    let (mut read, mut squares) = (ByLine::default(), 0.0);
    for (weight, phase, own) in phases {
        for gaps in &phase.gaps {
            let (count, by_line) = kinds.entry(gaps.host).or_default();
            *count += weight * gaps.count as f64;
            by_line.add(
                gaps.stack.and_then(|it| own.get(&it)),
                weight * gaps.time.as_f64(),
            );
        }
        for it in &phase.readings {
            read.add(own.get(&it.stack), weight * it.time.as_f64());
            squares += weight * weight * it.squares;
        }
    }
    let readings = read.all * read.all / squares;
    let gaps = kinds.into_iter().map(|(host, (count, calls))| Gap {
        host,
        count: (count.round() as u64).max(1),
        time_ns: calls.all,
        lines: match host {
            Host::Neither if readings >= FEWEST_READINGS && read.all >= LEAST_READ * calls.all => {
                read.top(true, Some(readings))
            }
            _ => calls.top(host != Host::Neither, None),
        },
    });
    gaps.sorted_by(|a, b| b.time_ns.total_cmp(&a.time_ns))
        .collect()
}
