//! The profile's file: an SQLite database with a table each for runs, functions, sources and
//! warnings. A row is a key and a zstd-compressed MessagePack value, and `meta` holds a checksum
//! of them all. It does not use WAL, which fails on network file systems.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use rusqlite::{Connection, OpenFlags, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use super::{FunctionId, Profile, Run};

/// Where commands look when no file is named.
pub const DEFAULT_PATH: &str = "profile.cyclemap";
/// The newest format that this build reads, and the one it writes.
pub const VERSION: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"CYMP");
const TABLES: [&str; 5] = ["meta", "runs", "functions", "sources", "warnings"];
/// A file may expand to this many times its size, plus the allowance. Real ones reach about 5.
const MAX_EXPANSION: u64 = 100;
const EXPANSION_ALLOWANCE: u64 = 64 << 20;
const ROWS_PER_TASK: usize = 100;

/// The temporary files being filled. It is locked while one is made or renamed.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Writes a profile under a temporary name and renames it, keeping the previous one as `.old`.
pub fn save(profile: &Profile, path: &Path) -> Result<()> {
    write(profile, path, true)
}

/// Like [`save`], for a file that this command has just written: the `.old` one stays.
pub fn update(profile: &Profile, path: &Path) -> Result<()> {
    write(profile, path, false)
}

/// Fails now if [`save`] would, for want of a place or with another file in it.
pub fn check_writable(path: &Path) -> Result<()> {
    let _unfinished = unfinished();
    let check = || check_replaceable(path, true).and_then(|_| temporary_beside(path));
    check().map(drop).with_context(|| cannot_write(path))
}

/// For a process that is about to exit: removes what is half written, and lets nothing more be.
pub fn abandon_writing() {
    let unfinished = unfinished();
    unfinished.iter().for_each(|it| _ = fs::remove_file(it));
    std::mem::forget(unfinished);
}

/// Whether the file is a profile, of any format.
pub fn is_profile(path: &Path) -> bool {
    path.is_file() && header(path).is_ok_and(|header| format_in(&header).is_some())
}

pub fn load(path: &Path) -> Result<Profile> {
    let shown = path.display();
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("there is no profile at {shown}; make one with `cyclemap run -- PROGRAM`")
        }
        metadata => metadata.with_context(|| format!("cannot read {shown}"))?,
    };
    ensure!(
        !metadata.is_dir(),
        "{shown} is a folder; make a profile of its recordings with `cyclemap merge`"
    );
    ensure!(
        metadata.is_file(),
        "{shown} is not a regular file; name a profile"
    );
    check_header(path)?;
    let budget = metadata.len().saturating_mul(MAX_EXPANSION) + EXPANSION_ALLOWANCE;
    let mut profile = read(path, budget).map_err(|error| {
        anyhow::anyhow!(
            "{shown} is damaged ({error:#}); use the previous profile, {}, or make it again",
            old_path(path).display()
        )
    })?;
    profile.identify_kernels();
    Ok(profile)
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {} (name another place with -o)",
        path.display()
    )
}

/// Where the previous profile is kept.
pub fn old_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(".old");
    name.into()
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails if saving would lose a file that is no profile. Tells whether one must move to `.old`.
fn check_replaceable(path: &Path, keep_old: bool) -> Result<bool> {
    let is_vacant = |path: &Path| {
        let is_empty = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == 0);
        is_empty || fs::symlink_metadata(path).is_err()
    };
    if is_vacant(path) {
        return Ok(false);
    }
    ensure!(path.is_file(), "it is there, and is not a regular file");
    ensure!(is_profile(path), "it is there, and is not a profile");
    let old = old_path(path);
    ensure!(
        !keep_old || is_vacant(&old) || is_profile(&old),
        "the previous profile would replace {}, which is not a profile",
        old.display()
    );
    Ok(keep_old)
}

fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let file = tempfile::Builder::new()
        .prefix(".cyclemap-")
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path));
    // The temporary name, which the error would give, means nothing to the user.
    Ok(file.map_err(|error| io::Error::from(error.kind()))?)
}

fn write(profile: &Profile, path: &Path, keep_old: bool) -> Result<()> {
    let attempt = || -> Result<()> {
        let file = {
            let mut unfinished = unfinished();
            let file = temporary_beside(path)?;
            unfinished.push(file.path().to_owned());
            file
        };
        fill(profile, file.path())?;
        file.as_file().sync_all()?;
        let mut unfinished = unfinished();
        unfinished.retain(|it| it != file.path());
        if check_replaceable(path, keep_old)? {
            fs::rename(path, old_path(path))?;
        }
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    };
    attempt().with_context(|| cannot_write(path))
}

fn schema(table: &str) -> String {
    format!("CREATE TABLE {table} (key TEXT NOT NULL, value BLOB NOT NULL)")
}

/// Without locks: nobody writes a file that has its final name, and some file systems have none.
fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let path = std::path::absolute(path)?;
    Ok(Connection::open_with_flags_and_vfs(
        path,
        flags,
        "unix-none",
    )?)
}

fn fill(profile: &Profile, path: &Path) -> Result<()> {
    let database = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; \
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; BEGIN; {};",
        TABLES.map(schema).join(";")
    ))?;
    let mut writer = Writer {
        database: &database,
        checksum: Xxh3::new(),
    };
    let hex = |id: u64| format!("{id:016x}");
    writer.table(
        "runs",
        profile.runs.iter().map(|(id, run)| (hex(id.0), run)),
    )?;
    writer.table(
        "functions",
        profile.functions.iter().map(|(id, code)| (hex(id.0), code)),
    )?;
    writer.table(
        "sources",
        profile
            .sources
            .iter()
            .map(|(file, text)| (file.clone(), text)),
    )?;
    writer.table(
        "warnings",
        profile.warnings.iter().map(|it| (it.code.clone(), it)),
    )?;
    let checksum = writer.checksum.digest().to_le_bytes();
    database.execute("INSERT INTO meta VALUES ('checksum', ?1)", [&checksum[..]])?;
    Ok(database.execute_batch("COMMIT")?)
}

fn add_to_checksum(checksum: &mut Xxh3, table: &str, key: &str, value: &[u8]) {
    for part in [table.as_bytes(), key.as_bytes(), value] {
        checksum.update(&(part.len() as u64).to_le_bytes());
        checksum.update(part);
    }
}

/// Converts the rows of a table on a few threads, and keeps their order.
fn in_stretches<T: Send, R: Send>(
    rows: &mut [T],
    convert: impl Fn(&[T]) -> Result<Vec<R>> + Sync,
) -> Result<Vec<R>> {
    let parts = rows.par_chunks_mut(ROWS_PER_TASK).map(|it| convert(it));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    Ok(parts.into_iter().flatten().collect())
}

struct Writer<'a> {
    database: &'a Connection,
    checksum: Xxh3,
}

impl Writer<'_> {
    fn table<T: Serialize + Send>(
        &mut self,
        table: &str,
        rows: impl Iterator<Item = (String, T)>,
    ) -> Result<()> {
        let mut insert = self
            .database
            .prepare(&format!("INSERT INTO {table} VALUES (?1, ?2)"))?;
        let (keys, mut values): (Vec<_>, Vec<_>) = rows.unzip();
        let packed = in_stretches(&mut values, |stretch| {
            let mut compressor = zstd::bulk::Compressor::new(3)?;
            let pack = |value| Ok(compressor.compress(&rmp_serde::to_vec(value)?)?);
            stretch.iter().map(pack).collect()
        })?;
        for (key, value) in keys.iter().zip(packed) {
            add_to_checksum(&mut self.checksum, table, key, &value);
            insert.execute(params![key, value])?;
        }
        Ok(())
    }
}

fn header(path: &Path) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    fs::File::open(path)?.take(100).read_to_end(&mut header)?;
    Ok(header)
}

/// The format's version, if the header is a profile's.
fn format_in(header: &[u8]) -> Option<i32> {
    let field = |offset| Some(i32::from_be_bytes(*header.get(offset..)?.first_chunk()?));
    let is_ours = header.starts_with(b"SQLite format 3\0") && field(68) == Some(APPLICATION_ID);
    field(60).filter(|_| is_ours)
}

/// Tells a profile of a known version from other files, before SQLite sees it.
fn check_header(path: &Path) -> Result<()> {
    let shown = path.display();
    let header = header(path).with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !header.starts_with(b"PERFILE2"),
        "{shown} is a file of perf; convert it with `cyclemap import`"
    );
    let Some(version) = format_in(&header) else {
        bail!("{shown} is not a cyclemap profile; make one with `cyclemap run -- PROGRAM`")
    };
    ensure!(
        version <= VERSION,
        "{shown} has the newer format {version}, and this cyclemap reads up to {VERSION}; \
         upgrade cyclemap"
    );
    Ok(())
}

fn read(path: &Path, budget: u64) -> Result<Profile> {
    let database = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")?;
    // Only our own plain tables: a view could run any query, for ever.
    let mut listing = database.prepare("SELECT sql FROM sqlite_schema LIMIT 16")?;
    let found = listing
        .query_map([], |row| row.get(0))?
        .collect::<Result<Vec<String>, _>>()?;
    ensure!(
        found == TABLES.map(schema),
        "its tables are not a profile's"
    );

    let mut reader = Reader {
        database: &database,
        checksum: Xxh3::new(),
        budget,
    };
    let mut profile = Profile::default();
    reader.table("runs", |_, run: Run| {
        profile.runs.insert(run.start.id, run);
        Ok(())
    })?;
    reader.table("functions", |key, function| {
        profile
            .functions
            .insert(FunctionId(u64::from_str_radix(key, 16)?), function);
        Ok(())
    })?;
    reader.table("sources", |file, source| {
        profile.sources.insert(file.to_owned(), source);
        Ok(())
    })?;
    reader.table("warnings", |_, warning| {
        profile.warnings.insert(warning);
        Ok(())
    })?;
    let stored: Vec<u8> = database.query_row("SELECT value FROM meta", [], |row| row.get(0))?;
    ensure!(
        stored == reader.checksum.digest().to_le_bytes(),
        "its checksum does not match"
    );
    Ok(profile)
}

struct Reader<'a> {
    database: &'a Connection,
    checksum: Xxh3,
    /// How many more bytes may be decompressed.
    budget: u64,
}

impl Reader<'_> {
    fn table<T: DeserializeOwned + Send>(
        &mut self,
        table: &str,
        mut keep: impl FnMut(&str, T) -> Result<()>,
    ) -> Result<()> {
        let mut select = self
            .database
            .prepare(&format!("SELECT key, value FROM {table}"))?;
        let mut rows = select.query([])?;
        let (mut keys, mut packed) = (Vec::new(), Vec::new());
        while let Some(row) = rows.next()? {
            let (key, value) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_blob()?);
            add_to_checksum(&mut self.checksum, table, key, value);
            let size = zstd::zstd_safe::get_frame_content_size(value)
                .ok()
                .flatten();
            let size = size.context("a value is not compressed")?;
            let left = self
                .budget
                .checked_sub(size.saturating_add(value.len() as u64));
            self.budget = left.context("it expands beyond any real profile")?;
            keys.push(key.to_owned());
            packed.push((value.to_vec(), usize::try_from(size)?));
        }
        let values = in_stretches(&mut packed, |stretch| {
            let mut decompressor = zstd::bulk::Decompressor::new()?;
            let unpack = |(value, size): &(Vec<u8>, usize)| {
                Ok(rmp_serde::from_slice(
                    &decompressor.decompress(value, *size)?,
                )?)
            };
            stretch.iter().map(unpack).collect()
        })?;
        keys.iter()
            .zip(values)
            .try_for_each(|(key, value)| keep(key, value))
    }
}
