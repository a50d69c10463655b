//! `cyclemap metrics`: a chip, and what some names mean on it.

use std::io::{self, Write};

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::format::{UNKNOWN, printable};
use super::table::{Align, BOLD, Screen, Table};
use crate::catalog::chips::{Chip, Profiling};
use crate::catalog::explain::{Entry, MOST_EXPLAINED, Match, Vocabulary};

fn in_words(kind: Profiling) -> &'static str {
    match kind {
        Profiling::Trace => "kernel, copy and API times (cyclemap nvprof)",
        Profiling::Counters => "counters for each kernel (cyclemap nvprof --metrics)",
        Profiling::PcSampling => "PC sampling (cyclemap run)",
        Profiling::InstructionCounts => "exact instruction counts (cyclemap run)",
        Profiling::PmSampling => "counters over time, by PM sampling (cyclemap watch)",
        Profiling::LegacyEvents => {
            "CUPTI's old events and metrics (NVIDIA's own tools, of the chip's time)"
        }
    }
}

/// How the chip was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// By `--chip`.
    Named,
    /// It is this machine's.
    Local,
    /// There is no GPU here, so one stands in.
    Example,
}

pub struct Answer {
    pub query: String,
    pub chip: Option<(Chip, Choice)>,
    pub found_by: Match,
    pub entries: Vec<Entry>,
    /// Why CUPTI adds nothing.
    pub without_cupti: Option<String>,
}

pub fn json(answer: &Answer) -> Value {
    let chip = answer.chip.as_ref().map(|(chip, choice)| {
        let supports = Profiling::iter().map(|it| (it.to_string(), chip.supports(it).into()));
        json!({
            "name": chip.name,
            "family": chip.family,
            "compute_capability": capability(chip),
            "products": chip.products,
            "chosen": choice,
            "supports": serde_json::Map::from_iter(supports),
        })
    });
    json!({
        "format": 1,
        "chip": chip,
        "without_cupti": answer.without_cupti,
        "match": answer.found_by,
        "names": answer.entries,
    })
}

pub fn text(out: &mut dyn Write, screen: Screen, answer: &Answer) -> io::Result<()> {
    if let Some((chip, Choice::Named)) = &answer.chip {
        describe_chip(out, screen, chip)?;
        if answer.found_by == Match::All {
            return coverage(out, screen, answer);
        }
        writeln!(out)?;
    }
    let query = printable(&answer.query);
    let instead = match answer.found_by {
        Match::All | Match::Exact => None,
        Match::Words => Some("match its words"),
        Match::Nearest => Some("are the nearest"),
    };
    if let Some(are) = instead {
        writeln!(out, "Nothing is called \"{query}\". These {are}:\n")?;
    }
    if answer.entries.len() > MOST_EXPLAINED {
        list(out, screen, answer)?;
    } else {
        for (index, entry) in answer.entries.iter().enumerate() {
            write!(out, "{}", if index > 0 { "\n" } else { "" })?;
            explain(out, screen, entry, answer)?;
        }
    }
    footnote(out, screen, answer)
}

fn capability(chip: &Chip) -> String {
    let (major, minor) = chip.compute_capability;
    format!("{major}.{minor}")
}

fn describe_chip(out: &mut dyn Write, screen: Screen, chip: &Chip) -> io::Result<()> {
    let (major, minor) = chip.compute_capability;
    let (name, family, capability) = (chip.name, chip.family, capability(chip));
    writeln!(
        out,
        "{BOLD}{name}{BOLD:#}: {family} family, compute capability {capability} (sm_{major}{minor})"
    )?;
    if !chip.products.is_empty() {
        screen.paragraph(out, "  Products  ", &chip.products.join(", "))?;
    }
    for kind in Profiling::iter() {
        let label = format!("  {:10}", yes_or_no(Some(chip.supports(kind))));
        screen.paragraph(out, &label, in_words(kind))?;
    }
    Ok(())
}

/// How many of nvprof's names the chip has.
fn coverage(out: &mut dyn Write, screen: Screen, answer: &Answer) -> io::Result<()> {
    let is_nvprofs = |it: &&Entry| it.vocabulary == Vocabulary::Nvprof && !it.removed;
    let names = answer.entries.iter().filter(is_nvprofs);
    let (has, lacks): (Vec<_>, Vec<_>) = names.partition(|entry| entry.available == Some(true));
    if !has.is_empty() {
        let (has, all) = (has.len(), has.len() + lacks.len());
        writeln!(
            out,
            "\nIt has {has} of the {all} nvprof names that have a modern equivalent."
        )?;
        let lacks: Vec<_> = lacks.iter().map(|entry| entry.name.as_str()).collect();
        if !lacks.is_empty() {
            screen.paragraph(out, "  Lacks     ", &lacks.join(", "))?;
        }
    }
    footnote(out, screen, answer)
}

fn kind(entry: &Entry) -> String {
    let owner = match entry.vocabulary {
        Vocabulary::Nvprof => "nvprof",
        Vocabulary::Nsight => "Nsight",
        Vocabulary::Perf => "CPU",
    };
    format!("{owner} {}", entry.kind)
}

fn yes_or_no(fact: Option<bool>) -> &'static str {
    fact.map_or(UNKNOWN, |fact| if fact { "yes" } else { "no" })
}

fn list(out: &mut dyn Write, screen: Screen, answer: &Answer) -> io::Result<()> {
    let columns = ["Name", "Kind", "Available", "Measures"];
    let mut table = Table::new(&columns.map(|title| (title, Align::Left)));
    for entry in &answer.entries {
        let available = match entry.removed {
            true => "removed",
            false => yes_or_no(entry.available),
        };
        let description = entry.description.as_deref().unwrap_or(UNKNOWN);
        let cells = [&entry.name, &kind(entry), available, description];
        table.row(cells.map(str::to_owned).into());
    }
    table.write(out, screen)?;
    writeln!(out, "\n`cyclemap metrics NAME` explains one.")
}

fn explain(out: &mut dyn Write, screen: Screen, entry: &Entry, answer: &Answer) -> io::Result<()> {
    let name = printable(&entry.name);
    writeln!(out, "{BOLD}{name}{BOLD:#}: {}", kind(entry))?;
    let mut line = |label: &str, text: &str| screen.paragraph(out, &format!("  {label:<11}"), text);
    line("Measures", entry.description.as_deref().unwrap_or(UNKNOWN))?;
    if entry.removed {
        line("Removed", "today's GPUs have no counter for it")?;
        return entry.see.map_or(Ok(()), |closest| line("Closest", closest));
    }
    line("Unit", entry.unit.as_deref().unwrap_or(UNKNOWN))?;
    if let Some(formula) = &entry.formula {
        let share = |count| format!(", shared evenly among {count} sub-partitions");
        let share = entry.shared_among.map(share);
        line("Nsight", &format!("{formula}{}", share.unwrap_or_default()))?;
    }
    let is_cpu = entry.vocabulary == Vocabulary::Perf;
    if !entry.related.is_empty() {
        let names = entry.related.join(", ");
        let (label, caveat) = match entry.vocabulary {
            Vocabulary::Nvprof => ("Compare", ", whose unit or scope may differ"),
            Vocabulary::Nsight => ("nvprof", ""),
            Vocabulary::Perf => ("Also", ""),
        };
        line(label, &(names + caveat))?;
    }
    line("Available", &availability(entry, answer))?;
    let passes = entry.passes.map(|passes| passes.to_string());
    line("Passes", passes.as_deref().unwrap_or(UNKNOWN))?;
    let over_time = match entry.can_be_sampled {
        Some(true) => format!("yes: cyclemap watch -m {name} -- PROGRAM"),
        other => yes_or_no(other).to_owned(),
    };
    line("Over time", &over_time)?;
    let measure = format!("cyclemap nvprof --{}s {name} PROGRAM", entry.kind);
    match entry.see {
        Some(place) => line("Reported", place),
        None if is_cpu || entry.available == Some(false) => Ok(()),
        None => line("Measure", &measure),
    }
}

fn availability(entry: &Entry, answer: &Answer) -> String {
    let verdict = yes_or_no(entry.available);
    let name = answer.chip.as_ref().map_or("", |(chip, _)| chip.name);
    match (&answer.chip, entry.available) {
        (_, Some(false)) if entry.vocabulary == Vocabulary::Perf => {
            "not as a counter on this machine; `cyclemap doctor` says why".to_owned()
        }
        _ if entry.vocabulary == Vocabulary::Perf => "yes, on this machine".to_owned(),
        (Some((chip, _)), _) if !chip.supports(Profiling::Counters) => {
            format!("no: {name} is older than the counters that cyclemap reads")
        }
        (Some((_, Choice::Local)), Some(_)) => format!("{verdict}, on this machine's {name}"),
        (Some(_), Some(_)) => format!("{verdict}, on {name}"),
        _ => verdict.to_owned(),
    }
}

fn footnote(out: &mut dyn Write, screen: Screen, answer: &Answer) -> io::Result<()> {
    let on_gpu = |entry: &Entry| entry.vocabulary != Vocabulary::Perf && !entry.removed;
    let text = match (&answer.without_cupti, &answer.chip) {
        _ if !answer.entries.iter().any(on_gpu) => return Ok(()),
        (Some(reason), _) => {
            format!("Passes, and which counters a chip has, come from CUPTI. {reason}.")
        }
        (None, Some((Chip { name, .. }, Choice::Example))) => {
            format!("There is no GPU here, so {name} stands in. --chip names another.")
        }
        _ => return Ok(()),
    };
    writeln!(out)?;
    screen.paragraph(out, "", &text)
}
