//! The page's functions, and where its links lead.

use std::collections::HashMap;

use serde::Serialize;

use super::data::{SHORT_NAME, hexadecimal};
use crate::estimate::{By, Row};
use crate::profile::{CodeKind, Device, FunctionId};
use crate::units::Address;
use crate::views::gpu_summary;

/// The width of a name in a tooltip, which searches also look at.
const LONG_NAME: usize = 1000;

#[derive(Serialize)]
pub(super) struct FunctionName {
    pub name: String,
    pub short: String,
    module: String,
    device: Device,
    /// Whether the profile has its code. The page may still lack it.
    known: bool,
}

/// Where a link leads: a function, and a line or an instruction in it.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Target {
    pub function: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// Numbers the functions, the hottest first.
pub(super) struct FunctionIndex(HashMap<FunctionId, usize>);

impl FunctionName {
    pub(super) fn new(row: &Row) -> Self {
        FunctionName {
            name: gpu_summary::label(row, LONG_NAME),
            short: gpu_summary::label(row, SHORT_NAME),
            module: row.function.module.name.to_string(),
            device: row.function.device,
            known: has_code(row),
        }
    }
}

pub(super) fn has_code(row: &Row) -> bool {
    !row.function.instructions.is_empty() || row.function.kind == CodeKind::Interpreted
}

impl FunctionIndex {
    pub(super) fn new(functions: &[Row]) -> Self {
        FunctionIndex(functions.iter().map(|row| row.id).zip(0..).collect())
    }

    pub(super) fn get(&self, id: FunctionId) -> Option<usize> {
        self.0.get(&id).copied()
    }

    /// For the function of a row, which always has a number.
    pub(super) fn of(&self, id: FunctionId) -> usize {
        self.0[&id]
    }

    pub(super) fn target(&self, row: &Row) -> Target {
        let position = row
            .position()
            .filter(|_| matches!(row.by, By::Line | By::OwnLine | By::LaunchSite));
        let host = row.costs.gpu.launcher.as_ref().and_then(|it| it.host);
        Target::new(self.of(host.unwrap_or(row.id)), row.address_or_header()).at(position)
    }
}

impl Target {
    pub(super) fn new(function: usize, address: Option<Address>) -> Self {
        Target {
            function,
            file: None,
            line: None,
            address: address.map(hexadecimal),
        }
    }

    pub(super) fn at(self, position: Option<(&str, u32)>) -> Self {
        Target {
            file: position.map(|(file, _)| file.to_owned()),
            line: position.map(|(_, line)| line),
            ..self
        }
    }
}
