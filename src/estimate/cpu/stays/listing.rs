//! System time and waiting as lists: by kind, by system call, and by line.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{Entry, Kind};
use crate::estimate::Estimate;
use crate::estimate::allowances::cpu::CALL_NS;
use crate::estimate::cpu::beneath::is_runtime;
use crate::estimate::cpu::{Accounting, CpuModel, Frame};
use crate::estimate::interval::{Z95, allowance, sampling};
use crate::profile::{CodeKind, Site, StackFrame};
use crate::recording::stays::Amount;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct StaySummary {
    /// Empty where waiting is not known.
    pub waiting_by_kind_ns: BTreeMap<Kind, f64>,
    /// The most system time first.
    pub system_calls: Vec<CallRow>,
    pub unplaced_system_ns: f64,
    pub unplaced_waiting_ns: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct CallRow {
    pub call: Option<String>,
    #[serde(flatten)]
    pub times: Times,
}

/// The stays of one kind in one system call, under one line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct StayRow {
    pub kind: Kind,
    pub call: Option<String>,
    /// The innermost own line or, without one, the innermost function outside the C library.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(skip)]
    pub site: Option<Site>,
    #[serde(skip)]
    pub weight_ns: f64,
    /// The sum of what the calls returned.
    #[serde(skip)]
    pub(super) returned: f64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Times {
    pub time_ns: Estimate,
    /// An estimate. Of a wait, it is how often the thread blocked.
    pub count: Option<u64>,
    pub ns_each: Option<Estimate>,
}

impl StayRow {
    pub(crate) fn position(&self) -> Option<(&str, u32)> {
        self.file.as_deref().zip(self.line)
    }
}

impl CpuModel<'_> {
    /// The time on no line comes from other clocks than the `accounting`, and gives way to it.
    pub(in crate::estimate::cpu) fn stay_summary(
        &self,
        accounting: &Accounting,
    ) -> Option<StaySummary> {
        let stays = Some(self.stays()).filter(|it| it.is_known)?;
        let (calls, waits): (Vec<_>, Vec<_>) =
            (stays.entries.iter()).partition(|it| it.kind == Kind::System);
        let mut waiting_by_kind_ns = BTreeMap::new();
        for entry in waits {
            *waiting_by_kind_ns.entry(entry.kind).or_default() += entry.amount.ns;
        }
        let calls = calls.into_iter().into_group_map_by(|it| it.call.as_deref());
        let calls = calls.into_iter().map(|(call, entries)| CallRow {
            call: call.map(str::to_owned),
            times: self.times(&entries),
        });
        let ns = |it: &CallRow| it.times.time_ns.value;
        let unplaced_ns = |part: usize, whole_ns: Option<f64>| {
            let excess_ns = whole_ns.map_or(0.0, |ns| (stays.whole_ns[part] - ns).max(0.0));
            (stays.unplaced_ns[part] - excess_ns).max(0.0)
        };
        Some(StaySummary {
            waiting_by_kind_ns,
            system_calls: (calls.sorted_by(|a, b| ns(b).total_cmp(&ns(a)))).collect(),
            unplaced_system_ns: unplaced_ns(0, accounting.system_ns),
            unplaced_waiting_ns: stays
                .has_waits
                .then(|| unplaced_ns(1, accounting.waiting_ns)),
        })
    }

    /// The most time first, but waits for a core and idle ones last.
    pub(crate) fn stay_rows(&self) -> Vec<StayRow> {
        let mut groups = BTreeMap::<_, (_, Vec<_>)>::new();
        for entry in self.stay_entries() {
            let (function, position) = self.place_of(entry).unwrap_or_default();
            let key = (entry.kind, entry.call.as_deref(), position, function);
            let group = groups.entry(key).or_insert((entry.owner, Vec::new()));
            group.1.push(entry);
        }
        let rows = groups.into_iter().map(|(key, (site, entries))| {
            let (kind, call, position, function) = key;
            let (file, line) = position.unzip();
            StayRow {
                kind,
                call: call.map(str::to_owned),
                function,
                file,
                line,
                site,
                weight_ns: entries.iter().map(|it| it.weight_ns).sum(),
                returned: entries.iter().map(|it| it.amount.returned).sum(),
                times: self.times(&entries),
            }
        });
        let order = |it: &StayRow| (it.kind.max(Kind::Thread), -it.times.time_ns.value);
        let rows = rows.sorted_by(|a, b| {
            (order(a).0.cmp(&order(b).0)).then(order(a).1.total_cmp(&order(b).1))
        });
        rows.collect()
    }

    /// A function's name, and a position in it.
    fn place_of(&self, entry: &Entry) -> Option<(String, Option<(String, u32)>)> {
        let owned = |(file, line): (&str, u32)| (file.to_owned(), line);
        if let Some(site) = entry.owner {
            let function = self.profile.functions.get(&site.function)?;
            let frame = match function.kind {
                CodeKind::Interpreted => (function.frames.iter())
                    .find(|it| it.line.map(u64::from) == Some(site.address.0))?,
                _ => self.own().line_at(function, site.address)?,
            };
            let inlined = frame.function.as_deref().filter(|_| frame.caller.is_some());
            let name = inlined.or(function.name.as_deref());
            let name = name.map_or_else(|| function.label(), str::to_owned);
            return Some((name, frame.position().map(owned)));
        }
        let stack = self.stack_of(entry);
        let is_outside = |frame: &StackFrame| match frame {
            StackFrame::Native(site) => (self.profile.functions.get(&site.function))
                .is_some_and(|it| it.kind != CodeKind::System && !is_runtime(&it.module.name)),
            _ => false,
        };
        let is_interpreted = |it: &StackFrame| matches!(it, StackFrame::Interpreted { .. });
        let frame = (stack.frames().find(is_interpreted))
            .or_else(|| stack.frames().find(is_outside))
            .unwrap_or(StackFrame::Native(entry.site));
        let frame = Frame::all_at(self.profile, &frame).pop()?;
        let position = frame.file.as_deref().zip(frame.line).map(owned);
        Some((frame.name.into_owned(), position))
    }

    fn times(&self, entries: &[&Entry]) -> Times {
        let time_ns = self.stay_time(entries.iter().copied());
        let mut sum = Amount::default();
        entries.iter().for_each(|it| sum += it.amount);
        let count = Some(sum.count).filter(|&it| it > 0.0);
        let ns_each = count.map(|count| match entries[0].kind {
            // The same calls give both the time and the count, so only their lengths vary.
            Kind::System => {
                let (ns, timed) = (sum.ns / count, sum.ns.powi(2) / sum.variance.max(1.0));
                let chance = sampling(ns * (Z95 / 2.0 / timed.sqrt()).min(1.0));
                Estimate::around(ns, chance + allowance(CALL_NS))
            }
            _ => time_ns.scaled(1.0 / count),
        });
        Times {
            time_ns,
            count: count.map(|it| (it.round() as u64).max(1)),
            ns_each,
        }
    }
}
