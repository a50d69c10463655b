//! The words for what launched a kernel.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::format::{self, cut, short_name, short_position};
use super::table::Label;
use crate::estimate::gpu::{Kernel, LaunchSite};
use crate::estimate::{By, Row};
use crate::profile::Profile;

const NAME_WIDTH: usize = 48;
/// A kernel's heading leaves out the sites with less of its duration.
const NOTABLE_SHARE: f64 = 0.05;

/// Such as `aten::mm, backward`.
fn operation(operator: Option<&str>, backward: bool) -> Option<String> {
    let pass = if backward { ", backward" } else { "" };
    Some(format!("{}{pass}", cut(operator?, NAME_WIDTH)))
}

/// What a row of launches ran: its operator, or else its main kernel.
pub(crate) fn work(row: &Row, room: usize) -> String {
    let launcher = row.costs.gpu.launcher.as_ref();
    let operation = launcher.and_then(|it| operation(it.operator.as_deref(), it.backward));
    operation.unwrap_or_else(|| short_name(&row.function.label(), room).into_owned())
}

/// Where a launch site is.
pub(crate) fn place(row: &Row) -> String {
    match (row.position(), row.name()) {
        (Some(position), _) => short_position(position),
        (None, Some(function)) => format!("in {}", short_name(function, NAME_WIDTH)),
        (None, None) => "no own line".to_owned(),
    }
}

/// What a row of launches is, in `room` columns if it can be.
pub(crate) fn label(row: &Row, profile: &Profile, room: usize) -> Label {
    let launcher = row.costs.gpu.launcher.as_ref();
    let operator = launcher.and_then(|it| it.operator.as_deref());
    if row.by == By::Operator {
        let name = operator.unwrap_or("no operator").to_owned();
        let left = room
            .saturating_sub(name.width() + 4)
            .clamp(12, 2 * NAME_WIDTH);
        let notes = vec![format!("({})", short_name(&row.function.label(), left))];
        return Label {
            name,
            source: None,
            notes,
        };
    }
    let mut label = Label {
        name: place(row),
        source: format::source(row.position(), profile),
        notes: vec![format!("({})", work(row, NAME_WIDTH.min(room / 2).max(12)))],
    };
    // The note may give way, and a line's two passes must still differ.
    if launcher.is_some_and(|it| it.backward) && label.whole().width() > room {
        label.name += " backward";
        label.notes = Vec::from_iter(operator.map(|it| format!("({it})")));
    }
    label
}

/// Such as `model.py:90 (aten::mm, backward)`.
pub(crate) fn name(site: &LaunchSite) -> String {
    let position = site.file.as_deref().zip(site.line).map(short_position);
    let place = position.or_else(|| Some(short_name(site.function.as_ref()?, NAME_WIDTH).into()));
    match (place, operation(site.operator.as_deref(), site.backward)) {
        (Some(place), Some(operation)) => format!("{place} ({operation})"),
        (place, operation) => place.or(operation).unwrap_or_default(),
    }
}

/// A line of a kernel's heading.
pub(crate) fn of_kernel(kernel: &Kernel) -> Option<String> {
    let whole = kernel.duration_ns?.value;
    let ns = |site: &LaunchSite| site.time_ns.map_or(0.0, |it| it.value);
    let text = |site: &LaunchSite| {
        let name = name(site);
        match ns(site) < 0.995 * whole {
            true => format!("{name} {}", format::share(Some(ns(site)), whole)),
            false => name,
        }
    };
    let sites = kernel.launch_sites.iter();
    let sites = sites
        .filter(|it| ns(it) >= NOTABLE_SHARE * whole)
        .map(text)
        .join(", ");
    (!sites.is_empty()).then(|| format!("launched from {sites}"))
}

/// The sentences of a legend for rows of launches.
pub(crate) fn legend(shown: &[Row]) -> impl Iterator<Item = &'static str> {
    let sites = Vec::from_iter(shown.iter().filter(|it| it.by == By::LaunchSite));
    let any = |has: fn(&Row) -> bool| sites.iter().any(|it| has(it));
    let sentences = [
        (
            any(|it| it.costs.gpu.launcher.as_ref().is_some_and(|it| it.backward)),
            "A backward kernel is on the line of its forward operator.",
        ),
        (
            any(|it| it.frame.is_none() && it.inlined.is_some()),
            "For the lines that launch, compile host code with -g.",
        ),
        (any(|it| it.inlined.is_none()), "--own adds to your code."),
    ];
    sentences.into_iter().filter(|it| it.0).map(|it| it.1)
}
