//! Who wrote a kernel, and so what its user can do about a finding.

use super::findings::Symptom;
use super::{FindingKind, Kernel};
use crate::profile::Function;

/// Parts of the names of cuBLAS's, cuDNN's and NCCL's kernels, and the starts of older ones'.
const NVIDIAS: [&str; 8] = [
    "cublas",
    "nccl",
    "nvjet_",
    "_xmma_",
    "cudnn",
    "cutlass_7",
    "cutlass_8",
    "cutlass3x_",
];
const OLDER: [&str; 3] = ["volta_", "turing_", "ampere_"];
/// A request that needs no more than this moves at most four bytes a thread.
const NARROW_SECTORS: f64 = 4.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Pytorch,
    Nvidia,
}

impl Author {
    /// A kernel with source lines is taken for the user's.
    pub(super) fn of(name: &str, function: Option<&Function>, kernel: Option<&Kernel>) -> Self {
        let operator = kernel.and_then(|it| it.launch_sites.first()?.operator.as_deref());
        if function.is_some_and(|it| !it.frames.is_empty()) {
            Author::User
        } else if NVIDIAS.iter().any(|it| name.contains(it))
            || OLDER.iter().any(|it| name.starts_with(it))
        {
            Author::Nvidia
        } else if operator.is_some_and(|it| it.starts_with("aten::")) {
            Author::Pytorch
        } else {
            Author::User
        }
    }

    /// What a caller can change by the data that it passes.
    fn by_arguments(self, name: &str, symptom: &Symptom) -> Option<&'static str> {
        let is_narrow = matches!(
            symptom.kind,
            FindingKind::Uncoalesced { ideal_sectors, .. } if ideal_sectors <= NARROW_SECTORS
        );
        match (self, &symptom.kind) {
            (Author::Nvidia, _) if is_narrow => Some(
                "Pad the tensors' sizes to multiples of 8, so that the library can use wide accesses.",
            ),
            (Author::Nvidia, FindingKind::SmallGrid { .. }) => {
                Some("Give the library more work in one call, as with a larger batch.")
            }
            (Author::Pytorch, _) if is_narrow && name.contains("elementwise_kernel") => {
                Some("Keep the operator's tensors contiguous, and in one memory format.")
            }
            _ => None,
        }
    }

    pub(super) fn can_mend(self, name: &str, symptom: &Symptom) -> bool {
        self != Author::Nvidia || self.by_arguments(name, symptom).is_some()
    }

    pub(super) fn advice(self, name: &str, symptom: &Symptom) -> String {
        let (first, rest) = symptom.advice.split_at(1);
        let to_author = first.to_lowercase() + rest;
        match (self.by_arguments(name, symptom), self) {
            (Some(advice), _) => advice.to_owned(),
            (None, Author::User) => symptom.advice.to_owned(),
            (None, Author::Pytorch) => {
                format!("Have torch.compile fuse it, or write a kernel and {to_author}")
            }
            (None, Author::Nvidia) => {
                format!("Try other shapes or a newer library, since only NVIDIA can {to_author}")
            }
        }
    }
}
