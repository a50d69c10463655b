//! Finds debug info that is kept outside a binary, in the places that GDB looks in.
//!
//! A file is used only if its build id or checksum shows that it belongs to the binary. Nothing
//! is fetched from a debuginfod server, which could hang a report.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::image::{Elf, Image};
use crate::text::hexadecimal;

const SYSTEM_ROOT: &str = "/usr/lib/debug";
/// More folders laid out like [`SYSTEM_ROOT`], separated by colons.
const ROOTS_VARIABLE: &str = "CYCLEMAP_DEBUG_PATH";

#[derive(Default)]
pub(crate) struct DebugFiles {
    /// The folder that the binary is in.
    pub folder: PathBuf,
    /// A file that the binary's debuglink names, but that belongs to another build.
    pub stale: Option<PathBuf>,
    separate: Option<Image>,
    /// What `dwz` moved out of several binaries into one shared file.
    supplement: Option<Image>,
    package: Option<Image>,
}

impl DebugFiles {
    pub(crate) fn find(elf: &Elf, path: &Path) -> Self {
        let mut files = DebugFiles {
            folder: path.parent().unwrap_or(path).to_owned(),
            ..DebugFiles::default()
        };
        let separate = match has_dwarf(elf) {
            true => None,
            false => by_build_id(build_id(elf)).or_else(|| files.by_debuglink(elf)),
        };
        let holder = separate.as_ref().map_or(path, |(path, _)| path);
        files.package = [path, holder].into_iter().find_map(|path| {
            let mut package = path.as_os_str().to_owned();
            package.push(".dwp");
            Image::open(package.as_ref()).ok()
        });
        let separate_elf = separate.as_ref().and_then(|(_, image)| image.elf().ok());
        files.supplement = supplement(separate_elf.as_ref().unwrap_or(elf), holder);
        files.separate = separate.map(|(_, image)| image);
        files
    }

    pub(crate) fn separate(&self) -> Option<Elf<'_>> {
        parsed(&self.separate)
    }

    pub(crate) fn supplement(&self) -> Option<Elf<'_>> {
        parsed(&self.supplement)
    }

    pub(crate) fn package(&self) -> Option<Elf<'_>> {
        parsed(&self.package)
    }

    /// See [`Image::release`].
    pub(crate) fn release(&self) {
        self.separate.iter().for_each(Image::release);
    }

    fn by_debuglink(&mut self, elf: &Elf) -> Option<(PathBuf, Image)> {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        let relative = self.folder.strip_prefix("/").unwrap_or(&self.folder);
        let mut folders = vec![self.folder.clone(), self.folder.join(".debug")];
        folders.extend(roots().flat_map(|root| [root.join(relative), root]));
        for folder in folders {
            let path = folder.join(OsStr::from_bytes(name));
            let Ok(image) = Image::open(&path) else {
                continue;
            };
            // The link may have the binary's own name.
            let Some(candidate) = image.elf().ok().filter(has_dwarf) else {
                continue;
            };
            let belongs = match build_id(elf) {
                [] => crc32fast::hash(image.bytes()) == checksum,
                id => build_id(&candidate) == id,
            };
            self.stale = (!belongs).then(|| path.clone());
            if belongs {
                return Some((path, image));
            }
        }
        None
    }
}

pub(crate) fn has_dwarf(elf: &Elf) -> bool {
    let names = [".debug_info", ".zdebug_info"];
    names.iter().any(|name| elf.section_by_name(name).is_some())
}

fn parsed(image: &Option<Image>) -> Option<Elf<'_>> {
    image.as_ref().filter(|image| image.is_intact())?.elf().ok()
}

fn build_id<'data>(elf: &Elf<'data>) -> &'data [u8] {
    elf.build_id().ok().flatten().unwrap_or_default()
}

fn roots() -> impl Iterator<Item = PathBuf> {
    let listed = std::env::var_os(ROOTS_VARIABLE).unwrap_or_default();
    let mut roots: Vec<_> = std::env::split_paths(&listed).collect();
    roots.retain(|root| !root.as_os_str().is_empty());
    roots.into_iter().chain([SYSTEM_ROOT.into()])
}

fn by_build_id(id: &[u8]) -> Option<(PathBuf, Image)> {
    let (first, rest) = id.split_first()?;
    let name = format!(".build-id/{first:02x}/{}.debug", hexadecimal(rest));
    roots().find_map(|root| with_build_id(root.join(&name), id))
}

fn with_build_id(path: PathBuf, id: &[u8]) -> Option<(PathBuf, Image)> {
    let image = Image::open(&path).ok()?;
    (build_id(&image.elf().ok()?) == id).then_some((path, image))
}

fn supplement(elf: &Elf, path: &Path) -> Option<Image> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let real_path = path.canonicalize().ok()?;
    let named = real_path.parent()?.join(OsStr::from_bytes(name));
    let (_, image) = with_build_id(named, id).or_else(|| by_build_id(id))?;
    Some(image)
}
