//! One function's instructions, lines and loops with their costs, for the terminal and the page.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use crate::estimate::{Analysis, By, Inlined, Row};
use crate::profile::{Device, Flow, Function, Instruction, Profile};
use crate::units::Address;
use crate::views::columns::{Column, Notation, weight_of_parts, weight_with_callees};
use crate::views::compute;
use crate::views::format::{self, MAX_LINE_WIDTH, Unit, cut};
use crate::views::gpu_summary;

/// A line's time in other functions is told from this share of the listed one's.
const ELSEWHERE: f64 = 0.1;

/// A file and a line in it.
pub(crate) type Position<'p> = (&'p str, u32);

pub(crate) struct Listing<'p> {
    pub function: &'p Function,
    /// One for each of the function's instructions, or of those that were inlined from another.
    pub steps: Vec<Step<'p>>,
    /// The lines that ran or drew a sample.
    pub lines: BTreeMap<Position<'p>, Row<'p>>,
    /// The weight of all of them, which shares are taken of.
    pub whole: f64,
}

pub(crate) struct Step<'p> {
    pub instruction: &'p Instruction,
    pub text: &'p str,
    pub position: Option<Position<'p>>,
    /// `None` when it neither ran nor drew a sample.
    pub row: Option<Row<'p>>,
    /// How many loops it is in.
    pub depth: u32,
    /// The loop whose header it is.
    pub starts_loop: Option<Row<'p>>,
}

impl<'p> Listing<'p> {
    pub(crate) fn new(analysis: &Analysis<'p>, of: &Row<'p>) -> Self {
        let (function, part) = (of.function, of.part());
        let own = analysis
            .cpu
            .leading_own_code()
            .filter(|it| it.has_part_of(function));
        let step = |(instruction, depth): (&'p Instruction, _)| Step {
            instruction,
            text: function.text(instruction).unwrap_or_default(),
            position: (own.and_then(|it| it.line_at(function, instruction.address)))
                .or_else(|| function.shown_frame(instruction))
                .and_then(|it| it.position()),
            row: None,
            depth,
            starts_loop: None,
        };
        let mut steps: Vec<Step> = function
            .instructions
            .iter()
            .zip(analysis.loop_depths(function))
            .map(step)
            .collect();
        for row in analysis.rows_in(of, By::Instruction) {
            if let Some(index) = row.addresses.first().and_then(|&at| function.index_of(at)) {
                steps[index].row = Some(row);
            }
        }

        for row in analysis.rows_in(of, By::Loop) {
            if let Some(header) = row.shape.and_then(|shape| function.index_of(shape.header)) {
                steps[header].starts_loop = Some(row);
            }
        }
        if let Some(part) = part {
            steps = own_steps(steps, &part);
        }
        let lines = analysis
            .rows_in(of, own.map_or(By::Line, |_| By::OwnLine))
            .into_iter();
        let lines = analysis.launching_lines(of).chain(lines);
        let whole = own.map_or(weight_of_parts(of), |_| weight_with_callees(of));
        let lines = lines.filter_map(|mut row| {
            let (position, ns) = (row.position()?, row.spent_ns());
            let in_all = own.and_then(|_| analysis.own_line_ns(position));
            row.costs.cpu.whole_line_ns = in_all.filter(|it| it - ns > ELSEWHERE * whole);
            Some((position, row))
        });
        Listing {
            function,
            steps,
            lines: lines.collect(),
            whole,
        }
    }

    /// The position in `steps` of an instruction.
    pub(crate) fn index_of(&self, address: Address) -> Option<usize> {
        let address_of = |step: &Step| step.instruction.address;
        self.steps.binary_search_by_key(&address, address_of).ok()
    }

    /// Where a jump leads, if that is inside the function.
    pub(crate) fn jump_target(&self, step: &Step) -> Option<Address> {
        match step.instruction.flow {
            Flow::Jump(target) | Flow::Branch(target) | Flow::Call(Some(target)) => {
                self.index_of(target).map(|_| target)
            }
            _ => None,
        }
    }

    /// Of all its lines, some of them often.
    pub(crate) fn positions(&self) -> impl Iterator<Item = Position<'p>> {
        let of_steps = self.steps.iter().filter_map(|step| step.position);
        of_steps.chain(self.lines.keys().copied())
    }

    /// The files of its lines: the one that defines the function, then those inlined into it.
    pub(crate) fn files(&self) -> Vec<&'p str> {
        let own = self
            .function
            .first_frame()
            .and_then(|it| it.file.as_deref());
        let files = self.positions().map(|it| it.0);
        let files = files.sorted_by_key(|&file| (Some(file) != own, file));
        files.dedup().collect()
    }
}

/// The steps of inlined code. A loop whose header is not among them starts at its first that is.
fn own_steps<'p>(steps: Vec<Step<'p>>, part: &Inlined) -> Vec<Step<'p>> {
    let (mut own, others): (Vec<_>, Vec<_>) = steps
        .into_iter()
        .partition(|step| part.frame(step.instruction).is_some());
    for row in others.into_iter().filter_map(|step| step.starts_loop) {
        let is_inside = |at| row.addresses.binary_search(at).is_ok();
        if let Some(first) = own.iter().position(|it| is_inside(&it.instruction.address)) {
            own[first].starts_loop.get_or_insert(row);
        }
    }
    own
}

/// Why a row costs what it does, where its estimator can tell.
pub(crate) fn remark(row: &Row) -> Option<String> {
    match row.function.device {
        Device::Cpu => compute::note(row),
        Device::Gpu => gpu_summary::remark(row),
    }
}

/// A function's or a loop's figures in a phrase.
pub fn summary(row: &Row) -> String {
    summary_in(row, Unit::Auto)
}

pub(super) fn summary_in(row: &Row, unit: Unit) -> String {
    let costs = &row.costs;
    let noun = match (row.shape, row.function.device) {
        (Some(_), _) => "iteration",
        (None, Device::Cpu) => "call",
        (None, Device::Gpu) => "warp",
    };
    let plural = if costs.executions == Some(1) { "" } else { "s" };
    let count = format::brief_count(costs.executions, costs.exact);
    let known = |column: Column| {
        column.known(
            row,
            Notation {
                unit,
                ..Notation::BRIEF
            },
        )
    };
    let stayed =
        |column: Column| known(column).filter(|_| column.is_worth_showing([row].into_iter()));
    let each = match (row.shape, row.function.device) {
        (None, Device::Cpu) => costs
            .ns_per_execution
            .map(|ns| unit.time(Some(ns)) + " each"),
        _ => known(Column::Cycles).map(|cycles| cycles + " cycles each"),
    };
    let parts = [
        known(Column::Time),
        costs.executions.map(|_| format!("{count} {noun}{plural}")),
        known(Column::Trips).map(|trips| trips + " at a time"),
        each,
        compute::least_cycles(row),
        known(Column::Callees).map(|time| time + " in libraries"),
        known(Column::Kernels).map(|time| time + " in kernels"),
        stayed(Column::System).map(|time| time + " of system time"),
        stayed(Column::Waiting).map(|time| time + " waiting"),
    ];
    parts.into_iter().flatten().join(", ")
}

/// The profile's sources, cut into lines once.
pub(crate) struct SourceLines<'p> {
    profile: &'p Profile,
    files: HashMap<&'p str, Vec<&'p str>>,
}

/// Lines shown before and after those that have code, unless a blank one comes first.
const CONTEXT: u32 = 2;
/// Up to this many lines between two that have code are shown too.
const MAX_GAP: u32 = 12;

impl<'p> SourceLines<'p> {
    pub(crate) fn new(profile: &'p Profile) -> Self {
        let sources = profile.sources.iter();
        let files = sources.map(|(path, source)| (&**path, source.text.lines().collect()));
        SourceLines {
            profile,
            files: files.collect(),
        }
    }

    pub(crate) fn text(&self, (file, line): Position) -> Option<Cow<'p, str>> {
        let index = (line as usize).checked_sub(1)?;
        Some(cut(self.files.get(file)?.get(index)?, MAX_LINE_WIDTH))
    }

    /// Why a file's text is absent, or cannot be trusted.
    pub(crate) fn caveat(&self, file: &str) -> Option<&'static str> {
        match self.profile.sources.get(file) {
            None => Some("source not in the profile"),
            Some(source) if source.changed_since_build => Some("edited since the build"),
            Some(_) => None,
        }
    }

    /// The numbers of `lines`, in order, with the lines around and between them that have text.
    pub(crate) fn with_context(
        &self,
        file: &str,
        lines: impl IntoIterator<Item = u32>,
    ) -> BTreeSet<u32> {
        let lines = lines.into_iter().sorted().dedup().collect_vec();
        let mut shown = BTreeSet::from_iter(lines.clone());
        let has_text = |&line: &u32| {
            self.text((file, line))
                .is_some_and(|it| !it.trim().is_empty())
        };
        for (index, &line) in lines.iter().enumerate() {
            shown.extend(
                (line.saturating_sub(CONTEXT)..line)
                    .rev()
                    .take_while(has_text),
            );
            shown.extend((line..=line.saturating_add(CONTEXT)).take_while(has_text));
            if let Some(&next) = lines.get(index + 1).filter(|&&next| next - line <= MAX_GAP) {
                shown.extend((line..next).filter(|&line| self.text((file, line)).is_some()));
            }
        }
        shown
    }
}
