//! Both devices' time by call stack.

use crate::estimate::cpu::Stack;
use crate::estimate::{Analysis, By, Row};
use crate::profile::Device;
use crate::units::Address;

/// On the GPU, and where no stacks were taken, a stack is one instruction.
pub fn of<'m>(analysis: &'m Analysis, device: Device) -> Vec<Stack<'m>> {
    if device == Device::Cpu {
        return analysis.cpu.stacks();
    }
    let mut rows = analysis.rows_on(device, By::Instruction);
    rows.retain(|row| row.costs.samples > 0 || row.sort_time_ns() > 0.0);
    let stack = |row: &Row| alone(row, row.addresses[0], row.costs.time_ns.map(|it| it.value));
    rows.iter().map(stack).collect()
}

/// The same, with the kernels' durations for their time. A kernel without samples has all of its
/// duration at its entry.
pub(crate) fn by_duration<'m>(analysis: &'m Analysis, device: Device) -> Vec<Stack<'m>> {
    if device == Device::Cpu {
        return of(analysis, device);
    }
    let stack = |row: &Row, address| alone(row, address, Some(row.spent_ns()));
    let mut rows = analysis.rows_on(device, By::Instruction);
    rows.retain(|row| row.spent_ns() > 0.0);
    let mut stacks = Vec::from_iter(rows.iter().map(|row| stack(row, row.addresses[0])));
    let unsampled = unsampled_kernels(analysis);
    stacks.extend(unsampled.iter().map(|row| stack(row, row.function.entry)));
    stacks
}

fn alone(row: &Row, address: Address, time_ns: Option<f64>) -> Stack<'static> {
    Stack {
        site: row.id.at(address),
        callers: None,
        samples: row.costs.samples,
        time_ns,
    }
}

/// The rows of the kernels whose duration is in no instruction's row.
pub(crate) fn unsampled_kernels<'p>(analysis: &Analysis<'p>) -> Vec<Row<'p>> {
    let mut rows = analysis.rows_on(Device::Gpu, By::Function);
    rows.retain(|row| row.costs.samples == 0 && row.costs.gpu.duration_ns.is_some());
    rows
}
