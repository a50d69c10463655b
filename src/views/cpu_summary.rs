//! The lines that a report opens with: where all of the program's time went, and each thread's.

use std::io::{self, Write};

use itertools::{Itertools, chain};

use super::format::{UNKNOWN, Unit, percent, plural, significant};
use super::stays;
use super::table::{Align, Screen, Table};
use crate::estimate::Estimate;
use crate::estimate::cpu::{Accounting, Kind, Summary, ThreadSummary, UserTime};

const ACCOUNTS: [&str; 4] = ["wall", "user", "system", "waiting"];

/// Each line as a label and its text, plain, for a terminal or a page.
pub fn lines(summary: &Summary, unit: Unit) -> Vec<(&'static str, String)> {
    let lines = [
        ("time", accounting(summary, unit)),
        ("user time", user_time(summary, unit)),
    ];
    let known = |(label, text): (_, Option<String>)| Some((label, text?));
    let user_ns = summary.accounting.user_ns.unwrap_or(0.0);
    let stays = (summary.stays.iter()).flat_map(|it| stays::lines(it, user_ns, unit));
    let sampling = [("sampling", sampling(summary, unit))];
    chain!(lines.into_iter().filter_map(known), stays, sampling).collect()
}

pub(crate) fn threads(
    summary: &Summary,
    unit: Unit,
    out: &mut dyn Write,
    screen: Screen,
) -> io::Result<()> {
    thread_table(&summary.threads, unit, screen).write(out, screen)?;
    match summary.timing_runs {
        1 => Ok(()),
        _ => screen.paragraph(out, "", "These are the threads of the last timing run."),
    }
}

fn accounts(accounting: &Accounting) -> [Option<f64>; 4] {
    [
        accounting.wall_ns,
        accounting.user_ns,
        accounting.system_ns,
        accounting.waiting_ns,
    ]
}

fn duration(ns: Option<f64>, unit: Unit) -> String {
    ns.map_or(UNKNOWN.to_owned(), |ns| unit.duration(ns))
}

fn accounting(summary: &Summary, unit: Unit) -> Option<String> {
    let idle = summary
        .stays
        .as_ref()
        .and_then(|it| it.waiting_by_kind_ns.get(&Kind::Idle));
    let idle_ns = idle.copied().filter(|&ns| stays::is_notable(ns, 0.0));
    let waiting_ns = summary.accounting.waiting_ns;
    let figures = accounts(&Accounting {
        waiting_ns: waiting_ns.map(|ns| (ns - idle_ns.unwrap_or(0.0)).max(0.0)),
        ..summary.accounting
    });
    figures.iter().flatten().next()?;
    let named = |(name, ns)| format!("{name} {}", duration(ns, unit));
    let idle = idle_ns.map(|ns| (&"idle", Some(ns)));
    let text = chain(ACCOUNTS.iter().zip(figures), idle)
        .map(named)
        .join(", ");
    let threads: usize = summary.threads.iter().map(|it| it.threads as usize).sum();
    Some(match threads {
        0 | 1 => text,
        _ => format!("{text}, over {}", plural(threads, "thread")),
    })
}

fn parts(user: &UserTime) -> [Option<Estimate>; 3] {
    [user.effective_ns, user.spin_ns, user.threading_overhead_ns]
}

fn user_time(summary: &Summary, unit: Unit) -> Option<String> {
    summary.user.effective_ns?;
    let [effective, spin, overhead] = parts(&summary.user).map(|ns| unit.time(ns));
    Some(format!(
        "effective {effective}, spin {spin}, threading overhead {overhead}"
    ))
}

fn sampling(summary: &Summary, unit: Unit) -> String {
    let facts = [
        Some(plural(summary.samples as usize, "sample")),
        summary
            .complete_stacks
            .map(|complete| format!("{} with whole stacks", percent(complete))),
        summary
            .clock_ghz
            .map(|ghz| format!("core clock {} GHz", significant(ghz, 3))),
        summary
            .profiler_ns
            .map(|ns| format!("cyclemap added {}", unit.duration(ns))),
    ];
    let text = facts.into_iter().flatten().join(", ");
    match summary.timing_runs {
        1 => format!("{text}; with one timing run, intervals cover that run only"),
        _ => text,
    }
}

fn thread_table(threads: &[ThreadSummary], unit: Unit, screen: Screen) -> Table {
    /// More than a table leaves for its last column in any case.
    const ROOM_FOR_NAMES: usize = 17;
    let has_ranks = threads.iter().any(|thread| thread.rank.is_some());
    let rank = has_ranks.then_some("rank");
    let parts_of_user = ["effective", "spin", "overhead"];
    let all = Vec::from_iter(chain!(rank, ["process", "thread"], ACCOUNTS, parts_of_user));
    let build = |shown: &[&str]| {
        let columns = shown.iter().map(|&heading| (heading, Align::Right));
        let mut table = Table::new(&Vec::from_iter(columns.chain([("name", Align::Left)])));
        for thread in threads {
            let id = |id: Option<u32>| id.map_or(UNKNOWN.to_owned(), |id| id.to_string());
            let is_one = thread.threads <= 1;
            let cells = chain!(
                has_ranks.then(|| id(thread.rank)),
                [
                    Some(thread.pid).filter(|&pid| pid != 0),
                    is_one.then_some(thread.tid)
                ]
                .map(id),
                accounts(&thread.accounting).map(|ns| duration(ns, unit)),
                parts(&thread.user).map(|ns| unit.time(ns)),
            );
            let cells = cells
                .zip(&all)
                .filter(|it| shown.contains(it.1))
                .map(|it| it.0);
            let name = match is_one {
                true => thread.name.clone(),
                false => format!("{} more threads", thread.threads),
            };
            table.row(cells.chain([name]).collect());
        }
        table
    };
    let expendable = ["overhead", "effective", "spin"];
    Table::fitted(all.clone(), &expendable, (screen, ROOM_FOR_NAMES), build)
}
