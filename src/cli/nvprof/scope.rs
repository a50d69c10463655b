//! The values of `--metrics`, `--events`, `--devices` and `--kernels`.

use std::collections::BTreeSet;
use std::ffi::OsString;

use regex_lite::Regex;

use crate::catalog::{Kind, Metric, NameError};
use crate::recording::gpu::LaunchFilter;
use crate::recording::gpu_counters::Scope;
use crate::runner::machine::can_run;

/// Whether the next word belongs to `list`, which the shell split at a space beside a comma.
/// After a stray last comma, the next word is the program.
pub(crate) fn list_goes_on(list: &str, rest: &[OsString]) -> bool {
    let Some(next) = rest.first().and_then(|word| word.to_str()) else {
        return false;
    };
    let first = next.split(',').next().unwrap_or_default();
    let is_item = || match Metric::find(first, Kind::Metric) {
        Err(NameError::Unknown { nearest, .. }) => {
            let is_typo = !nearest.is_empty() && rest.len() > 1 && !next.contains(['/', '-', '.']);
            (is_typo && !can_run(rest)) || first.parse::<u32>().is_ok()
        }
        _ => true,
    };
    next.starts_with(',') || (list.ends_with(',') && is_item())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t', '\n'])
        .filter(|item| !item.is_empty())
}

/// A removed name is left out with a warning, so that an old script's other names still work.
pub(crate) fn of_names(
    list: &str,
    kind: Kind,
    warnings: &mut Vec<String>,
) -> Result<Scope, String> {
    if items(list).next().is_none() {
        return Err("the list of names is empty".into());
    }
    let (mut metrics, mut all) = (Vec::new(), false);
    for name in items(list) {
        if name.eq_ignore_ascii_case("all") {
            all = true;
            metrics.extend(
                Metric::legacy()
                    .iter()
                    .filter(|it| it.kind == kind)
                    .cloned(),
            );
            continue;
        }
        match Metric::find(name, kind) {
            Ok(metric) => metrics.push(metric),
            Err(removed @ NameError::Removed(_)) => warnings.push(format!("{removed}.")),
            Err(unknown) => return Err(unknown.to_string()),
        }
    }
    let formulas = metrics.iter().flat_map(|metric| &metric.formulas);
    let counters: BTreeSet<_> = formulas.flat_map(|formula| formula.counters()).collect();
    Ok(Scope {
        events: kind == Kind::Event,
        names: metrics.iter().map(|metric| metric.name.clone()).collect(),
        all,
        counters: counters.into_iter().map(str::to_owned).collect(),
        ..Scope::default()
    })
}

pub fn devices(list: &str) -> Result<Option<Vec<u32>>, String> {
    if list.eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    match items(list).map(str::parse).collect::<Result<Vec<_>, _>>() {
        Ok(numbers) if !numbers.is_empty() => Ok(Some(numbers)),
        _ => Err(format!(
            "{list:?} is not allowed; give device numbers, or all"
        )),
    }
}

/// Reads `kernel` or `context:stream:kernel:invocation`, where the kernel may hold `::`.
pub fn launches(path: &str) -> Result<LaunchFilter, String> {
    let parts: Vec<_> = path.split(':').collect();
    let is_qualified_name = path
        .split("::")
        .all(|part| !part.is_empty() && !part.contains(':'));
    let (context, stream, kernel, invocation) = match parts[..] {
        [context, stream, ref kernel @ .., invocation]
            if !kernel.is_empty() && !is_qualified_name =>
        {
            (context, stream, kernel.join(":"), invocation)
        }
        _ => ("", "", path.to_owned(), ""),
    };
    // A number is matched exactly.
    let exact = invocation
        .parse::<u64>()
        .map(|number| format!("^{number}$"));
    Ok(LaunchFilter {
        context: id(context, "context")?,
        stream: id(stream, "stream")?,
        kernels: pattern(&kernel)?,
        invocations: pattern(exact.as_deref().unwrap_or(invocation))?,
        ..LaunchFilter::default()
    })
}

fn id(text: &str, noun: &str) -> Result<Option<u32>, String> {
    if ["", ".*"].contains(&text) {
        return Ok(None);
    }
    let number = text.parse().map(Some);
    number.map_err(|_| {
        format!("a {noun} cannot be chosen by its NVTX name ({text:?}); give its number")
    })
}

fn pattern(text: &str) -> Result<Option<String>, String> {
    match Regex::new(text) {
        Ok(_) => Ok(Some(text.to_owned()).filter(|text| !text.is_empty())),
        Err(error) => Err(format!("{text:?} is not a regular expression: {error}")),
    }
}
