//! Sorts rows by any field, under its name in JSON or its heading in text.

use std::cmp::Ordering;

use itertools::Itertools;

use crate::estimate::Row;
use crate::views::columns::Column;
use crate::views::fields::{COSTS, Field, NAMING, Read};
use crate::views::format::is_bound;

/// Headings that are not made from a field's own.
#[rustfmt::skip]
const ALIASES: [(&str, &str); 6] = [
    ("time", "spent_ns"), ("calls", "executions"), ("warps", "executions"),
    ("iterations", "executions"), ("cycles", "cycles_per_execution"), ("name", "function"),
];

#[derive(Clone, Copy)]
pub(crate) struct Order {
    field: &'static Field,
    pub reversed: bool,
    /// Text shows only the upper end of a wide interval, so those rows follow the others, by that.
    pub is_for_text: bool,
}

impl Order {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-'], "_");
        let wanted = plain(text);
        let alias = ALIASES.iter().find(|it| it.0 == wanted);
        let wanted = alias.map_or(&*wanted, |it| it.1);
        let fields = || NAMING.iter().chain(COSTS);
        let is_headed =
            |it: &&Field| it.column.is_some() && it.labels.iter().any(|it| plain(it.0) == wanted);
        let field = fields()
            .find(|it| it.name == wanted)
            .or_else(|| fields().find(is_headed));
        let names = || fields().map(|it| it.name).unique().join(", ");
        let field =
            field.ok_or_else(|| format!("give a column's heading, or one of {}", names()))?;
        Ok(Order {
            field,
            reversed: false,
            is_for_text: false,
        })
    }

    pub(super) fn column(self) -> Option<Column> {
        self.field.column
    }

    /// Costs fall, and names and places rise. What is unknown comes last, and ties keep their order.
    pub(super) fn sort(self, rows: &mut [Row]) {
        let rises = NAMING.iter().any(|it| it.name == self.field.name) != self.reversed;
        let bound = |row: &Row| match self.field.read {
            Read::Figure(read) | Read::Time(read) if self.is_for_text => {
                read(row).filter(|&it| is_bound(it)).map(|it| it.high)
            }
            _ => None,
        };
        let number = |row: &Row| match self.field.read {
            Read::Integer(read) => read(row).map(|it| it as f64),
            Read::Real(read) => read(row),
            Read::Flag(read) => Some(f64::from(read(row))),
            Read::Figure(read) | Read::Time(read) => read(row).map(|it| it.value),
            Read::Text(_) => None,
        };
        rows.sort_by(|a, b| match self.field.read {
            Read::Text(read) => known_first(read(a), read(b), rises, Ord::cmp),
            _ => {
                let [a, b] =
                    [a, b].map(|it| (number(it).filter(|_| bound(it).is_none()), bound(it)));
                let order = |a, b| known_first(a, b, rises, f64::total_cmp);
                order(a.0, b.0).then(order(a.1, b.1))
            }
        });
    }
}

fn known_first<T>(
    a: Option<T>,
    b: Option<T>,
    rises: bool,
    compare: fn(&T, &T) -> Ordering,
) -> Ordering {
    match (&a, &b) {
        (Some(a), Some(b)) if rises => compare(a, b),
        (Some(a), Some(b)) => compare(b, a),
        _ => a.is_none().cmp(&b.is_none()),
    }
}
