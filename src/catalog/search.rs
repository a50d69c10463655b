//! Finds what someone meant by a name.

use super::{Metric, Removed};

/// Names that score less have too little in common to be worth showing.
const LEAST_LIKENESS: f64 = 0.62;

/// Every name of nvprof's, the removed ones too.
pub(crate) fn legacy_names<'a>() -> impl Iterator<Item = &'a str> {
    let removed = Removed::all().iter().map(|removed| removed.name.as_str());
    let metrics = Metric::legacy().iter().map(|metric| metric.name.as_str());
    metrics.chain(removed)
}

/// The words of a name or a phrase, in lower case.
pub(crate) fn words(text: &str) -> Vec<String> {
    let parts = text.split(|c: char| !c.is_alphanumeric());
    let words = parts.filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether each word of `query` starts a word of `text`.
pub(crate) fn mentions(text: &str, query: &str) -> bool {
    let (text, query) = (words(text), words(query));
    let found = |wanted: &String| text.iter().any(|word| word.starts_with(wanted));
    !query.is_empty() && query.iter().all(found)
}

/// Up to `limit` of the `names`, the likest first. A name that holds every word of the query comes
/// before one that is only a few edits away.
pub(crate) fn nearest<'a>(
    query: &str,
    names: impl IntoIterator<Item = &'a str>,
    limit: usize,
) -> Vec<String> {
    let query: String = words(query).join("_").chars().take(200).collect();
    let likeness = |name: &str| {
        let edits = strsim::normalized_damerau_levenshtein(&query, &words(name).join("_"));
        edits + f64::from(u8::from(mentions(name, &query)))
    };
    let mut scored: Vec<_> = names
        .into_iter()
        .map(|name| (likeness(name), name))
        .collect();
    scored.retain(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    let best = scored.into_iter().take(limit);
    best.map(|(_, name)| name.to_owned()).collect()
}

/// nvprof's names that are connected with an Nsight counter, under any rollup.
pub(crate) fn users_of(counter: &str) -> impl Iterator<Item = &'static Metric> {
    let wanted = base_name(counter).to_ascii_lowercase();
    Metric::legacy().iter().filter(move |metric| {
        let mut counters = metric.related_counters();
        counters.any(|counter| base_name(counter) == wanted)
    })
}

/// An Nsight name without its rollups.
pub(crate) fn base_name(counter: &str) -> &str {
    let start = counter.find("__").unwrap_or(0);
    let end = counter[start..].find('.').map(|dot| start + dot);
    &counter[..end.unwrap_or(counter.len())]
}
