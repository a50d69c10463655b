//! The import rules of ARCHITECTURE.md.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::repository;

/// Each folder of `src`, and the others that it may name.
#[rustfmt::skip]
const LAYERS: [(&str, &str); 9] = [
    ("cli", "runner recording resolve profile estimate views catalog"),
    ("runner", "collect recording resolve profile estimate views catalog"),
    ("collect", "recording catalog"),
    ("recording", ""),
    ("resolve", "recording profile catalog"),
    ("profile", "recording"),
    ("estimate", "recording profile catalog"),
    ("views", "recording resolve profile estimate catalog"),
    ("catalog", ""),
];
/// What all of them may name.
const SHARED: &str = "common meter text units warning";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|it| sources(&it.unwrap().path()))
            .collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .filter(|it| *it == "rs")
                .map(|_| path.into()),
        ),
    }
}

/// The names that the code in a folder reaches at the root of its crate, and `clap` if it uses that.
fn imports(folder: &Path) -> Vec<(String, PathBuf)> {
    let path = Regex::new(r"\b(crate::|(?:super::)+)(\w+|\{[^;]*)|\bclap::").unwrap();
    let first_name = Regex::new(r"(\w+)(::\{[^}]*\}|::\w+)*").unwrap();
    let mut found = Vec::new();
    for file in sources(folder) {
        let inside = file.strip_prefix(folder).unwrap();
        let depth = 1 + inside.iter().count() - usize::from(inside.ends_with("mod.rs"));
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        for path in path.captures_iter(code) {
            let names = match path.get(1).map(|it| it.as_str()) {
                None => "clap",
                Some(start) if start == "crate::" || start == "super::".repeat(depth) => &path[2],
                Some(_) => continue,
            };
            found.extend(
                first_name
                    .captures_iter(names)
                    .map(|it| (it[1].to_owned(), file.clone())),
            );
        }
    }
    assert!(!sources(folder).is_empty(), "{folder:?} is gone");
    found
}

#[test]
fn each_layer_imports_only_what_it_may() {
    let mut broken = imports(&repository("common"));
    broken.retain(|(name, _)| name != "common");
    for (layer, others) in LAYERS {
        // Some enums of `estimate` and `views` are also the values of flags.
        let clap = if ["cli", "estimate", "views"].contains(&layer) {
            "clap"
        } else {
            ""
        };
        let allowed = format!("{layer} {others} {SHARED} {clap}");
        let imports = imports(&repository("src").join(layer)).into_iter();
        broken.extend(imports.filter(|(name, _)| !allowed.split(' ').any(|it| it == name)));
    }
    assert_eq!(broken, []);
    for entry in fs::read_dir(repository("src")).unwrap().flatten() {
        let is_known = LAYERS.iter().any(|layer| entry.file_name() == layer.0);
        assert!(is_known || entry.path().is_file(), "{entry:?} has no rule");
    }
}

#[test]
fn the_agent_and_the_counter_compile_nothing_from_src() {
    for file in ["agent", "counter", "common"]
        .map(repository)
        .iter()
        .flat_map(|it| sources(it))
    {
        assert!(
            !fs::read_to_string(&file).unwrap().contains("../src/"),
            "{file:?}"
        );
    }
}
