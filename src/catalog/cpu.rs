//! CPU quantities, by perf's and VTune's names.

use super::rows;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    /// A hardware event, which needs a PMU.
    Pmu,
    /// An event that the kernel counts in software.
    Kernel,
    /// A ratio of cycles and instructions.
    Derived,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CpuQuantity {
    /// As perf spells it.
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub source: Source,
    pub unit: &'static str,
    pub description: &'static str,
    /// Where cyclemap's reports show it.
    pub in_cyclemap: Option<&'static str>,
}

impl CpuQuantity {
    pub fn all() -> impl Iterator<Item = Self> {
        let table = rows(include_str!("cpu.tsv"));
        table.map(
            |[name, aliases, source, unit, description, in_cyclemap]| CpuQuantity {
                name,
                aliases: aliases.split(',').filter(|alias| *alias != "-").collect(),
                source: source.parse().expect("a built-in source is unknown"),
                unit,
                description,
                in_cyclemap: Some(in_cyclemap).filter(|text| *text != "-"),
            },
        )
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.clone())
    }
}
