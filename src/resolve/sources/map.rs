//! `--source-map`: where the sources are now.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::resolve::names::tidy;

#[derive(Clone, Debug)]
pub struct Mapping {
    /// Empty for `.`, which stands for every relative name.
    from: PathBuf,
    to: PathBuf,
}

impl Mapping {
    /// Reads `FROM=TO`. Either may hold a `=`, so the split is the first that leaves a real `TO`.
    pub(crate) fn parse(argument: OsString) -> Result<Mapping, String> {
        let bytes = argument.as_bytes();
        let mut first_error = None;
        for at in (0..bytes.len()).filter(|&at| bytes[at] == b'=') {
            let to = Path::new(OsStr::from_bytes(&bytes[at + 1..]));
            match to.canonicalize() {
                Ok(to) => {
                    let from = tidy(Path::new(&*String::from_utf8_lossy(&bytes[..at])));
                    return Ok(Mapping { from, to });
                }
                Err(error) => first_error.get_or_insert(format!("cannot find {to:?}: {error}")),
            };
        }
        Err(first_error.unwrap_or_else(|| {
            "give the folder that the debug info names and the one that has the sources, as in \
             /build/app=$HOME/app"
                .to_owned()
        }))
    }
}

/// Where a file may be, by the longest `FROM` first. `None` if no mapping covers it.
pub fn apply(map: &[Mapping], name: &str) -> Option<Vec<String>> {
    let mut covering: Vec<_> = map
        .iter()
        .filter(|it| it.from.is_absolute() == name.starts_with('/'))
        .filter_map(|it| Some((it, Path::new(name).strip_prefix(&it.from).ok()?)))
        .collect();
    covering.sort_by_key(|(it, _)| Reverse(it.from.as_os_str().len()));
    let path = |(it, rest): &(&Mapping, &Path)| tidy(&it.to.join(rest)).display().to_string();
    (!covering.is_empty()).then(|| covering.iter().map(path).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn mapped(map: &[&str], name: &str) -> Option<Vec<String>> {
        let map = map.iter().map(|it| Mapping::parse(it.into()).unwrap());
        apply(&Vec::from_iter(map), name)
    }

    #[test]
    fn whole_folders_match_and_the_longest_comes_first() {
        let map = ["/b=/usr", "/b/lib/=/etc", ".=/proc"];
        assert_eq!(
            mapped(&map, "/b/lib/x.c").unwrap(),
            ["/etc/x.c", "/usr/lib/x.c"]
        );
        assert_eq!(mapped(&map, "src/x.c").unwrap(), ["/proc/src/x.c"]);
        assert_eq!(mapped(&map, "/build/x.c"), None);
        assert!(Mapping::parse("/b".into()).is_err() && Mapping::parse("/b=".into()).is_err());
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn any_folder_can_be_mapped(from in "(/[=é x]{1,6}){1,3}") {
            let found = mapped(&[&format!("{from}=/usr")], &format!("{from}/x.c"));
            prop_assert_eq!(found.unwrap(), ["/usr/x.c"]);
        }
    }
}
