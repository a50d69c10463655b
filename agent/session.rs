//! The run that this process is a part of: its settings, its folder and its warnings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use crate::cupti::Error;
use crate::process::lock;
use crate::recording::frames::{FrameReader, FrameWriter, Stream};
use crate::recording::gpu::{AgentWarning, SETTINGS_VARIABLE, Settings};
use crate::warning::Warning;

pub struct Session {
    pub settings: Settings,
    pub folder: PathBuf,
    warnings: Mutex<Warnings>,
}

#[derive(Default)]
struct Warnings {
    codes: HashSet<String>,
    file: Option<FrameWriter<AgentWarning>>,
}

impl Session {
    /// `None` in a process that has outlived its run's folder.
    pub fn get() -> Option<&'static Session> {
        static SESSION: OnceLock<Option<Session>> = OnceLock::new();
        let read = || Session::read(Path::new(&std::env::var_os(SETTINGS_VARIABLE)?));
        SESSION.get_or_init(read).as_ref()
    }

    fn read(path: &Path) -> Option<Session> {
        Some(Session {
            settings: FrameReader::open(path).ok()?.next()?.ok()?,
            folder: path.parent()?.to_owned(),
            warnings: Mutex::default(),
        })
    }

    /// Records a warning, unless this process has recorded one with the same code.
    pub fn warn(&self, warning: Warning) {
        let mut warnings = lock(&self.warnings);
        if !warnings.codes.insert(warning.code.clone()) {
            return;
        }
        if warnings.file.is_none() {
            warnings.file = FrameWriter::create(&self.folder).ok();
        }
        if let Some(file) = &mut warnings.file {
            // There is nowhere left to report a failure.
            let _ = file.write(&AgentWarning(warning));
        }
    }

    /// Warns of a call that failed. See [`Error::warning`].
    pub fn check(&self, outcome: Result<(), Error>, effect: &str) {
        if let Err(error) = outcome {
            self.warn(error.warning(effect));
        }
    }

    /// Starts this process's file of a stream.
    pub fn writer<F: Stream>(&self) -> Result<FrameWriter<F>, Warning> {
        FrameWriter::create(&self.folder).map_err(|error| self.write_failure(&error))
    }

    pub fn write_failure(&self, error: &std::io::Error) -> Warning {
        let folder = self.folder.display();
        let message = format!(
            "A part of the GPU recording is missing, because writing to {folder} failed: {error}. \
             Make room there, or name another place: with -o for `record`, and TMPDIR for `run`."
        );
        Warning::new("gpu-recording-failed", message)
    }
}
