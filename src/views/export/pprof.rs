//! pprof's gzipped protocol buffer, with the field numbers of its `profile.proto`.
//!
//! Messages that follow each other read as one, so it is written in pieces.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::stacks;
use crate::estimate::cpu::{Frame, Stack};
use crate::estimate::{Analysis, By};
use crate::profile::{self, Device, Module, Site, StackFrame};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    Time,
    Instructions,
    Samples,
    Duration,
}

/// The values that a sample can have, in order, with their names and units.
const VALUES: [((Device, Quantity), &str, &str); 7] = [
    ((Device::Gpu, Quantity::Time), "gpu_time", "nanoseconds"),
    (
        (Device::Gpu, Quantity::Instructions),
        "gpu_instructions",
        "count",
    ),
    ((Device::Gpu, Quantity::Samples), "gpu_samples", "count"),
    ((Device::Cpu, Quantity::Time), "cpu_time", "nanoseconds"),
    (
        (Device::Cpu, Quantity::Instructions),
        "cpu_instructions",
        "count",
    ),
    ((Device::Cpu, Quantity::Samples), "cpu_samples", "count"),
    (
        (Device::Gpu, Quantity::Duration),
        "gpu_duration",
        "nanoseconds",
    ),
];

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let functions = analysis.rows(By::Function);
    let sampled = [Device::Gpu, Device::Cpu].map(|device| (device, stacks::of(analysis, device)));
    let durations = stacks::by_duration(analysis, Device::Gpu);
    // A value that nothing has is left out, so that it cannot read as zero.
    let mut values = VALUES.to_vec();
    values.retain(|&((device, quantity), ..)| {
        let own = sampled.iter().filter(|it| it.0 == device);
        let mut stacks = own.flat_map(|it| &it.1);
        let mut rows = functions.iter().filter(|it| it.function.device == device);
        match quantity {
            Quantity::Time => stacks.any(|it| it.time_ns.is_some()),
            Quantity::Instructions => rows.any(|it| it.costs.instructions > Some(0)),
            Quantity::Samples => stacks.next().is_some(),
            Quantity::Duration => !durations.is_empty(),
        }
    });
    if values.is_empty() {
        return Err(io::Error::other(
            "the profile has no samples and no counts; try --to perfetto",
        ));
    }

    let mut builder = Builder::new(analysis.profile);
    for &((_, quantity), name, unit) in &values {
        let (kind, unit) = (builder.string(name), builder.string(unit));
        builder.message.sample_type.push(ValueType { kind, unit });
        if builder.message.default_sample_type == 0 || quantity == Quantity::Duration {
            builder.message.default_sample_type = kind;
        }
    }
    for warning in analysis.warnings() {
        let comment = builder.string(&warning.message);
        builder.message.comment.push(comment);
    }
    if let Some(hottest) = functions.first() {
        // pprof names a profile after its first mapping.
        builder.mapping(&hottest.function.module);
    }
    let sample = |location_id, device, own: &[(Quantity, u64)]| {
        let value = |&(key, ..): &(_, _, _)| own.iter().find(|it| (device, it.0) == key);
        let value = values.iter().map(value);
        let value = value.map(|it| it.map_or(0, |it| it.1.min(i64::MAX as u64) as i64));
        let value = value.collect();
        Sample { location_id, value }
    };
    let time = |stack: &Stack| stack.time_ns.unwrap_or(0.0).round() as u64;
    for (device, stacks) in sampled {
        for stack in stacks {
            let own = [
                (Quantity::Time, time(&stack)),
                (Quantity::Samples, stack.samples),
            ];
            let locations = builder.stack(&stack);
            builder.message.sample.push(sample(locations, device, &own));
        }
    }
    for stack in durations {
        let (own, locations) = ([(Quantity::Duration, time(&stack))], builder.stack(&stack));
        builder
            .message
            .sample
            .push(sample(locations, Device::Gpu, &own));
    }
    let mut gzip = GzEncoder::new(out, Compression::fast());
    for (_, rows) in analysis.rows_in_batches(&functions, By::Instruction) {
        for row in &rows {
            if let (Some(count @ 1..), &[address]) = (row.costs.instructions, &row.addresses[..]) {
                let function = row.id;
                let location = Vec::from_iter(
                    builder.location(&StackFrame::Native(Site { function, address })),
                );
                let own = [(Quantity::Instructions, count)];
                builder
                    .message
                    .sample
                    .push(sample(location, row.function.device, &own));
            }
        }
        gzip.write_all(&std::mem::take(&mut builder.message).encode_to_vec())?;
    }
    gzip.write_all(&builder.message.encode_to_vec())?;
    gzip.try_finish()
}

/// Gives each string, module, function and instruction one id.
struct Builder<'p> {
    profile: &'p profile::Profile,
    /// What has not been written yet.
    message: Profile,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<&'p str, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    /// Those on stacks. Each of the others is asked for once.
    locations: FxHashMap<StackFrame, u64>,
    last_location: u64,
}

impl<'p> Builder<'p> {
    fn new(profile: &'p profile::Profile) -> Self {
        let mut builder = Builder {
            profile,
            message: Profile::default(),
            strings: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            last_location: 0,
        };
        // The format requires the empty string first.
        builder.string("");
        builder
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.strings.len() as u64;
            self.strings.insert(text.to_owned(), index);
            self.message.string_table.push(text.to_owned());
            index
        })
    }

    fn mapping(&mut self, module: &'p Module) -> u64 {
        let (filename, build_id) = (self.string(&module.name), self.string(&module.key));
        let id = self.mappings.len() as u64 + 1;
        *self.mappings.entry(&module.key).or_insert_with(|| {
            self.message.mapping.push(Mapping {
                id,
                memory_limit: i64::MAX as u64,
                filename,
                build_id,
                has_functions: true,
            });
            id
        })
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        let id = self.functions.len() as u64 + 1;
        *self.functions.entry((name, filename)).or_insert_with(|| {
            self.message.function.push(Function { id, name, filename });
            id
        })
    }

    fn stack(&mut self, stack: &Stack) -> Vec<u64> {
        let remembered = |frame| {
            let id = self.location(&frame)?;
            self.locations.insert(frame, id);
            Some(id)
        };
        stack.frames().filter_map(remembered).collect()
    }

    fn location(&mut self, frame: &StackFrame) -> Option<u64> {
        if let Some(&id) = self.locations.get(frame) {
            return Some(id);
        }
        let mut location = Location::default();
        if let Some(site) = frame.site() {
            let function = self.profile.functions.get(&site.function)?;
            (location.mapping_id, location.address) =
                (self.mapping(&function.module), site.address.0);
        }
        for frame in Frame::all_at(self.profile, frame) {
            location.line.push(Line {
                function_id: self.function(&frame.name, frame.file.as_deref().unwrap_or_default()),
                line: frame.line.unwrap_or(0).into(),
            });
        }
        self.last_location += 1;
        location.id = self.last_location;
        self.message.location.push(location);
        Some(self.last_location)
    }
}
