//! Both devices' time by call stack.

use crate::estimate::cpu::Stack;
use crate::estimate::{Analysis, By, Row};
use crate::profile::{Device, Site};
use crate::units::Address;

/// On the GPU, and where no stacks were taken, a stack is one instruction.
pub fn of(analysis: &Analysis, device: Device) -> Vec<Stack> {
    if device == Device::Cpu {
        return analysis.cpu.stacks();
    }
    let mut rows = analysis.rows_where(By::Instruction, |function| function.device == device);
    rows.retain(|row| row.costs.samples > 0 || row.sort_time_ns() > 0.0);
    Vec::from_iter(rows.iter().map(|row| Stack {
        sites: Vec::from_iter(row.addresses.iter().map(|&address| Site {
            function: row.id,
            address,
        })),
        complete: true,
        samples: row.costs.samples,
        time_ns: row.costs.time_ns.map(|time| time.value),
        cycles: None,
    }))
}

/// The same, with the kernels' durations for their time. A kernel without samples has all of its
/// duration at its entry.
pub fn by_duration(analysis: &Analysis, device: Device) -> Vec<Stack> {
    if device == Device::Cpu {
        return of(analysis, device);
    }
    let stack = |row: &Row, address: Address| Stack {
        sites: vec![Site {
            function: row.id,
            address,
        }],
        complete: true,
        samples: row.costs.samples,
        time_ns: Some(row.spent_ns()),
        cycles: None,
    };
    let mut rows = analysis.rows_where(By::Instruction, |function| function.device == device);
    rows.retain(|row| row.spent_ns() > 0.0);
    let mut stacks = Vec::from_iter(rows.iter().map(|row| stack(row, row.addresses[0])));
    let unsampled = unsampled_kernels(analysis);
    stacks.extend(unsampled.iter().map(|row| stack(row, row.function.entry)));
    stacks
}

/// The rows of the kernels whose duration is in no instruction's row.
pub fn unsampled_kernels<'p>(analysis: &Analysis<'p>) -> Vec<Row<'p>> {
    let mut rows = analysis.rows_where(By::Function, |function| function.device == Device::Gpu);
    rows.retain(|row| row.costs.samples == 0 && row.costs.gpu.duration_ns.is_some());
    rows
}
