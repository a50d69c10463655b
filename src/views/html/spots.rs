//! Where to look: the hottest places, each once, with all that was found there.

use serde::Serialize;

use super::data::{SHORT_NAME, hexadecimal};
use super::functions::{FunctionIndex, Target, has_code};
use super::tables::{Cell, Place, cell, place, source_text};
use crate::estimate::cpu::StayRow;
use crate::estimate::finding::{Cause, Finding};
use crate::estimate::{Analysis, By, Row};
use crate::profile::Device;
use crate::views::annotate::listing::SourceLines;
use crate::views::columns::{Column, weight};
use crate::views::format::{self, short_position};
use crate::views::report::notes::{distinct, remarks};
use crate::views::report::overview::leading;
use crate::views::{findings, gpu_summary, launch_sites, stays};

/// Places that are listed for their time alone.
const HOTTEST: usize = 6;
/// Those with less than this share of the first one's time are not.
const NOTABLE: f64 = 0.02;

#[derive(Serialize)]
pub(super) struct Spot {
    /// Its line, instruction or function.
    code: String,
    place: Place,
    share: Option<Cell>,
    figures: Vec<String>,
    findings: Vec<Advice>,
    target: Option<Target>,
    /// What it ranks by: its own weight, or that which a finding puts at stake.
    #[serde(skip)]
    weight: f64,
    #[serde(skip)]
    key: Key,
}

/// A finding in the report's words.
#[derive(Serialize)]
pub(super) struct Advice {
    cause: String,
    remedy: String,
}

/// What makes two places one: a line, or without one a function and an address in it.
#[derive(PartialEq)]
enum Key {
    Line(String, u32),
    Code(Option<Target>),
}

/// One device's places.
pub(super) struct Spots<'a, 'p> {
    pub analysis: &'a Analysis<'p>,
    pub device: Device,
    pub functions: &'a [Row<'p>],
    /// Its lines, or its own lines if those lead, the most time first.
    pub lines: &'a [Row<'p>],
    /// The weight that the lines' shares are taken of.
    pub whole: f64,
    pub index: &'a FunctionIndex,
    pub sources: &'a SourceLines<'p>,
}

impl Advice {
    pub(super) fn new(finding: &Finding) -> Self {
        Advice {
            cause: findings::evidence(finding),
            remedy: findings::remedy(finding),
        }
    }
}

impl<'p> Spots<'_, 'p> {
    /// `found` has the findings of both devices.
    pub(super) fn list(&self, found: &[Finding]) -> Vec<Spot> {
        let (mut rows, stays) = leading(self.analysis, self.functions);
        // A function stands for itself only if it has no parts to show.
        let parts = rows.iter().filter(|row| row.by != By::Function);
        let parted = Vec::from_iter(parts.map(|row| row.id));
        let is_whole = |row: &Row| {
            parted.is_empty()
                || !parted.contains(&row.id) && (row.costs.samples == 0 || !has_code(row))
        };
        rows.retain(|row| !row.is_unowned() && (row.by != By::Function || is_whole(row)));
        let mut spots = Vec::from_iter(rows.iter().map(|row| self.of_row(row)));
        for row in &stays {
            let spot = join(&mut spots, self.of_stay(row));
            spot.figures.push(stays::phrase(row));
        }
        spots.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        spots.truncate(HOTTEST);
        let least = spots.first().map_or(0.0, |it| NOTABLE * it.weight);
        spots.retain(|it| it.weight > least);

        let is_shown = |it: &&Finding| it.device == self.device && it.is_notable();
        for finding in &distinct(found.iter().filter(is_shown).cloned().collect()) {
            let Some(row) = self.row_of(finding) else {
                continue;
            };
            let spot = join(&mut spots, self.of_row(&row));
            if spot.findings.is_empty() {
                let target = |at| Target::new(at, finding.place.address);
                spot.target = (self.index.get(finding.id).map(target))
                    .map(|it| it.at(finding.place.position()));
            }
            spot.weight = spot.weight.max(finding.worth_ns());
            let advice = Advice::new(finding);
            (spot.figures).retain(|remark| !advice.cause.starts_with(remark));
            spot.findings.push(advice);
        }
        let gaps = found.iter().filter(|it| matches!(it.cause, Cause::Gap(_)));
        spots.extend(
            gaps.filter(|_| self.device == Device::Gpu)
                .map(|it| self.of_gaps(it)),
        );
        spots.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        spots
    }

    /// That of its line, or else of its instruction, or else of its function.
    fn row_of(&self, finding: &Finding) -> Option<Row<'p>> {
        let rows = |by| self.analysis.rows_of(finding.id, by).into_iter();
        let line = finding.place.position().and_then(|position| {
            let is_there = |row: &Row| row.position() == Some(position);
            let listed = self.lines.iter().filter(|row| is_there(row));
            let listed = listed.min_by_key(|row| row.id != finding.id).cloned();
            listed.or_else(|| rows(By::Line).find(is_there))
        });
        let instruction = || {
            let address = finding.place.address?;
            rows(By::Instruction).find(|row| row.address() == Some(address))
        };
        line.or_else(instruction)
            .or_else(|| rows(By::Function).next())
    }

    fn of_row(&self, row: &Row) -> Spot {
        let target = Some(self.index.target(row));
        let line = row.position().filter(|_| row.by != By::Function);
        let (code, place) = match (line, row.address()) {
            (Some(line), _) => (
                source_text(line, self.sources).unwrap_or_else(|| short_position(line)),
                place(row, row.by),
            ),
            (None, Some(address)) => (
                row.text().unwrap_or_default().to_owned(),
                (hexadecimal(address), format!("in {}", place(row, row.by).1)),
            ),
            (None, None) if row.by == By::LaunchSite => (
                launch_sites::work(row, SHORT_NAME),
                (launch_sites::place(row), String::new()),
            ),
            (None, None) => (
                gpu_summary::label(row, SHORT_NAME),
                place(row, By::Function),
            ),
        };
        let figure = |column: Column| match column {
            Column::Time => column.brief(row),
            Column::Executions if row.costs.executions == Some(1) => Some("once".to_owned()),
            _ => (column.brief(row))
                .map(|text| format!("{text} {}", column.heading(self.device, row.by))),
        };
        let columns = [Column::Time, Column::Executions, Column::Cycles].into_iter();
        Spot {
            code,
            place,
            share: cell(Column::Share, row, self.whole),
            figures: columns.filter_map(figure).chain(remarks(row)).collect(),
            findings: Vec::new(),
            weight: weight(row) + row.stays_ns(),
            key: Key::new(line, &target),
            target,
        }
    }

    /// The host's line that the GPU waits for. It has no share of the kernels' time.
    fn of_gaps(&self, finding: &Finding) -> Spot {
        let line = finding.place.position();
        let target = (self.index.get(finding.id)).map(|it| Target::new(it, None).at(line));
        let position = line.map(short_position);
        let source = line.and_then(|it| source_text(it, self.sources));
        Spot {
            code: (source.or(position.clone())).unwrap_or_else(|| "Gaps".to_owned()),
            place: (position.unwrap_or_default(), "on the host".to_owned()),
            share: None,
            figures: Vec::new(),
            findings: vec![Advice::new(finding)],
            weight: finding.worth_ns(),
            key: Key::new(line, &target),
            target,
        }
    }

    fn of_stay(&self, row: &StayRow) -> Spot {
        let function = row.site.and_then(|it| self.index.get(it.function));
        let target = function.map(|it| Target::new(it, None).at(row.position()));
        let source = row.position().and_then(|it| source_text(it, self.sources));
        let (share, ns) = (
            format::share(Some(row.weight_ns), self.whole),
            row.weight_ns as f32,
        );
        Spot {
            code: source.unwrap_or_else(|| format::short_name(&row.function, SHORT_NAME).into()),
            place: (stays::place(row), String::new()),
            share: Some((share, ns, ns, ns)),
            figures: Vec::new(),
            findings: Vec::new(),
            weight: row.weight_ns,
            key: Key::new(row.position(), &target),
            target,
        }
    }
}

impl Key {
    fn new(line: Option<(&str, u32)>, target: &Option<Target>) -> Self {
        match line {
            Some((file, line)) => Key::Line(file.to_owned(), line),
            None => Key::Code(target.clone()),
        }
    }
}

/// The spot at the same place as a new one, which is added if there is none. It gets the greater share.
fn join(spots: &mut Vec<Spot>, new: Spot) -> &mut Spot {
    let known = spots.iter().position(|it| it.key == new.key);
    let at = known.unwrap_or(spots.len());
    match spots.get_mut(at) {
        Some(spot) if new.weight > spot.weight => {
            (spot.weight, spot.share) = (new.weight, new.share);
        }
        Some(_) => {}
        None => spots.push(new),
    }
    &mut spots[at]
}
