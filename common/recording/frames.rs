//! The container: a header, then frames of `length, CRC-32, MessagePack payload`.
//!
//! Fields are stored by name, but for those inside a [`bulk`](super::bulk) list.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 12] = b"cyclemap-rec";
/// The newest container format that this build reads, and the one it writes.
pub const VERSION: u32 = 2;
/// The largest frame. The largest real ones hold a cubin, of some tens of megabytes.
pub const MAX_FRAME_BYTES: usize = 1 << 30;
pub const EXTENSION: &str = "frames";

/// The frames that one kind of collector writes.
pub trait Stream: Serialize + DeserializeOwned {
    /// What its files' names start with, up to the first dot.
    const NAME: &'static str;
}

/// 64 bits that differ between calls, processes and hosts.
pub fn nonce() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// Appends frames to a new file. It holds no descriptor between flushes, so it is safe inside a
/// program that closes or reuses descriptors.
pub struct FrameWriter<F> {
    path: PathBuf,
    pending: Vec<u8>,
    /// Bytes of whole frames in the file.
    written: u64,
    stream: PhantomData<fn(F)>,
}

impl<F: Stream> FrameWriter<F> {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let (pid, nonce) = (std::process::id(), nonce());
        let path = folder.join(format!("{}.{pid}-{nonce:016x}.{EXTENSION}", F::NAME));
        File::create_new(&path)?;
        let mut writer = FrameWriter {
            path,
            pending: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            written: 0,
            stream: PhantomData,
        };
        writer.flush()?;
        Ok(writer)
    }

    /// Queues a frame for the next [`flush`](Self::flush).
    pub fn push(&mut self, frame: &F) -> io::Result<()> {
        let payload = rmp_serde::to_vec_named(frame).map_err(io::Error::other)?;
        if payload.len() > MAX_FRAME_BYTES {
            let size = payload.len();
            return Err(io::Error::other(format!(
                "a frame of {size} bytes is over the limit of {MAX_FRAME_BYTES}"
            )));
        }
        self.pending.extend((payload.len() as u32).to_le_bytes());
        self.pending.extend(crc32fast::hash(&payload).to_le_bytes());
        self.pending.extend(payload);
        Ok(())
    }

    /// Writes what is queued. On failure the queued frames are dropped and the file still ends
    /// with a whole frame.
    pub fn flush(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(());
        }
        let mut file = OpenOptions::new().append(true).open(&self.path)?;
        if let Err(error) = file.write_all(&pending) {
            let _ = file.set_len(self.written);
            return Err(error);
        }
        self.written += pending.len() as u64;
        Ok(())
    }

    /// Queues a frame and flushes.
    pub fn write(&mut self, frame: &F) -> io::Result<()> {
        self.push(frame)?;
        self.flush()
    }
}

/// Why a file's frames end early. Those before the fault are good.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a cyclemap recording")]
    NotARecording,
    #[error(
        "it has the newer format {0}, and this cyclemap reads up to {VERSION}; upgrade cyclemap"
    )]
    Newer(u32),
    #[error("it ends in the middle of a frame")]
    Truncated,
    #[error("a frame is damaged")]
    Checksum,
    /// The checksum is good, so the frame is as its writer meant it.
    #[error("it was made by a newer cyclemap ({0}); upgrade cyclemap")]
    Payload(#[from] rmp_serde::decode::Error),
}

/// Yields frames up to the end of the input, or up to and including the first error.
pub struct FrameReader<F, R = BufReader<File>> {
    input: Option<R>,
    pub version: u32,
    stream: PhantomData<fn() -> F>,
}

impl<F: Stream> FrameReader<F> {
    pub fn open(path: &Path) -> Result<Self, FrameError> {
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<F: Stream, R: Read> FrameReader<F, R> {
    pub fn new(mut input: R) -> Result<Self, FrameError> {
        let header = read_up_to(&mut input, MAGIC.len() + 4)?;
        let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
        if !MAGIC.starts_with(magic) {
            return Err(FrameError::NotARecording);
        }
        let version = version.try_into().map_err(|_| FrameError::Truncated)?;
        match u32::from_le_bytes(version) {
            version if version > VERSION => Err(FrameError::Newer(version)),
            version => Ok(FrameReader {
                input: Some(input),
                version,
                stream: PhantomData,
            }),
        }
    }

    /// The next frame as `decode` reads its payload.
    pub fn next_with<T>(
        &mut self,
        decode: impl FnOnce(&[u8]) -> Result<T, rmp_serde::decode::Error>,
    ) -> Option<Result<T, FrameError>> {
        let mut input = self.input.take()?;
        let payload = read_payload(&mut input).transpose()?;
        let frame = payload.and_then(|payload| Ok(decode(&payload)?));
        self.input = frame.is_ok().then_some(input);
        Some(frame)
    }
}

impl<F: Stream, R: Read> Iterator for FrameReader<F, R> {
    type Item = Result<F, FrameError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_with(|payload| rmp_serde::from_slice(payload))
    }
}

fn read_payload(input: &mut impl Read) -> Result<Option<Vec<u8>>, FrameError> {
    let header = match <[u8; 8]>::try_from(read_up_to(input, 8)?) {
        Ok(bytes) => u64::from_le_bytes(bytes),
        Err(bytes) if bytes.is_empty() => return Ok(None),
        Err(_) => return Err(FrameError::Truncated),
    };
    let (length, checksum) = (header as u32 as usize, (header >> 32) as u32);
    if length == 0 || length > MAX_FRAME_BYTES {
        return Err(FrameError::Checksum);
    }
    let payload = read_up_to(input, length)?;
    if payload.len() < length {
        return Err(FrameError::Truncated);
    }
    if crc32fast::hash(&payload) != checksum {
        return Err(FrameError::Checksum);
    }
    Ok(Some(payload))
}

/// Grows with the bytes that are there, so a damaged length cannot claim memory.
fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 16));
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
