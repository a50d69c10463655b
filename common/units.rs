//! Numbers that must not be mixed up: durations, and the three address spaces.

use serde::{Deserialize, Serialize};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub u64);
    };
}

unit! {
    /// A duration, or an instant on a clock that the field's name or comment gives.
    Nanos
}
unit! {
    /// An instruction's address as `objdump` or `nvdisasm` prints it.
    Address
}
unit! {
    /// A position in a binary's file, which is the same in every process that maps it.
    FileOffset
}
unit! {
    /// An address in one running process.
    RuntimeAddress
}

impl Nanos {
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// The time from `earlier` to this instant, or zero if it is not earlier.
    pub fn since(self, earlier: Nanos) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl From<std::time::Duration> for Nanos {
    fn from(duration: std::time::Duration) -> Self {
        Nanos(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}
