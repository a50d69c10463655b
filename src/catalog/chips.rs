//! NVIDIA's chips, the products that hold them, and how each can be profiled.

use super::{rows, search};

#[derive(Clone, Debug, PartialEq)]
pub struct Chip {
    /// As CUPTI spells it, such as `GH100`.
    pub name: &'static str,
    pub family: &'static str,
    pub compute_capability: (u32, u32),
    pub products: Vec<&'static str>,
}

/// One way to profile a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Profiling {
    /// Kernels, copies and API calls. cyclemap needs CUDA 12, which starts at Maxwell.
    Trace,
    /// Hardware counters for each launch, from the range profiler.
    Counters,
    PcSampling,
    /// Exact counts for each instruction, from SASS metrics.
    InstructionCounts,
    /// Hardware counters over time.
    PmSampling,
    /// CUPTI's first counter API, which NVIDIA's own nvprof uses and CUDA 13 removed.
    LegacyEvents,
}

#[derive(Debug, thiserror::Error)]
#[error("{name:?} is not a known GPU; {}give a chip (GH100), an architecture (sm_90) or a product (\"RTX 4090\")",
    .nearest.first().map(|name| format!("the nearest is {name:?}; ")).unwrap_or_default())]
pub struct UnknownChip {
    name: String,
    nearest: Vec<String>,
}

impl Chip {
    pub fn all() -> impl Iterator<Item = Self> {
        rows(include_str!("chips.tsv")).map(|[name, family, capability, products]| Chip {
            name,
            family,
            compute_capability: compute_capability(capability).expect("a built-in row is wrong"),
            products: products.split_terminator(',').collect(),
        })
    }

    /// By chip, `sm_NN`, compute capability, family or product. Where several chips fit, it is the
    /// first, which has the same family and kinds of profiling as the rest.
    pub fn find(name: &str) -> Result<Self, UnknownChip> {
        let capability = compute_capability(name);
        let exact = |chip: &Chip| {
            Some(chip.compute_capability) == capability
                || chip.name.eq_ignore_ascii_case(name.trim())
                || chip.family.eq_ignore_ascii_case(name.trim())
        };
        let found = Chip::all().find(exact).or_else(|| Chip::of_product(name));
        found.ok_or_else(|| {
            let names = Chip::all().flat_map(|chip| chip.products.into_iter().chain([chip.name]));
            UnknownChip {
                name: name.to_owned(),
                nearest: search::nearest(name, names, 1),
            }
        })
    }

    /// The longest product that some consecutive words of `name` spell, so that brands, memory
    /// sizes and missing spaces do not matter: "NVIDIA H100 80GB HBM3", "rtx2070super", "1080 Ti".
    fn of_product(name: &str) -> Option<Self> {
        let words = search::words(name);
        let phrases: Vec<_> = (1..=4)
            .flat_map(|length| words.windows(length).map(|phrase| phrase.concat()))
            .collect();
        let fit = |product: &&str| {
            let spelling = search::words(product);
            let series = ["gtx", "rtx", "quadro"].contains(&spelling[0].as_str());
            let spellings = [spelling.concat(), spelling[usize::from(series)..].concat()];
            let matched = spellings.into_iter().find(|text| phrases.contains(text))?;
            Some((matched.len(), usize::MAX - product.len()))
        };
        // "RTX 4000" is a Turing, unless "Ada" follows. Tesla is also a brand.
        let is_named = |chip: &Chip| words.contains(&chip.family.to_ascii_lowercase());
        let family = Chip::all().find(|chip| chip.family != "Tesla" && is_named(chip));
        let fits = Chip::all()
            .filter(|chip| family.as_ref().is_none_or(|it| it.family == chip.family))
            .filter_map(|chip| Some((chip.products.iter().filter_map(fit).max()?, chip)));
        fits.max_by_key(|(fit, _)| *fit).map(|(_, chip)| chip)
    }

    pub fn supports(&self, profiling: Profiling) -> bool {
        let capability = self.compute_capability;
        match profiling {
            Profiling::Trace => capability >= (5, 0),
            Profiling::Counters | Profiling::PcSampling | Profiling::InstructionCounts => {
                capability >= (7, 0)
            }
            Profiling::PmSampling => capability >= (7, 5),
            Profiling::LegacyEvents => capability < (7, 5),
        }
    }
}

/// Reads `8.6`, `sm_86`, `sm90a` or `compute_120`.
fn compute_capability(text: &str) -> Option<(u32, u32)> {
    let text = text.trim().to_ascii_lowercase();
    if let Some((major, minor)) = text.split_once('.') {
        return Some((major.parse().ok()?, minor.parse().ok()?));
    }
    let digits = text.strip_prefix("sm").or(text.strip_prefix("compute"))?;
    let number: u32 = digits.trim_matches(['_', 'a', 'f']).parse().ok()?;
    Some((number / 10, number % 10))
}
