//! What can be wrong with a binary or its debug info.

use std::path::{Path, PathBuf};

use crate::warning::Warning;

#[derive(Debug)]
pub(crate) enum CodeWarning {
    Missing(std::io::Error),
    Changed,
    Unreadable(String),
    DamagedDebugInfo(String),
    /// A file that the binary names for its debug info, and that belongs to another build.
    StaleDebugFile(PathBuf),
    MissingSplitDwarf(PathBuf),
}

impl CodeWarning {
    pub(crate) fn about(&self, binary: &Path) -> Warning {
        const UNKNOWN: &str = "so its code is reported as unknown";
        let binary = binary.display();
        let (code, message) = match self {
            CodeWarning::Missing(error) => (
                "binary-missing",
                format!(
                    "Cannot open {binary} ({error}), {UNKNOWN}. \
                     Merge recordings on a host that has the binaries that ran."
                ),
            ),
            CodeWarning::Changed => (
                "binary-changed",
                format!(
                    "{binary} has changed since it ran, {UNKNOWN}. \
                     Profile again, and rebuild only when the profile is written."
                ),
            ),
            CodeWarning::Unreadable(why) => (
                "binary-unreadable",
                format!(
                    "{binary} cannot be read as an x86-64 ELF file ({why}), {UNKNOWN}. \
                     Check it with `readelf -h`."
                ),
            ),
            CodeWarning::DamagedDebugInfo(why) => (
                "debug-info-damaged",
                format!(
                    "The debug info of {binary} is damaged ({why}), so some of its code has no \
                     source lines. Rebuild it with -g."
                ),
            ),
            CodeWarning::StaleDebugFile(path) => (
                "debug-info-stale",
                format!(
                    "{} is from another build than {binary}, and was not used. \
                     Make it again with `objcopy --only-keep-debug`.",
                    path.display()
                ),
            ),
            CodeWarning::MissingSplitDwarf(path) => (
                "debug-info-missing",
                format!(
                    "{} is missing or from another build, so inlined calls in {binary} are not \
                     known. Put the .dwo files, or a .dwp file, beside the binary.",
                    path.display()
                ),
            ),
        };
        Warning::new(code, message)
    }
}

impl From<object::Error> for CodeWarning {
    fn from(error: object::Error) -> Self {
        CodeWarning::Unreadable(error.to_string())
    }
}
