//! The two forms of `perf.data`. A file has its metadata in sections around the records, and a
//! pipe has it as further records in front of them.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::FileExt;

use zstd::stream::raw::{Decoder, Operation};

use super::error::{ImportError, Result};
use super::metadata::{FEATURES, Metadata};
use crate::collect::cpu::records::{Fields, HEADER_BYTES, Header};

const MAGIC: &[u8] = b"PERFILE2";
const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const MAX_SECTION_BYTES: u64 = 64 << 20;
/// Real recordings shrink by up to some hundred times.
const MAX_EXPANSION: u64 = 5000;

/// The records that perf itself writes, which follow the kernel's.
const FIRST_OWN_KIND: u32 = 64;
const HEADER_ATTR: u32 = 64;
const HEADER_TRACING_DATA: u32 = 66;
const HEADER_BUILD_ID: u32 = 67;
pub(crate) const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const HEADER_FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;
const UPDATE_OF_NAME: u64 = 2;

pub(crate) struct Container {
    pub metadata: Metadata,
    input: Take<BufReader<File>>,
    /// Whether the header gave the length of the records.
    measured: bool,
    inflater: Option<Inflater>,
    /// Whether the records stopped short of their end.
    pub truncated: bool,
}

impl Container {
    pub(crate) fn open(mut file: File) -> Result<Container> {
        let mut start = [0; PIPE_HEADER_BYTES as usize];
        file.read_exact(&mut start)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => ImportError::NotPerfData,
                io::ErrorKind::IsADirectory => ImportError::Folder,
                _ => error.into(),
            })?;
        match &start[..8] {
            MAGIC => {}
            b"2ELIFREP" | b"PERFFILE" => return Err(ImportError::Foreign),
            _ => return Err(ImportError::NotPerfData),
        }
        let mut metadata = Metadata::default();
        let is_pipe = Fields(&start[8..]).u64() == Some(PIPE_HEADER_BYTES);
        let length = if is_pipe {
            0
        } else {
            read_sections(&mut file, &mut metadata)?
        };
        Ok(Container {
            metadata,
            input: BufReader::with_capacity(1 << 16, file).take(if length > 0 {
                length
            } else {
                u64::MAX
            }),
            measured: length > 0,
            inflater: None,
            // A perf that is killed never writes the length.
            truncated: !is_pipe && length == 0,
        })
    }

    /// The next of the kernel's records or end of a round, with its body.
    pub(crate) fn next(&mut self) -> Result<Option<(Header, Vec<u8>)>> {
        loop {
            let inflated = self.inflater.as_mut().map_or(Ok(None), Inflater::next)?;
            let is_inflated = inflated.is_some();
            let Some((header, body)) = inflated.map_or_else(|| self.read(), |it| Ok(Some(it)))?
            else {
                self.truncated |= self.inflater.as_ref().is_some_and(Inflater::has_remainder);
                return Ok(None);
            };
            if header.kind < FIRST_OWN_KIND || header.kind == FINISHED_ROUND {
                return Ok(Some((header, body)));
            }
            if !is_inflated {
                self.take_own(header, &body)?;
            }
        }
    }

    fn read(&mut self) -> Result<Option<(Header, Vec<u8>)>> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        if (&mut self.input)
            .take(HEADER_BYTES as u64)
            .read_to_end(&mut bytes)?
            < HEADER_BYTES
        {
            self.truncated |= !bytes.is_empty() || (self.measured && self.input.limit() > 0);
            return Ok(None);
        }
        let header = Header::parse(&bytes).ok_or(ImportError::Damaged("a record"))?;
        let mut body = vec![0; usize::from(header.size) - HEADER_BYTES];
        match self.input.read_exact(&mut body) {
            Ok(()) => Ok(Some((header, body))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.truncated = true;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn take_own(&mut self, header: Header, body: &[u8]) -> Result<()> {
        let mut fields = Fields(body);
        let damaged = || ImportError::Damaged("one of perf's own records");
        match header.kind {
            HEADER_ATTR => {
                let length = Fields(body).u64().ok_or_else(damaged)? >> 32;
                let attributes = fields.bytes(length).ok_or_else(damaged)?;
                self.metadata.add_event(attributes, fields)?;
            }
            HEADER_FEATURE => {
                let feature = fields.u64().ok_or_else(damaged)?;
                self.metadata.add_feature(feature, fields);
            }
            HEADER_BUILD_ID => _ = self.metadata.add_build_id(header, body),
            EVENT_UPDATE => {
                if let (Some(UPDATE_OF_NAME), Some(id)) = (fields.u64(), fields.u64()) {
                    self.metadata.name_event(id, fields.text());
                }
            }
            HEADER_TRACING_DATA => self.skip(fields.u32().ok_or_else(damaged)?.into())?,
            AUXTRACE => self.skip(fields.u64().ok_or_else(damaged)?)?,
            COMPRESSED => self.inflate(body)?,
            COMPRESSED2 => {
                let length = fields.u64().ok_or_else(damaged)?;
                self.inflate(fields.bytes(length).ok_or_else(damaged)?)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Passes over data that follows a record without being counted in its size.
    fn skip(&mut self, length: u64) -> Result<()> {
        self.truncated |= io::copy(&mut (&mut self.input).take(length), &mut io::sink())? < length;
        Ok(())
    }

    fn inflate(&mut self, compressed: &[u8]) -> Result<()> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            None => self.inflater.insert(Inflater::new()?),
        };
        inflater.feed(compressed);
        Ok(())
    }
}

/// Reads a file's metadata, moves to its records, and returns their length.
fn read_sections(file: &mut File, metadata: &mut Metadata) -> Result<u64> {
    let file_bytes = Some(file.metadata()?).filter(|it| it.is_file());
    let file_bytes = file_bytes.ok_or(ImportError::NotSeekable)?.len();
    let read = |offset: u64, length: u64| {
        let fits = length <= MAX_SECTION_BYTES && offset.checked_add(length)? <= file_bytes;
        let mut bytes = fits.then(|| vec![0; length as usize])?;
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let section = |mut fields: Fields| read(fields.u64()?, fields.u64()?);

    let header = read(0, FILE_HEADER_BYTES).ok_or(ImportError::Damaged("its header"))?;
    let word = |index: usize| Fields(&header[8 * index..]).u64().unwrap_or(0);
    let (entry_bytes, data_offset, data_bytes, features) = (word(2), word(5), word(6), word(9));
    let damaged = || ImportError::Damaged("its list of events");
    let entries = read(word(3), word(4))
        .filter(|_| entry_bytes > 16)
        .ok_or_else(damaged)?;
    let mut id_bytes = 0;
    for entry in entries.chunks_exact(entry_bytes as usize) {
        let (attributes, ids) = entry.split_at(entry.len() - 16);
        let ids = section(Fields(ids)).ok_or_else(damaged)?;
        id_bytes += ids.len() as u64;
        if id_bytes > file_bytes {
            return Err(damaged());
        }
        metadata.add_event(attributes, Fields(&ids))?;
    }

    let table = data_offset.saturating_add(data_bytes);
    for feature in FEATURES
        .into_iter()
        .filter(|feature| data_bytes > 0 && features >> feature & 1 == 1)
    {
        let earlier = u64::from((features & ((1 << feature) - 1)).count_ones());
        let place = read(table.saturating_add(16 * earlier), 16);
        if let Some(bytes) = place.and_then(|place| section(Fields(&place))) {
            metadata.add_feature(feature, Fields(&bytes));
        }
    }
    file.seek(SeekFrom::Start(data_offset.min(file_bytes)))?;
    Ok(data_bytes)
}

/// The compressed records are pieces of one zstd stream, and a record may span two of them.
struct Inflater {
    decoder: Decoder<'static>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// How much of `output` has been handed out.
    taken: usize,
    /// How many more bytes it may produce.
    allowance: u64,
}

impl Inflater {
    const CHUNK_BYTES: usize = 1 << 17;

    fn new() -> io::Result<Self> {
        Ok(Inflater {
            decoder: Decoder::new()?,
            input: Vec::new(),
            output: Vec::new(),
            taken: 0,
            allowance: 0,
        })
    }

    fn feed(&mut self, compressed: &[u8]) {
        self.input.extend_from_slice(compressed);
        self.allowance += compressed.len() as u64 * MAX_EXPANSION;
    }

    fn has_remainder(&self) -> bool {
        self.taken < self.output.len()
    }

    fn next(&mut self) -> Result<Option<(Header, Vec<u8>)>> {
        let damaged = || ImportError::Damaged("its compressed data");
        loop {
            let ready = &self.output[self.taken..];
            if ready.len() >= HEADER_BYTES {
                let header = Header::parse(ready).ok_or_else(damaged)?;
                if let Some(body) = ready.get(HEADER_BYTES..header.size.into()) {
                    self.taken += usize::from(header.size);
                    return Ok(Some((header, body.to_vec())));
                }
            }
            self.output.drain(..std::mem::take(&mut self.taken));
            let filled = self.output.len();
            self.output.resize(filled + Self::CHUNK_BYTES, 0);
            let status = self
                .decoder
                .run_on_buffers(&self.input, &mut self.output[filled..]);
            let status = status.map_err(|_| damaged())?;
            self.output.truncate(filled + status.bytes_written);
            self.input.drain(..status.bytes_read);
            let allowance = self.allowance.checked_sub(status.bytes_written as u64);
            self.allowance = allowance.ok_or_else(damaged)?;
            if status.bytes_written == 0 && (status.bytes_read == 0 || self.input.is_empty()) {
                return Ok(None);
            }
        }
    }
}
