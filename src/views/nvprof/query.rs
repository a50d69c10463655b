//! `--query-events` and `--query-metrics`.

use std::io::{self, Write};

use crate::catalog::{Kind, Metric};
use crate::views::format::printable;

/// The names that one device has.
pub(crate) struct Offer {
    /// Such as `Device 0 (NVIDIA H100)`.
    pub heading: String,
    pub names: Vec<&'static Metric>,
}

pub fn write(out: &mut dyn Write, kind: Kind, offers: &[Offer]) -> io::Result<()> {
    writeln!(out, "Available {kind}s:\n{:>32}   Description", "Name")?;
    for offer in offers {
        writeln!(out, "{}:", printable(&offer.heading))?;
        for metric in &offer.names {
            writeln!(out, "{:>32}:  {}\n", metric.name, metric.description)?;
        }
    }
    Ok(())
}
