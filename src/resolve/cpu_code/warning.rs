//! What can be wrong with a binary or its debug info.

use std::path::{Path, PathBuf};

use crate::warning::Warning;

/// Each converts to its code.
#[derive(Debug, strum::IntoStaticStr)]
pub(crate) enum CodeWarning {
    #[strum(serialize = "binary-missing")]
    Missing(std::io::Error),
    #[strum(serialize = "binary-changed")]
    Changed,
    #[strum(serialize = "binary-unreadable")]
    Unreadable(String),
    #[strum(serialize = "debug-info-damaged")]
    DamagedDebugInfo(String),
    /// A file that the binary names for its debug info, and that belongs to another build.
    #[strum(serialize = "debug-info-stale")]
    StaleDebugFile(PathBuf),
    #[strum(serialize = "debug-info-missing")]
    MissingSplitDwarf(PathBuf),
}

impl CodeWarning {
    pub(crate) fn about(&self, binary: &Path) -> Warning {
        const UNKNOWN: &str = "so its code is reported as unknown";
        let binary = binary.display();
        let message = match self {
            CodeWarning::Missing(error) => format!(
                "Cannot open {binary} ({error}), {UNKNOWN}. \
                 Merge recordings on a host that has the binaries that ran."
            ),
            CodeWarning::Changed => format!(
                "{binary} has changed since it ran, {UNKNOWN}. \
                 Profile again, and rebuild only when the profile is written."
            ),
            CodeWarning::Unreadable(why) => format!(
                "{binary} cannot be read as an x86-64 ELF file ({why}), {UNKNOWN}. \
                 Check it with `readelf -h`."
            ),
            CodeWarning::DamagedDebugInfo(why) => format!(
                "The debug info of {binary} is damaged ({why}), so some of its code has no \
                 source lines. Rebuild it with -g."
            ),
            CodeWarning::StaleDebugFile(path) => format!(
                "{} is from another build than {binary}, and was not used. \
                 Make it again with `objcopy --only-keep-debug`.",
                path.display()
            ),
            CodeWarning::MissingSplitDwarf(path) => format!(
                "{} is missing or from another build, so inlined calls in {binary} are not \
                 known. Put the .dwo files, or a .dwp file, beside the binary.",
                path.display()
            ),
        };
        Warning::new(self.into(), message)
    }
}

impl From<object::Error> for CodeWarning {
    fn from(error: object::Error) -> Self {
        CodeWarning::Unreadable(error.to_string())
    }
}
