//! The ways in which a `perf.data` can be unusable.

#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not a perf.data file; make one with `perf record`")]
    NotPerfData,
    #[error("it is a folder, as `perf record --threads` writes; record without --threads")]
    Folder,
    #[error("it comes from a big-endian machine or a perf older than 3.4; use `perf report`")]
    Foreign,
    #[error("it is in perf's file format, which cannot be read from a pipe; give its path")]
    NotSeekable,
    #[error("{0} is damaged or cut short; record it again")]
    Damaged(&'static str),
    #[error("it has over {1} {0}, which no real recording has; record it again")]
    TooMany(&'static str, usize),
    #[error("it holds no samples; record for longer, with `perf record`")]
    NoSamples,
}

pub type Result<T> = std::result::Result<T, ImportError>;
