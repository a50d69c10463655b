//! pprof's gzipped protocol buffer, with the field numbers of its `profile.proto`.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::stacks;
use crate::estimate::cpu::Frame;
use crate::estimate::{Analysis, By};
use crate::profile::{self, Device, Module, Site};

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

/// The values of one device: their names, and their units. They are in this order in a sample.
const VALUES: [(&str, &str); 3] = [
    ("time", "nanoseconds"),
    ("instructions", "count"),
    ("samples", "count"),
];
/// Follows the values of both devices, and is shown by default.
const DURATION: usize = 2 * VALUES.len();

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::new(analysis.profile);
    let rows = analysis.rows(By::Instruction);
    if let Some(hottest) = rows.first() {
        // pprof names a profile after its first mapping.
        builder.mapping(&hottest.function.module);
    }
    let mut samples: Vec<(Vec<u64>, [Option<u64>; DURATION + 1])> = Vec::new();
    let devices = [(Device::Gpu, "gpu"), (Device::Cpu, "cpu")];
    for (offset, (device, _)) in [0, VALUES.len()].into_iter().zip(devices) {
        let mut add = |sites: &[Site], own: [Option<u64>; 3]| {
            let mut values = [None; DURATION + 1];
            values[offset..][..own.len()].copy_from_slice(&own);
            let locations = sites.iter().filter_map(|&site| builder.location(site));
            samples.push((locations.collect(), values));
        };
        for stack in stacks::of(analysis, device) {
            let time = stack.time_ns.map(|time| time.round() as u64);
            add(&stack.sites, [time, None, Some(stack.samples)]);
        }
        for row in rows.iter().filter(|row| row.function.device == device) {
            if let (Some(count @ 1..), &[address]) = (row.costs.instructions, &row.addresses[..]) {
                let function = row.id;
                add(&[Site { function, address }], [None, Some(count), None]);
            }
        }
    }
    for stack in stacks::by_duration(analysis, Device::Gpu) {
        let mut values = [None; DURATION + 1];
        values[DURATION] = stack.time_ns.map(|time| time.round() as u64);
        let locations = stack
            .sites
            .iter()
            .filter_map(|&site| builder.location(site));
        samples.push((locations.collect(), values));
    }

    // A value that nothing has is left out, so that it cannot read as zero.
    let mut known: Vec<usize> = (0..=DURATION).collect();
    known.retain(|&index| samples.iter().any(|(_, values)| values[index].is_some()));
    if known.is_empty() {
        return Err(io::Error::other(
            "the profile has no samples and no counts; try --to perfetto",
        ));
    }
    for &index in &known {
        let (device, (name, unit)) = match index {
            DURATION => ("gpu", ("duration", "nanoseconds")),
            _ => (devices[index / 3].1, VALUES[index % 3]),
        };
        let (kind, unit) = (
            builder.string(&format!("{device}_{name}")),
            builder.string(unit),
        );
        builder.message.sample_type.push(ValueType { kind, unit });
    }
    let comments = analysis.warnings().into_iter();
    let comments = comments
        .map(|warning| builder.string(&warning.message))
        .collect();
    let mut message = builder.message;
    message.comment = comments;
    let shown = known.iter().position(|&it| it == DURATION).unwrap_or(0);
    message.default_sample_type = message.sample_type[shown].kind;
    message.sample = Vec::from_iter(samples.into_iter().map(|(location_id, values)| {
        let value = |&index: &usize| values[index].unwrap_or(0).min(i64::MAX as u64) as i64;
        Sample {
            location_id,
            value: known.iter().map(value).collect(),
        }
    }));
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.try_finish()
}

/// Gives each string, module, function and instruction one id.
struct Builder<'p> {
    profile: &'p profile::Profile,
    message: Profile,
    strings: HashMap<String, u64>,
    mappings: HashMap<&'p str, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<Site, u64>,
}

impl<'p> Builder<'p> {
    fn new(profile: &'p profile::Profile) -> Self {
        let mut builder = Builder {
            profile,
            message: Profile::default(),
            strings: HashMap::new(),
            mappings: HashMap::new(),
            functions: HashMap::new(),
            locations: HashMap::new(),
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

    fn location(&mut self, site: Site) -> Option<u64> {
        if let Some(&id) = self.locations.get(&site) {
            return Some(id);
        }
        let function = self.profile.functions.get(&site.function)?;
        let line = Vec::from_iter(Frame::all_at(self.profile, site).iter().map(|frame| {
            let file = frame.source.and_then(|source| source.file.as_deref());
            Line {
                function_id: self.function(&frame.name(), file.unwrap_or_default()),
                line: frame
                    .source
                    .and_then(|source| source.line)
                    .unwrap_or(0)
                    .into(),
            }
        }));
        let location = Location {
            id: self.locations.len() as u64 + 1,
            mapping_id: self.mapping(&function.module),
            address: site.address.0,
            line,
        };
        self.locations.insert(site, location.id);
        self.message.location.push(location);
        self.locations.get(&site).copied()
    }
}
