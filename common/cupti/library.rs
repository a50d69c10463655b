//! Opens the libraries, and calls into them.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Error, search};

/// Its functions fail until [`load_cupti`] has succeeded.
pub static CUPTI: Library = Library::new(None);
pub static DRIVER: Library = Library::new(Some("libcuda.so.1"));
pub static NVML: Library = Library::new(Some("libnvidia-ml.so.1"));

/// `cuptiGetVersion` of CUDA 12.4, where the PC sampling record got its present form.
const OLDEST_CUPTI: u32 = 22;
/// From CUDA 13.2 on, every call needs a real driver, if not a GPU. Without one, 13.2 overflows the
/// stack and later releases fail, even in `cuptiGetVersion`. So they are known by this function.
const NEW_IN_13_2: &str = "cuptiActivityEnable_v2";
/// What to give pip where there is no driver.
pub const DRIVERLESS_PACKAGE: &str = "nvidia-cuda-cupti<13.2";

/// A shared library that is never unloaded.
pub struct Library {
    /// The name under which it is opened on first use.
    name: Option<&'static str>,
    handle: OnceLock<usize>,
}

impl Library {
    const fn new(name: Option<&'static str>) -> Self {
        let handle = OnceLock::new();
        Library { name, handle }
    }

    pub fn symbol(&self, name: &str) -> Option<usize> {
        if self.handle.get().is_none() {
            let _ = self.handle.set(open(Path::new(self.name?)).ok()?);
        }
        symbol(*self.handle.get()?, name)
    }

    /// Hands the function's address to `call`, and turns the status that it returns into a result.
    pub fn call(
        &'static self,
        function: &'static str,
        address: &OnceLock<usize>,
        call: impl FnOnce(usize) -> u32,
    ) -> Result<(), Error> {
        let look_up = || {
            self.symbol(function)
                .map(|found| *address.get_or_init(|| found))
        };
        match address.get().copied().or_else(look_up).map(call) {
            Some(0) => Ok(()),
            status => Err(Error {
                function,
                status,
                from_cupti: std::ptr::eq(self, &CUPTI),
            }),
        }
    }
}

/// The reason against a library.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    /// With CUDA's major versions.
    #[error("it is for CUDA {cupti}, and the driver for CUDA {driver}")]
    TooNew { cupti: u32, driver: u32 },
    #[error("{0}")]
    Other(String),
}

/// No usable CUPTI was found.
#[derive(Debug)]
pub struct LoadError {
    /// The libraries that were found, each with the reason against it.
    pub refusals: Vec<(PathBuf, Unusable)>,
    driver_major: Option<u32>,
}

impl std::error::Error for LoadError {}

impl std::fmt::Display for LoadError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "NVIDIA's profiling library CUPTI was not found")?;
        if !self.refusals.is_empty() {
            write!(out, " in a usable form")?;
        }
        for (path, reason) in &self.refusals {
            write!(out, "; {} is of no use ({reason})", path.display())?;
        }
        let package = match self.driver_major {
            None => DRIVERLESS_PACKAGE.to_owned(),
            Some(..=12) => "nvidia-cuda-cupti-cu12".to_owned(),
            Some(major) => format!("nvidia-cuda-cupti=={major}.*"),
        };
        let variable = search::VARIABLE;
        write!(
            out,
            ". Run `pip install '{package}'`, or set {variable} to the path of libcupti.so"
        )
    }
}

/// Loads the first usable CUPTI of [`search::candidates`], once, and returns its path.
pub fn load_cupti() -> Result<&'static Path, &'static LoadError> {
    static OUTCOME: OnceLock<Result<PathBuf, LoadError>> = OnceLock::new();
    let load = || {
        let driver_major = driver_major();
        let mut refusals = Vec::new();
        for path in search::candidates() {
            match open_cupti(&path, driver_major) {
                Ok(handle) => {
                    let _ = CUPTI.handle.set(handle);
                    return Ok(path);
                }
                Err(reason) => refusals.push((path, reason)),
            }
        }
        Err(LoadError {
            refusals,
            driver_major,
        })
    };
    OUTCOME.get_or_init(load).as_deref()
}

fn open_cupti(path: &Path, driver_major: Option<u32>) -> Result<usize, Unusable> {
    check_major(search::major_version(path), driver_major)?;
    let handle = open(path).map_err(Unusable::Other)?;
    if let Err(refusal) = check_release(handle, driver_major) {
        // SAFETY: the handle is open, and nothing of the library is in use through it.
        unsafe { libc::dlclose(handle as *mut _) };
        return Err(refusal);
    }
    // CUPTI opens these by their bare names, which finds them only if they are loaded.
    for name in ["libnvperf_host.so", "libnvperf_target.so"] {
        let _ = open(&path.with_file_name(name));
    }
    Ok(handle)
}

/// Asks the library itself, since a file's name need not tell its release.
fn check_release(handle: usize, driver_major: Option<u32>) -> Result<(), Unusable> {
    let other = |reason: &str| Unusable::Other(reason.to_owned());
    let get_version = symbol(handle, "cuptiGetVersion").ok_or(other("it is not CUPTI"))?;
    if symbol(handle, NEW_IN_13_2).is_some() {
        check_major(Some(13), driver_major)?;
        if driver_major
            .and(DRIVER.symbol("cuGetExportTable"))
            .is_none()
        {
            return Err(other(
                "from CUDA 13.2 on, CUPTI works only with NVIDIA's driver",
            ));
        }
    }
    match version(get_version) {
        None => Err(other("it fails to tell its version")),
        Some(..OLDEST_CUPTI) => Err(other("it is older than CUDA 12.4")),
        // Up to CUDA 12 these are serial numbers, and 13.1 is 130100.
        Some(version) => check_major(Some(version / 10_000), driver_major),
    }
}

fn check_major(cupti: Option<u32>, driver: Option<u32>) -> Result<(), Unusable> {
    match cupti.zip(driver) {
        Some((cupti, driver)) if cupti > driver => Err(Unusable::TooNew { cupti, driver }),
        _ => Ok(()),
    }
}

fn driver_major() -> Option<u32> {
    Some(version(DRIVER.symbol("cuDriverGetVersion")?)? / 1000)
}

/// Calls `cuptiGetVersion` or `cuDriverGetVersion`.
fn version(function: usize) -> Option<u32> {
    type Function = unsafe extern "C" fn(*mut u32) -> u32;
    let mut version = 0;
    // SAFETY: both functions have this signature, and need no initialisation.
    let status = unsafe { std::mem::transmute::<usize, Function>(function)(&mut version) };
    (status == 0).then_some(version)
}

fn open(path: &Path) -> Result<usize, String> {
    let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the name ends with a NUL, and `dlerror` returns a string or null.
    unsafe {
        match libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) as usize {
            0 => Err(text(libc::dlerror()).into_owned()),
            handle => Ok(handle),
        }
    }
}

fn symbol(handle: usize, name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the handle is open, and the name ends with a NUL.
    let address = unsafe { libc::dlsym(handle as *mut _, name.as_ptr()) };
    (!address.is_null()).then_some(address as usize)
}

/// A C string as text. Null gives an empty one.
///
/// # Safety
///
/// `string` is null, or ends with a NUL and outlives the result.
pub unsafe fn text<'a>(string: *const c_char) -> Cow<'a, str> {
    if string.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy()
}
