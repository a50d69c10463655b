//! nvprof's flags that cyclemap cannot honour, and what to do in their place.

/// A flag's long and short name, the value that asks for what cyclemap does anyway (`-` if it
/// takes none), `refuse` if going on without it would give other results, and advice.
type Row = [&'static str; 5];

pub fn rows() -> impl Iterator<Item = Row> {
    crate::catalog::rows(include_str!("unsupported.tsv"))
}

/// Nothing, a warning, or a refusal.
pub fn verdict(
    [name, _, harmless, action, advice]: Row,
    value: &str,
) -> Result<Option<String>, String> {
    let said = format!("--{name} {value}").trim_end().to_owned() + " is not supported";
    match action {
        _ if value.eq_ignore_ascii_case(harmless) => Ok(None),
        "refuse" => Err(format!("{said}: {advice}")),
        _ => Ok(Some(format!("{said} and has no effect: {advice}."))),
    }
}
