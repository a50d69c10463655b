//! What every report for people opens with: what was run, and where its time went.

use std::io::{self, Write};

use itertools::Itertools;

use super::text::{several_jobs, within};
use super::{Report, ranks};
use crate::estimate::{Analysis, Row};
use crate::profile::{Device, Pass};
use crate::text::shell_line;
use crate::views::format::{cut, cut_words, plural, printable};
use crate::views::table::{BOLD, Screen};
use crate::views::{cpu_summary, stays, totals, watch, whole_job};

const LABEL_WIDTH: usize = 11;

/// What a fact tells. On a small screen, the later ones give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// Which part of the profile the figures are of.
    Scope,
    Time,
    /// What the time outside the rows went on.
    Cause,
    Work,
    Method,
}

struct Fact {
    rank: Rank,
    /// `None` has no margin, and an empty one goes on with the fact above.
    label: Option<&'static str>,
    text: String,
}

pub(super) struct Head {
    command: Option<String>,
    facts: Vec<Fact>,
    /// Of threads, ranks and counters, as text.
    pub tables: Vec<Vec<u8>>,
}

impl Head {
    /// `functions` are all the function rows of the GPU, and of the CPU.
    pub(super) fn new(
        report: &Report,
        functions: &[Vec<Row>; 2],
        screen: Screen,
    ) -> io::Result<Self> {
        let (analysis, unit) = (report.analysis, report.unit);
        let mut facts = Vec::from_iter(runs(analysis));
        let mut add = |rank, label, text| {
            let label = Some(label);
            facts.push(Fact { rank, label, text });
        };
        if let Some(text) = within(analysis) {
            add(Rank::Scope, "within", text);
        }
        let of_gpu = whole_job::lines(analysis.gpu.whole_job(), unit);
        let (has_gpu, mut after_gaps) = (!of_gpu.is_empty(), false);
        for (label, text) in of_gpu {
            let rank = match label {
                "GPU" => Rank::Time,
                "" if after_gaps => Rank::Method,
                "" => Rank::Work,
                _ => Rank::Cause,
            };
            after_gaps |= label.ends_with("gaps");
            add(rank, label, text);
        }
        let summary = analysis.cpu.summary();
        let is_timed = has_gpu || summary.is_some();
        for (device, functions) in [Device::Gpu, Device::Cpu].into_iter().zip(functions) {
            if let Some(text) = totals::line(device, &analysis.instructions(device, functions)) {
                add(
                    if is_timed { Rank::Work } else { Rank::Time },
                    "total",
                    text,
                );
            }
        }
        let mut tables = Vec::new();
        if let Some(summary) = &summary {
            let (user, user_ns) = (summary.user, summary.accounting.user_ns.unwrap_or(0.0));
            let wasted = [user.spin_ns, user.threading_overhead_ns].into_iter();
            let is_wasteful = stays::is_notable(wasted.flatten().map(|it| it.value).sum(), user_ns);
            for (label, text) in cpu_summary::lines(summary, unit) {
                let rank = match label {
                    "time" if has_gpu => Rank::Cause,
                    "time" => Rank::Time,
                    "sampling" => Rank::Method,
                    "user time" if !is_wasteful => Rank::Method,
                    _ if has_gpu => Rank::Method,
                    _ => Rank::Cause,
                };
                add(rank, label, text);
            }
            if report.threads {
                tables.push(text(|out| {
                    cpu_summary::threads(summary, unit, out, screen)
                })?);
            }
        }
        if let Some(imbalance) = ranks::Imbalances::of(analysis) {
            add(Rank::Cause, "ranks", imbalance.line());
            tables.push(text(|out| imbalance.table(unit).write(out, screen))?);
        }
        for counters in analysis.runs().filter_map(|run| run.watch.as_ref()) {
            tables.push(text(|out| watch::summary(out, screen, counters))?);
        }
        let first = analysis.jobs.first().map(|job| &job.runs[0].start);
        Ok(Head {
            command: first.map(|it| printable(&shell_line(&it.command)).into_owned()),
            facts,
            tables,
        })
    }

    /// Of the facts up to a rank.
    pub(super) fn count(&self, rank: Rank) -> usize {
        self.facts.iter().filter(|it| it.rank <= rank).count()
    }

    /// Writes the command, the most important `facts` in their own order, and the first `tables`.
    pub(super) fn write(
        &self,
        facts: usize,
        tables: usize,
        out: &mut dyn Write,
        screen: Screen,
    ) -> io::Result<()> {
        let width = screen.width.unwrap_or(usize::MAX);
        if let Some(command) = &self.command {
            writeln!(out, "{BOLD}{}{BOLD:#}", cut(command, width))?;
        }
        let ranked = self.facts.iter().enumerate().sorted_by_key(|it| it.1.rank);
        for (_, fact) in ranked.take(facts).sorted_by_key(|it| it.0) {
            let label = fact.label.map(|it| format!("{it:LABEL_WIDTH$}"));
            let text = cut_words(&fact.text, width.saturating_sub(LABEL_WIDTH));
            screen.paragraph(out, &label.unwrap_or_default(), &text)?;
        }
        for table in self.tables.iter().take(tables) {
            writeln!(out)?;
            out.write_all(table)?;
        }
        Ok(())
    }
}

fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    write(&mut text)?;
    Ok(text)
}

/// The runs that the figures are from, and the part of them that was chosen.
fn runs(analysis: &Analysis) -> Option<Fact> {
    let jobs = &analysis.jobs;
    let processor = &jobs.first()?.runs[0].start.processor;
    let most = |pass| jobs.iter().map(|job| job.count(pass)).max().unwrap_or(0);
    let passes = [
        (Pass::Time, "timing run"),
        (Pass::Count, "counting run"),
        (Pass::Calibrate, "calibration run"),
    ];
    let passes = passes.into_iter().filter(|&(pass, _)| most(pass) > 0);
    let passes = passes.map(|(pass, noun)| plural(most(pass), noun));
    let mut scope = Vec::from_iter(several_jobs(analysis).map(|it| format!("summed over {it}")));
    let selection = analysis.selection;
    let selected = [
        ("rank", selection.rank),
        ("process", selection.process),
        ("thread", selection.thread),
    ];
    for (kind, id) in selected {
        scope.extend(id.map(|id| format!("only {kind} {id}")));
    }
    let processor = (!processor.is_empty()).then(|| format!("on {processor}"));
    Some(Fact {
        rank: if scope.is_empty() {
            Rank::Work
        } else {
            Rank::Scope
        },
        label: None,
        text: passes.chain(scope).chain(processor).join(", "),
    })
}
