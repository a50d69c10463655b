//! The library that the CUDA driver loads into the user's process.
//!
//! The driver calls [`InitializeInjection`], which reads the run's settings, loads CUPTI and
//! starts the one [`mode::Mode`] that the pass needs. [`callbacks`] turns CUPTI's callbacks into
//! that mode's events. Nothing here panics into the program or writes to its streams.

#[path = "../common/mod.rs"]
pub mod common;

mod activity;
mod callbacks;
mod counting;
mod exits;
mod gate;
mod imports;
mod launch;
mod mode;
mod nvtx;
mod pm_sampling;
mod process;
mod ranges;
mod recent;
mod recorder;
mod rivals;
mod session;
mod stacks;
mod subscription;
mod timing;
mod trace;

use common::cupti::{driver, host as cupti_host};
use common::{cupti, recording, units, warning};
use mode::Mode;
use recording::run::Pass;
use session::Session;
use warning::Warning;

/// Called by the driver as it initialises, since `CUDA_INJECTION64_PATH` names this library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> i32 {
    static STARTED: std::sync::Once = std::sync::Once::new();
    process::shielded(|| {
        STARTED.call_once(|| {
            if let Some(session) = Session::get()
                && let Err(warning) = start(session)
            {
                session.warn(warning);
            }
        });
    });
    1
}

fn start(session: &'static Session) -> Result<(), Warning> {
    cupti::load_cupti().map_err(|error| {
        Warning::new(
            "cupti-missing",
            format!("Kernels were not observed. {error}."),
        )
    })?;
    callbacks::subscribe()?;
    let mode: Box<dyn Mode> = match session.settings.pass {
        Pass::Time => timing::start(session)?,
        Pass::Count => counting::start(session)?,
        Pass::Calibrate | Pass::Metrics => ranges::start(session)?,
        Pass::Trace => trace::start(session)?,
        Pass::Watch => pm_sampling::start(session)?,
    };
    if session.settings.pass == Pass::Time && !session.settings.no_stacks {
        stacks::start();
    }
    callbacks::deliver_to(session, mode)?;
    exits::watch();
    rivals::watch();
    Ok(())
}
