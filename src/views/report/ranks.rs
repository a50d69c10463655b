//! Imbalance across the ranks of a parallel job, as text.

use itertools::Itertools;

use crate::estimate::Analysis;
use crate::estimate::ranks::{self, Imbalance, RankTime};
use crate::views::format::Unit;
use crate::views::table::{Align, Table};

pub(super) struct Imbalances {
    ranks: usize,
    /// Each figure that is known, with its name.
    pub figures: Vec<(&'static str, Imbalance)>,
}

impl Imbalances {
    pub(super) fn of(analysis: &Analysis) -> Option<Self> {
        let times = ranks::times(&analysis.jobs);
        let across = |name, figure: fn(&RankTime) -> Option<f64>| {
            let known = times.iter().filter_map(|it| Some((it.rank, figure(it)?)));
            Some((name, Imbalance::of(known)?))
        };
        let figures = [
            across("wall time", |time| time.wall_ns),
            across("CPU time", |time| time.cpu_ns),
            across("kernel time", |time| time.gpu_ns),
        ];
        let (ranks, figures) = (times.len(), figures.into_iter().flatten().collect_vec());
        (!figures.is_empty()).then_some(Imbalances { ranks, figures })
    }

    /// How far the busiest rank is above the mean.
    pub(super) fn line(&self) -> String {
        let phrase = |(name, it): &(_, Imbalance)| {
            format!("{name} {} on rank {}", excess(it), it.busiest_rank)
        };
        self.figures.iter().map(phrase).join(", ")
    }

    pub(super) fn table(&self, unit: Unit) -> Table {
        let heading = format!("across {} ranks (see one with --rank)", self.ranks);
        let numbers = ["least", "mean", "most", "imbalance", "busiest rank"];
        let columns = numbers.map(|name| (name, Align::Right));
        let mut table = Table::new(&[&columns[..], &[(&heading, Align::Left)]].concat());
        for (name, it) in &self.figures {
            let mut cells = [it.least, it.mean, it.most]
                .map(|ns| unit.duration(ns))
                .to_vec();
            cells.extend([excess(it), it.busiest_rank.to_string(), (*name).to_owned()]);
            table.row(cells);
        }
        table
    }
}

fn excess(imbalance: &Imbalance) -> String {
    format!("+{:.0}%", 100.0 * imbalance.excess())
}
