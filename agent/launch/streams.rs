//! Which streams are being captured, and whether a context has work in flight.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::calls::PER_THREAD_STREAM;
use crate::cupti::{self, bindings};
use crate::driver::{Context, Handle};
use crate::process::{lock, wait_until};

bindings! {
    library DRIVER, headers ["cuda.h"];
    constants {
        CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;
        CUDA_ERROR_NOT_READY: u32 = 600;
    }
    functions {
        cuStreamIsCapturing(stream: Handle, status: *mut u32);
        cuStreamQuery(stream: Handle);
    }
}

/// How long to wait for kernels that run at their own speed.
pub const PATIENCE: Duration = Duration::from_secs(2);

static CAPTURES: AtomicU32 = AtomicU32::new(0);

/// The streams of each context that have had a launch since they were last seen idle.
static USED: LazyLock<Mutex<FxHashMap<Context, Vec<Handle>>>> = LazyLock::new(Mutex::default);

/// Whether any thread is capturing a graph. Waiting for a context then breaks the capture.
pub fn capturing() -> bool {
    CAPTURES.load(Ordering::Relaxed) > 0
}

pub(super) fn note_capture(begins: bool) {
    // No capture begins while `is_idle` asks about streams, which would break it.
    let _no_queries = lock(&USED);
    let step = |count: u32| count.checked_add_signed(if begins { 1 } else { -1 });
    let _ = CAPTURES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, step);
}

pub(super) fn is_captured(stream: Handle) -> bool {
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the pointer is valid for the call, and the stream is one that the program passed.
    capturing()
        && unsafe { cuStreamIsCapturing(stream, &mut status) }.is_ok()
        && status != CU_STREAM_CAPTURE_STATUS_NONE
}

pub(super) fn note_launch(context: Context, stream: Handle) {
    // The legacy stream is busy while any thread's default stream is.
    let stream = if stream == PER_THREAD_STREAM {
        0
    } else {
        stream
    };
    let mut used = lock(&USED);
    let streams = used.entry(context).or_default();
    if !streams.contains(&stream) {
        streams.push(stream);
    }
}

pub(super) fn forget(stream: Handle) {
    for streams in lock(&USED).values_mut() {
        streams.retain(|&used| used != stream);
    }
}

/// The context's streams are about to go.
pub fn forget_context(context: Context) {
    lock(&USED).remove(&context);
}

/// Whether a live stream of the current context has work.
pub fn is_busy(stream: Handle) -> bool {
    // SAFETY: the call only reads the stream's state.
    unsafe { cuStreamQuery(stream) }.is_err_and(|error| error.status == Some(CUDA_ERROR_NOT_READY))
}

/// Whether all the context's launches have ended. It does not wait. The context must be current.
pub fn is_idle(context: Context) -> bool {
    let mut used = lock(&USED);
    if capturing() {
        return false;
    }
    let streams = used.entry(context).or_default();
    // A stream leaves the list, under the lock, before it is destroyed.
    streams.retain(|&stream| is_busy(stream));
    streams.is_empty()
}

/// Whether a stream besides this one had work when the context was last asked.
pub fn others_were_busy(context: Context, own: Handle) -> bool {
    let used = lock(&USED);
    used.get(&context)
        .into_iter()
        .flatten()
        .any(|&it| it != own)
}

/// Waits for the launches so far, unless that would break a capture. The context must be current.
pub fn wait_for_launches(context: Context) {
    if !capturing() && !is_idle(context) {
        // A failure is a kernel's, and the program's next call gets it too.
        let _ = context.synchronize();
    }
}

/// Waits for a while only, since a kernel may never end, and not during a capture, when no stream
/// may be asked.
pub fn settles(context: Context, patience: Duration) -> bool {
    wait_until(patience, || capturing() || is_idle(context))
}
