//! The first screen: where the time went, which lines cost what, why, and the command to run next.
//!
//! It has one layout. Each [`Part`] is a list, and the screen shows the start of each. Without a
//! height that is all of it. With one, the lists grow in the order of [`FirstScreen::steps`] for as
//! long as the text fits.

use std::io::{self, Write};

use anstream::adapter::strip_str;
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::head::{Head, Rank};
use super::overview::{Overview, Section};
use super::{Report, legend, next, notes};
use crate::estimate::Row;
use crate::estimate::finding::Finding;
use crate::text::first_few;
use crate::text::shell_line;
use crate::views::findings;
use crate::views::format::cut_words;
use crate::views::table::{DIM, Screen};
use crate::warning::Warning;

/// The warnings about what is missing, or marked on its rows anyway, the most useful first. Any
/// other may change how the figures read, and goes ahead of these.
const MINOR: [&str; 12] = [
    "no-line-info",
    "source-missing",
    "python-uncounted",
    "binary-missing",
    "no-nvdisasm",
    "stacks-incomplete",
    "python-callers-missing",
    "counts-estimated",
    "gpu-counts-estimated",
    "gpu-busy-wait",
    "not-calibrated",
    crate::warning::NO_WINDOW,
];
/// Of the warnings that there is no room for, so many are named.
const NAMED_WARNINGS: usize = 12;
/// A finding with less than this share of the first one's worth waits for spare room.
const NOTABLE_FINDING: f64 = 0.1;

#[derive(Clone, Copy, strum::EnumCount)]
enum Part {
    Facts,
    /// The tables of ranks, threads and counters.
    HeadTables,
    /// The rows of each section.
    Lead,
    Second,
    Third,
    /// The hottest rows, whose source gets a line of its own if it would be cut.
    Sources,
    /// The kernels with one line on how they ran, and those with all.
    Gists,
    Headings,
    Findings,
    Remedies,
    /// Those in full. The others are named.
    Warnings,
    /// Blank lines between the tables.
    Spacing,
    /// The legend in sentences, with the notes under the tables.
    Legend,
}

/// How much of each part.
#[derive(Clone, Copy, Default)]
struct Extent([usize; <Part as strum::EnumCount>::COUNT]);

impl Extent {
    const ALL: Extent = Extent([usize::MAX; <Part as strum::EnumCount>::COUNT]);

    fn of(&self, part: Part) -> usize {
        self.0[part as usize]
    }
}

const SECTIONS: [Part; 3] = [Part::Lead, Part::Second, Part::Third];

struct FirstScreen<'r, 'p> {
    report: &'r Report<'r, 'p>,
    screen: Screen,
    head: Head,
    overview: Overview<'r, 'p>,
    findings: Vec<Finding>,
    warnings: Vec<Warning>,
    next: Option<next::Suggestion>,
}

/// `functions` are all the function rows of the GPU, and of the CPU.
pub(super) fn write<'p>(
    report: &Report<'_, 'p>,
    functions: &[Vec<Row<'p>>; 2],
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<()> {
    let overview = Overview::new(report, functions);
    let mut warnings = notes::warnings(report.analysis, overview.hides_library_lines);
    warnings.sort_by_key(|it| MINOR.iter().position(|&code| code == it.code));
    let first = FirstScreen {
        report,
        screen,
        head: Head::new(report, functions, screen)?,
        findings: notes::findings(report),
        warnings,
        next: next::suggest(report, &overview),
        overview,
    };
    out.write_all(first.fitted()?.as_bytes())
}

impl FirstScreen<'_, '_> {
    fn fitted(&self) -> io::Result<String> {
        let whole = self.text(Extent::ALL)?;
        // Whoever chooses the rows gets them all.
        let report = self.report;
        let is_chosen = report.top.is_some() || report.filter.is_set() || report.threads;
        let Some(height) = report.height.filter(|_| !is_chosen) else {
            return Ok(whole);
        };
        let width = self.screen.width.unwrap_or(usize::MAX).max(1);
        let fits = |text: &str| {
            let plain = strip_str(text).to_string();
            let lines = plain.lines().map(|it| it.width().div_ceil(width).max(1));
            lines.sum::<usize>() <= height
        };
        if fits(&whole) {
            return Ok(whole);
        }
        let mut extent = Extent::default();
        extent.0[Part::Facts as usize] = self.head.count(Rank::Scope);
        for (part, most) in self.steps() {
            while extent.of(part) < most.min(self.length(part)) {
                let mut more = extent;
                more.0[part as usize] += 1;
                if !fits(&self.text(more)?) {
                    break;
                }
                extent = more;
            }
        }
        self.text(extent)
    }

    /// What a reader can least do without comes first. Each step takes a part up to some length.
    #[rustfmt::skip]
    fn steps(&self) -> Vec<(Part, usize)> {
        use Part::*;
        const ALL: usize = usize::MAX;
        let facts = |rank| (Facts, self.head.count(rank));
        let notable = |part, most: usize| (part, self.section(part).map_or(0, Section::notable).min(most));
        let grave = self.warnings.iter().filter(|it| !MINOR.contains(&&*it.code)).count();
        let least_ns = self.findings.first().map_or(0.0, |it| NOTABLE_FINDING * it.worth_ns());
        let worthy = self.findings.iter().filter(|it| it.worth_ns() >= least_ns).count();
        vec![
            facts(Rank::Time), (Lead, 2), (Sources, 1), (Findings, 1), facts(Rank::Cause),
            notable(Lead, 3), (Remedies, 1), (Warnings, grave.min(1)), notable(Second, 2), (Sources, 2),
            notable(Lead, 5), (Sources, 3), (Gists, 1), (Spacing, 1), (Findings, worthy.min(2)),
            notable(Second, 3), (Warnings, grave.clamp(1, 2)), notable(Lead, 8), (Sources, 5),
            facts(Rank::Work), (Remedies, worthy.min(2)), notable(Third, 2), (Gists, 4), (HeadTables, ALL),
            (Warnings, grave), notable(Lead, ALL), notable(Second, 6), (Findings, worthy.min(3)),
            (Remedies, worthy.min(3)), (Sources, ALL), (Headings, 1), notable(Second, ALL),
            notable(Third, ALL), (Gists, ALL), (Warnings, ALL), (Facts, ALL), (Legend, 1), (Headings, ALL),
            (Findings, ALL), (Remedies, ALL), (Lead, ALL), (Second, ALL), (Third, ALL),
        ]
    }

    fn section(&self, part: Part) -> Option<&Section<'_, '_>> {
        let index = part as usize - Part::Lead as usize;
        self.overview.sections.get(index)
    }

    fn length(&self, part: Part) -> usize {
        let sections = self.overview.sections.iter();
        match part {
            Part::Facts => self.head.count(Rank::Method),
            Part::HeadTables => self.head.tables.len(),
            Part::Lead | Part::Second | Part::Third => self.section(part).map_or(0, Section::len),
            Part::Sources => sections.map(Section::notable).max().unwrap_or(0),
            Part::Gists | Part::Headings => self.overview.kernels_shown,
            Part::Findings | Part::Remedies => self.findings.len(),
            Part::Warnings => self.warnings.len(),
            Part::Spacing | Part::Legend => 1,
        }
    }

    fn text(&self, extent: Extent) -> io::Result<String> {
        let (report, screen, mut text) = (self.report, self.screen, Vec::new());
        let out: &mut dyn Write = &mut text;
        let is_whole = extent.0 == Extent::ALL.0;
        let space = |out: &mut dyn Write| match extent.of(Part::Spacing) {
            0 => Ok(()),
            _ => writeln!(out),
        };
        let (facts, tables) = (extent.of(Part::Facts), extent.of(Part::HeadTables));
        self.head.write(facts, tables, out, screen)?;

        let mut shown = Vec::new();
        for (index, (section, part)) in self.overview.sections.iter().zip(SECTIONS).enumerate() {
            if extent.of(part) == 0 {
                continue;
            }
            let detail = notes::Detail {
                sources: extent.of(Part::Sources).saturating_sub(index),
                gists: extent.of(Part::Gists),
                headings: extent.of(Part::Headings),
            };
            space(out)?;
            shown.extend(
                self.overview
                    .write(section, extent.of(part), detail, out, screen)?,
            );
            for note in section.notes.iter().filter(|_| extent.of(Part::Legend) > 0) {
                self.prose(out, "", note)?;
            }
        }

        space(out)?;
        for (index, finding) in self
            .findings
            .iter()
            .take(extent.of(Part::Findings))
            .enumerate()
        {
            self.prose(out, "finding: ", &findings::briefly(finding, screen))?;
            if index < extent.of(Part::Remedies) {
                self.prose(out, "         ", &findings::remedy(finding))?;
            }
        }
        self.write_warnings(extent.of(Part::Warnings), out)?;
        if extent.of(Part::Legend) > 0 || self.overview.sections.is_empty() {
            let legend = legend::sentences(report, &shown);
            legend.map_or(Ok(()), |it| self.prose(out, "", &it))?;
        }
        if !is_whole {
            let marks = legend::marks(report, &shown).filter(|_| extent.of(Part::Legend) == 0);
            write!(out, "{DIM}")?;
            let arguments = report.arguments.iter().map(|it| shell_line(&[it]) + " ");
            let more = format!("more in report {}--full", arguments.format(""));
            let words = marks.into_iter().chain([more]);
            self.prose(out, "", &format!("{}", words.format("; ")))?;
            write!(out, "{DIM:#}")?;
        }
        if let Some(next) = &self.next {
            next.write(out, screen)?;
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Those after the first `whole` are named by their codes.
    fn write_warnings(&self, whole: usize, out: &mut dyn Write) -> io::Result<()> {
        let (shown, hidden) = self.warnings.split_at(whole.min(self.warnings.len()));
        for warning in Screen::warning_texts(shown) {
            self.prose(out, "warning: ", &warning)?;
        }
        let codes = hidden.iter().map(|it| &it.code).unique().collect_vec();
        if codes.is_empty() {
            return Ok(());
        }
        let also = if shown.is_empty() { "" } else { "also " };
        let codes = first_few(codes.iter(), NAMED_WARNINGS);
        self.prose(out, "warning: ", &format!("{also}{codes}"))
    }

    /// A word that is longer than a line, such as a path, is whole only where height is no object.
    fn prose(&self, out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
        let width = self.screen.width.filter(|_| self.report.height.is_some());
        let room = width.map_or(usize::MAX, |it| it.saturating_sub(label.width()));
        self.screen.paragraph(out, label, &cut_words(text, room))
    }
}
