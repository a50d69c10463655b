//! Describes the interpreted functions on a run's stacks, so that their lines have sources and rows.

use std::collections::{BTreeMap, BTreeSet};

use crate::profile::{
    CodeKind, Device, Function, FunctionId, Module, SourceFrame, StackFrame, StackTable,
};

/// Adds those that are new, and the new lines of the others.
pub(super) fn describe(stacks: &StackTable, functions: &mut BTreeMap<FunctionId, Function>) {
    let mut lines = BTreeMap::<_, BTreeSet<u32>>::new();
    for frame in stacks.distinct_frames() {
        if let StackFrame::Interpreted {
            function,
            file,
            line,
        } = frame
        {
            lines.entry((file, function)).or_default().insert(*line);
        }
    }
    for ((file, name), lines) in lines {
        let module = Module {
            path: Some(file.clone()),
            ..Module::without_file(file, file, "interpreted")
        };
        let function = functions.entry(FunctionId::new(file, name.as_bytes()));
        let function = function.or_insert_with(|| Function {
            name: Some(name.to_string()),
            ..Function::new(Device::Cpu, CodeKind::Interpreted, module)
        });
        function.add_lines(lines.into_iter().map(|line| SourceFrame {
            function: Some(name.clone()),
            file: Some(file.clone()),
            line: Some(line),
            system: false,
            caller: None,
            checksum: None,
        }));
    }
}
