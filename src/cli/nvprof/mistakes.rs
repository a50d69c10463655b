//! Command lines that are nearly right, and the ones that were meant.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::flags;
use crate::catalog::{Kind, Metric, search};
use crate::runner::machine::can_run;
use crate::text::{escape_bytes, shell_line};

/// What stands for `-` and `--` in commands copied from books and slides.
const DASHES: [char; 4] = ['-', '–', '—', '−'];

pub(crate) fn unknown_flag(typed: &str) -> String {
    match search::nearest(typed, flags::known_names(), 1).first() {
        Some(nearest) => format!("nvprof has no flag {typed}; did you mean --{nearest}?"),
        None => format!("nvprof has no flag {typed}; `nvprof --help` lists the flags"),
    }
}

/// The right command, if parsing stopped at a flag's or a metric's name that is out of place.
/// It stopped with `left` arguments left: before the program if `parsed`, else after a bad flag.
pub(crate) fn correction(arguments: &[OsString], left: usize, parsed: bool) -> Option<String> {
    let at = (arguments.len() - left).checked_sub(usize::from(!parsed))?;
    if parsed && (left == 0 || can_run(&arguments[at..])) {
        return None;
    }
    let words = Vec::from_iter(arguments.iter().map(|word| escape_bytes(word.as_bytes())));
    let (before, after) = words.split_at(at);
    let (mut mended, mut after) = (before.to_vec(), after);
    let bare = after[0].trim_start_matches(DASHES).to_ascii_lowercase();
    let name = bare.split('=').next().unwrap_or_default();
    let flag = flags::known_names().find(|flag| [name, &format!("{name}s")].contains(flag));
    if let Some(flag) = flag.filter(|flag| !after[0].starts_with(&format!("--{flag}"))) {
        mended.push(format!("--{flag}{}", &bare[name.len()..]));
        after = &after[1..];
    }
    let names: Vec<_> = after.iter().map_while(|word| metric_list(word)).collect();
    if let Some((_, kind)) = names.first() {
        let list = Vec::from_iter(names.iter().map(|it| it.0)).join(",");
        add_names(&mut mended, &list, *kind);
    }
    mended.extend_from_slice(&after[names.len()..]);
    // `,` and `=` need no quotes, and read better without.
    let quote = |word: &String| match word.split([',', '=']).all(|it| shell_line(&[it]) == it) {
        true => word.clone(),
        false => shell_line(&[word]),
    };
    let (word, shown) = (
        &words[at],
        Vec::from_iter(mended.iter().map(quote)).join(" "),
    );
    (mended != words).then(|| format!("{word:?} is out of place; did you mean: nvprof {shown}"))
}

/// The word without its dashes, if it is a list of names, and the kind of the first.
fn metric_list(word: &str) -> Option<(&str, Kind)> {
    let list = word.trim_start_matches(DASHES).trim_end_matches(',');
    let metrics = list
        .split(',')
        .map(|name| Metric::find(name, Kind::Metric).ok());
    Some((list, metrics.collect::<Option<Vec<_>>>()?[0].kind))
}

/// Gives the names to the flag that waits for them, or to the list before them, or to a new flag.
fn add_names(words: &mut Vec<String>, names: &str, kind: Kind) {
    let is_flag = |word: &str| ["--metrics", "--events", "-m", "-e"].contains(&word);
    match &mut words[..] {
        [.., flag] if is_flag(flag) => words.push(names.to_owned()),
        [.., flag, list] if is_flag(flag) => *list = format!("{list},{names}"),
        _ => words.extend([format!("--{}s", kind.name()), names.to_owned()]),
    }
}
