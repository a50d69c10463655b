//! NVIDIA's libraries, loaded at run time, and the way to declare what is used of them.
//!
//! This folder depends on nothing else in the agent: cyclemap itself compiles it too.

mod bindings;
mod error;
pub mod folders;
#[cfg(test)]
pub mod layout;
mod library;
pub mod search;

pub(crate) use bindings::bindings;
pub use error::Error;
pub use library::{
    CUPTI, DRIVER, DRIVERLESS_PACKAGE, Library, LoadError, NVML, TOO_NEW, load_cupti, text,
};
