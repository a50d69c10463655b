//! The process's one subscription to CUPTI's callbacks.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use crate::cupti::{self, Error, bindings};
use crate::driver::Handle;

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);

bindings! {
    library CUPTI, headers ["cupti.h"];
    constants {
        CUPTI_API_ENTER: u32 = 0;
        CUPTI_CB_DOMAIN_DRIVER_API: u32 = 1;
        CUPTI_CB_DOMAIN_RUNTIME_API: u32 = 2;
        CUPTI_CB_DOMAIN_RESOURCE: u32 = 3;
        CUPTI_CB_DOMAIN_STATE: u32 = 6;
    }
    structs {
        CUpti_CallbackData {
            callbackSite: u32,
            functionName: *const c_char,
            functionParams: *const c_void,
            functionReturnValue: *const u32,
            symbolName: *const c_char,
            context: Handle,
            contextUid: u32,
            correlationData: *mut u64,
            correlationId: u32,
        }
    }
    functions {
        cuptiSubscribe(subscriber: *mut Handle, callback: Callback, user: *mut c_void);
        cuptiEnableCallback(enable: u32, subscriber: Handle, domain: u32, id: u32);
        cuptiEnableDomain(enable: u32, subscriber: Handle, domain: u32);
        cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char);
    }
}

static SUBSCRIBER: OnceLock<Handle> = OnceLock::new();

/// The entry or the exit of one of the driver's functions.
pub struct DriverCall<'a> {
    /// CUPTI's number for the function.
    pub id: u32,
    pub data: &'a CUpti_CallbackData,
}

impl DriverCall<'_> {
    pub fn is_entry(&self) -> bool {
        self.data.callbackSite == CUPTI_API_ENTER
    }

    /// Whether this is the exit of a call that succeeded.
    pub fn succeeded(&self) -> bool {
        // SAFETY: at the exit of a driver's function, it points to the `CUresult`.
        !self.is_entry() && unsafe { self.data.functionReturnValue.as_ref() } == Some(&0)
    }
}

/// Takes the process's one subscriber slot. No callback is on yet.
pub fn subscribe(callback: Callback) -> Result<(), Error> {
    let mut subscriber = 0;
    // SAFETY: the pointer is valid for the call, and the callback has CUPTI's signature.
    unsafe { cuptiSubscribe(&mut subscriber, callback, std::ptr::null_mut()) }?;
    SUBSCRIBER.get_or_init(|| subscriber);
    Ok(())
}

fn subscriber() -> Handle {
    SUBSCRIBER.get().copied().unwrap_or_default()
}

pub fn enable_domain(domain: u32) -> Result<(), Error> {
    // SAFETY: CUPTI checks the arguments.
    unsafe { cuptiEnableDomain(1, subscriber(), domain) }
}

pub fn switch(on: bool, domain: u32, id: u32) -> Result<(), Error> {
    // SAFETY: CUPTI checks the arguments.
    unsafe { cuptiEnableCallback(on.into(), subscriber(), domain, id) }
}

/// The name of a function of the driver or the runtime, with its suffixes: `cudaMemcpy_ptds_v7000`.
pub fn function_name(domain: u32, id: u32) -> Option<Cow<'static, str>> {
    let mut name = std::ptr::null();
    // SAFETY: the pointer is valid for the call, and gets a static string.
    unsafe {
        cuptiGetCallbackName(domain, id, &mut name).ok()?;
        Some(cupti::text(name))
    }
}
