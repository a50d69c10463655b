//! Keeps a repeat of a program from changing the user's files.
//!
//! A seccomp filter holds each call that could change a file until the [`Journal`] has judged it.
//! That sees static binaries, children and every folder, needs no root, and never mistakes another
//! process for the program. The first run has no filter: it would disable setuid, and its calls
//! would fail if cyclemap were killed. The guard is against accidents, not against malice.

mod calls;
mod journal;
mod seccomp;

pub(crate) use journal::Journal;
pub use seccomp::is_available;
pub(crate) use seccomp::{Filter, Listener};

use super::effects::Harm;

impl Listener {
    /// Takes one held call, and lets it go on unless it would do harm.
    pub(crate) fn judge(&self, journal: &mut Journal) -> Result<(), Harm> {
        let Some(call) = self.receive() else {
            return Ok(());
        };
        match calls::changes(&call) {
            Ok(changes) => changes.iter().try_for_each(|it| journal.admit(it))?,
            Err(_) if self.is_waiting(&call) => return Err(Harm::Unreadable),
            Err(_) => {}
        }
        self.resume(&call);
        Ok(())
    }
}
