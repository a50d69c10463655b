//! NVIDIA's libraries, loaded at run time, and the way to declare what is used of them.

mod bindings;
pub mod driver;
mod error;
pub mod folders;
pub mod host;
#[cfg(test)]
pub mod layout;
mod library;
pub mod pm_sampling;
pub mod sass_metrics;
pub mod search;

pub(crate) use bindings::bindings;
pub use error::Error;
pub use library::{
    CUPTI, DRIVER, DRIVERLESS_PACKAGE, Library, LoadError, NVML, Unusable, load_cupti, text,
};
