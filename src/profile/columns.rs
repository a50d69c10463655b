//! Stores a function's instructions field by field, which is small and quick to read.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Detail, Flow, Instruction};
use crate::recording::bulk;
use crate::units::Address;

/// A list that leaves instructions out has an index with each entry.
#[derive(Default, Serialize, Deserialize)]
struct Columns {
    /// Of those that do not start where the one before ends.
    addresses: Vec<(usize, Address)>,
    #[serde(with = "serde_bytes")]
    lengths: Vec<u8>,
    /// Of those that do not only lead to the next.
    flows: Vec<(usize, Flow)>,
    #[serde(with = "bulk")]
    distinct_details: Vec<Detail>,
    details: Vec<usize>,
    /// Each frame and column that differs from the one before.
    positions: Vec<(usize, Option<u32>, u16)>,
}

pub(crate) fn serialize<S: Serializer>(code: &[Instruction], out: S) -> Result<S::Ok, S::Error> {
    let (mut columns, mut details) = (Columns::default(), IndexSet::<_, FxBuildHasher>::default());
    let (mut end, mut position) = (Address(0), (None, 0));
    for (index, it) in code.iter().enumerate() {
        if std::mem::replace(&mut end, it.end()) != it.address {
            columns.addresses.push((index, it.address));
        }
        if it.flow != Flow::Next {
            columns.flows.push((index, it.flow.clone()));
        }
        if std::mem::replace(&mut position, (it.frame, it.column)) != position {
            columns.positions.push((index, it.frame, it.column));
        }
        columns.lengths.push(it.length);
        columns.details.push(details.insert_full(it.detail).0);
    }
    columns.distinct_details.extend(details);
    columns.serialize(out)
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Instruction>, D::Error> {
    let columns = Columns::deserialize(input)?;
    let mut addresses = columns.addresses.into_iter().peekable();
    let mut flows = columns.flows.into_iter().peekable();
    let mut positions = columns.positions.into_iter().peekable();
    let mut code = Vec::with_capacity(columns.lengths.len().min(columns.details.len()));
    let (mut end, mut position) = (Address(0), (0, None, 0));
    for (index, (length, detail)) in columns.lengths.into_iter().zip(columns.details).enumerate() {
        let detail = columns.distinct_details.get(detail);
        position = positions.next_if(|it| it.0 == index).unwrap_or(position);
        let (address, flow) = (
            addresses.next_if(|it| it.0 == index),
            flows.next_if(|it| it.0 == index),
        );
        let instruction = Instruction {
            address: address.map_or(end, |it| it.1),
            length,
            frame: position.1,
            flow: flow.map_or(Flow::Next, |it| it.1),
            detail: *detail.ok_or_else(|| D::Error::custom("an instruction has no details"))?,
            column: position.2,
        };
        end = instruction.end();
        code.push(instruction);
    }
    Ok(code)
}
