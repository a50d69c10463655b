//! `cyclemap report`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use regex_lite::Regex;

use super::flags::{InputFlags, OwnFlags, ReportFlags};
use super::output::{Format, Terminal, height_of, lines_said, to_stdout};
use crate::estimate::cpu::Direction;
use crate::estimate::{Analysis, By, Filter, Selection};
use crate::profile::store;
use crate::runner::{Made, Observer, stored};
use crate::views::callers::Callers;
use crate::views::report::{self, Order, Report};
use crate::views::table::Screen;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    shown: ReportFlags,
    /// Only the functions whose names match, also where they were inlined
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Only the rows in source files whose paths match [default for --by: line]
    #[arg(long = "file", value_name = "REGEX", conflicts_with_all = ["callers", "callees"])]
    source_file: Option<Regex>,
    /// Sort by a column's heading or a field of the JSON, such as cpi [default: time, else instructions]
    #[arg(long, value_name = "COLUMN", value_parser = Order::parse, conflicts_with_all = ["callers", "callees"])]
    sort: Option<Order>,
    /// Turn the order of --sort round
    #[arg(long, requires = "sort")]
    reverse: bool,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Who calls the functions that match [default: those of --filter, or the hottest]
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["by", "callees"])]
    callers: Option<Option<Regex>>,
    /// Whom the functions that match call
    #[arg(long, value_name = "REGEX", conflicts_with = "by")]
    callees: Option<Option<Regex>>,
    /// List each thread's times
    #[arg(long)]
    threads: bool,
    /// List system time and waiting by line, system call and kind
    #[arg(long, conflicts_with_all = ["by", "callers", "callees", "sort"])]
    waits: bool,
    #[command(flatten)]
    code: OwnFlags,
    #[command(flatten)]
    input: InputFlags,
    /// Only this process's time; --threads lists the ids
    #[arg(long, value_name = "PID")]
    process: Option<u32>,
    /// Only this thread's time
    #[arg(long, value_name = "TID")]
    thread: Option<u32>,
}

pub fn run(args: Args) -> Result<u8> {
    if args.waits && args.format == Format::Csv {
        bail!("--waits has no CSV; use --format json, or --by own-line for a row for each line");
    }
    let selection = Selection {
        rank: args.input.rank,
        process: args.process,
        thread: args.thread,
    };
    let profile = stored::open_within(&args.input.file, &selection, args.input.within.as_ref())?;
    let analysis = Analysis::new(&profile, &selection).owning(&args.code.own);
    let relatives = [
        (Direction::Callers, &args.callers),
        (Direction::Callees, &args.callees),
    ];
    if let Some((direction, Some(own))) = relatives.into_iter().find(|it| it.1.is_some()) {
        let callers = Callers {
            analysis: &analysis,
            direction,
            filter: own.as_ref().or(args.filter.as_ref()),
            top: args.shown.top,
            unit: args.shown.unit,
        };
        to_stdout(|out, screen| match args.format {
            Format::Text => callers.text(out, screen),
            Format::Json => callers.json(out),
            Format::Csv => callers.csv(out),
        })?;
        return Ok(0);
    }
    let mut arguments = naming(&args.input.file);
    let own = args
        .code
        .own
        .iter()
        .map(|it| format!("--own={}", it.display()));
    arguments.extend(own.chain(args.input.rank.map(|it| format!("--rank={it}"))));
    arguments.extend(
        args.input
            .within
            .map(|it| format!("--within={}", it.as_str())),
    );
    let report = Report {
        by: args
            .shown
            .by
            .or(args.source_file.as_ref().map(|_| By::Line))
            .or(args.sort.map(|_| By::Function)),
        filter: Filter {
            function: args.filter,
            file: args.source_file,
        },
        order: args.sort.map(|mut order| {
            (order.reversed, order.is_for_text) = (args.reverse, args.format == Format::Text);
            order
        }),
        threads: args.threads,
        stays: args.waits,
        arguments,
        ..chosen(&analysis, &args.shown, height_of(&io::stdout()))
    };
    to_stdout(|out, screen| match args.format {
        Format::Text => report::text::write(&report, out, screen),
        Format::Json => report::json::write(&report, out),
        Format::Csv => report::csv::write(&report, out),
    })?;
    if args.format == Format::Csv {
        Terminal.warnings(analysis.warnings());
    }
    Ok(0)
}

/// `height` is the screen's. The shell's prompt takes one line of it.
fn chosen<'a, 'p>(
    analysis: &'a Analysis<'p>,
    flags: &ReportFlags,
    height: Option<usize>,
) -> Report<'a, 'p> {
    Report {
        by: flags.by,
        top: flags.top,
        unit: flags.unit,
        height: height
            .filter(|_| !flags.full)
            .map(|it| it.saturating_sub(1)),
        ..Report::overview(analysis)
    }
}

/// The argument that opens a profile, unless none is needed.
fn naming(file: &Path) -> Vec<String> {
    let name = file.to_string_lossy();
    let start = if name.starts_with('-') { "./" } else { "" };
    Vec::from_iter((name != store::DEFAULT_PATH).then(|| format!("{start}{name}")))
}

/// Reports on a profile that has just been made. What cyclemap has said stays in sight, if it is
/// not too much, and one more line is left to say where the profile is.
pub(super) fn of_made(
    made: &Made,
    flags: &ReportFlags,
    height: Option<usize>,
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<()> {
    let height = height.map(|it| it.saturating_sub(1 + lines_said().min(it / 3)));
    let analysis = Analysis::new(&made.profile, &Selection::default());
    let report = Report {
        arguments: made.saved.as_deref().map(naming).unwrap_or_default(),
        ..chosen(&analysis, flags, height)
    };
    report::text::write(&report, out, screen)
}
