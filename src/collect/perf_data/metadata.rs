//! What a `perf.data` says of its events, its machine and its binaries. The format is described
//! in the kernel's `tools/perf/Documentation/perf.data-file-format.txt`.

use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use super::error::{ImportError, Result};
use crate::collect::cpu::records::{Fields, HEADER_BYTES, Header, Layout};
use crate::recording::cpu::{Event, Source};
use crate::text::escape_bytes;

const MAX_EVENTS: usize = 4096;
/// Of event ids, and of build ids.
const MAX_IDS: usize = 1 << 20;

const FEATURE_BUILD_ID: u64 = 2;
const FEATURE_HOSTNAME: u64 = 3;
const FEATURE_CPUDESC: u64 = 8;
const FEATURE_CMDLINE: u64 = 11;
const FEATURE_EVENT_DESC: u64 = 12;
pub(crate) const FEATURES: [u64; 5] = [
    FEATURE_BUILD_ID,
    FEATURE_HOSTNAME,
    FEATURE_CPUDESC,
    FEATURE_CMDLINE,
    FEATURE_EVENT_DESC,
];

/// Says that a build id's length follows its 20 bytes.
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

/// Bits in the flags of `perf_event_attr`.
const INHERIT: u32 = 1;
const FREQ: u32 = 10;
const PRECISE_IP: u32 = 15;
const SAMPLE_ID_ALL: u32 = 18;

#[derive(Default)]
pub(crate) struct Metadata {
    pub events: Vec<Attributes>,
    /// The index of the event that has each id.
    pub ids: FxHashMap<u64, u16>,
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    pub host: String,
    pub processor: String,
    pub command: Vec<String>,
}

pub(crate) struct Attributes {
    name: Option<String>,
    kind: u32,
    config: u64,
    precise: bool,
    pub inherited: bool,
    pub layout: Layout,
}

impl Attributes {
    /// From a `perf_event_attr` of any age. Fields beyond its end are zero.
    fn parse(bytes: &[u8]) -> Attributes {
        let word = |index: usize| Fields(bytes.get(8 * index..).unwrap_or_default()).u64();
        let words: [u64; 11] = std::array::from_fn(|index| word(index).unwrap_or(0));
        let [kind, config, period, sample_type, read_format, flags, ..] = words;
        let [.., branches, registers] = words;
        let (kind, flag) = (kind as u32, |bit: u32| flags >> bit & 1 == 1);
        let period = match flag(FREQ) {
            true if kind == abi::PERF_TYPE_SOFTWARE => 1_000_000_000 / period.max(1),
            true => 0,
            false => period,
        };
        Attributes {
            name: None,
            kind,
            config,
            precise: flags >> PRECISE_IP & 3 >= 2,
            inherited: flag(INHERIT),
            layout: Layout {
                sample_type,
                read_format,
                branch_sample_type: branches,
                user_registers: registers,
                sample_id_all: flag(SAMPLE_ID_ALL),
                period,
            },
        }
    }

    /// The PMU that counts it. The upper half of a hardware event's config names a hybrid
    /// processor's, and the first or only one has the raw type.
    fn pmu(&self) -> u32 {
        match (self.kind, (self.config >> 32) as u32) {
            (abi::PERF_TYPE_HARDWARE, 0) => abi::PERF_TYPE_RAW,
            (abi::PERF_TYPE_HARDWARE, pmu) | (pmu, _) => pmu,
        }
    }

    /// The name of the generic event that it is, if it is one that cyclemap uses.
    fn generic_name(&self) -> Option<&'static str> {
        match (self.kind, self.config as u32) {
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES) => Some("cycles"),
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS) => Some("instructions"),
            (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK) => Some("cpu-clock"),
            (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_TASK_CLOCK) => Some("task-clock"),
            (abi::PERF_TYPE_RAW.., _) => self.generic_name_of_raw(),
            _ => None,
        }
    }

    /// A PMU's own event is known by a name such as `instructions:u` or `cpu_atom/cycles/P`, or by
    /// its number if the PMU is a core's.
    fn generic_name_of_raw(&self) -> Option<&'static str> {
        const RETIRED: u64 = 0xc0;
        const INTEL_CYCLES: u64 = 0x3c;
        const AMD_CYCLES: u64 = 0x76;
        let name = self.name.as_deref().unwrap_or_default();
        let is_called = |wanted| name.split(['/', ':', ',']).take(2).any(|it| it == wanted);
        let is_core =
            self.kind == abi::PERF_TYPE_RAW || name.starts_with("cpu") || !name.contains('/');
        match self.config {
            RETIRED if is_core => Some("instructions"),
            INTEL_CYCLES | AMD_CYCLES if is_core => Some("cycles"),
            _ if is_called("instructions") => Some("instructions"),
            _ => (is_called("cycles") || is_called("cpu-cycles")).then_some("cycles"),
        }
    }

    /// Whether its samples have an address and a copy of the stack from different instants.
    pub(crate) fn has_skewed_stacks(&self) -> bool {
        self.precise && self.layout.sample_type & u64::from(abi::PERF_SAMPLE_STACK_USER) != 0
    }

    pub(crate) fn describe(&self) -> Event {
        let weighed = self.layout.period > 0
            || self.layout.sample_type & u64::from(abi::PERF_SAMPLE_PERIOD | abi::PERF_SAMPLE_READ)
                != 0;
        let source = match self.generic_name().filter(|_| weighed) {
            Some("cycles") => Source::Cycles {
                precise: self.precise,
            },
            Some("instructions") => Source::Instructions,
            Some("cpu-clock" | "task-clock") => Source::Timer,
            _ => Source::Other,
        };
        let name = self
            .name
            .as_deref()
            .or(self.generic_name())
            .map(str::to_owned);
        Event {
            name: name.unwrap_or_else(|| format!("event {}:{:#x}", self.kind, self.config)),
            source,
            period: None,
            interrupt_cost_ns: None,
        }
    }
}

impl Metadata {
    /// An event, under a name that tells it from its like on a hybrid processor's other PMUs.
    pub(crate) fn describe(&self, attributes: &Attributes) -> Event {
        let mut event = attributes.describe();
        let is_alike = |other: &Attributes| {
            other.generic_name() == attributes.generic_name() && other.pmu() != attributes.pmu()
        };
        let is_counted = matches!(event.source, Source::Cycles { .. } | Source::Instructions);
        let is_qualified = event.name.starts_with("cpu_") && event.name.contains('/');
        if is_counted && !is_qualified && self.events.iter().any(is_alike) {
            event.name = format!("cpu_{}/{}/", attributes.pmu(), event.name);
        }
        event
    }

    pub(crate) fn add_event(&mut self, attributes: &[u8], mut ids: Fields) -> Result<()> {
        if self.events.len() == MAX_EVENTS {
            return Err(ImportError::TooMany("events", MAX_EVENTS));
        }
        if self.ids.len() + ids.0.len() / 8 > MAX_IDS {
            return Err(ImportError::TooMany("event ids", MAX_IDS));
        }
        let index = self.events.len() as u16;
        self.ids
            .extend(std::iter::from_fn(|| Some((ids.u64()?, index))));
        self.events.push(Attributes::parse(attributes));
        Ok(())
    }

    pub(crate) fn name_event(&mut self, id: u64, name: &[u8]) {
        if let Some(&index) = self.ids.get(&id) {
            self.events[usize::from(index)].name = Some(escape_bytes(name));
        }
    }

    /// Takes in what is well formed of a feature. Samples can be read without any.
    pub(crate) fn add_feature(&mut self, feature: u64, mut fields: Fields) -> Option<()> {
        match feature {
            FEATURE_BUILD_ID => loop {
                let header = Header::parse(fields.0)?;
                self.add_build_id(header, &fields.bytes(header.size.into())?[HEADER_BYTES..])?;
            },
            FEATURE_HOSTNAME => self.host = string(&mut fields)?,
            FEATURE_CPUDESC => self.processor = string(&mut fields)?,
            FEATURE_CMDLINE => {
                let words = (0..fields.u32()?.min(4096)).map_while(|_| string(&mut fields));
                self.command = words.collect();
                if let Some(dashes) = self.command.iter().position(|word| word == "--") {
                    self.command.drain(..=dashes);
                }
            }
            FEATURE_EVENT_DESC => {
                let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
                for event in self.events.iter_mut().take(count as usize) {
                    fields.bytes(attribute_bytes.into())?;
                    let ids = fields.u32()?;
                    event.name = Some(string(&mut fields)?);
                    fields.words(ids.into())?;
                }
            }
            _ => {}
        }
        Some(())
    }

    pub(crate) fn add_build_id(&mut self, header: Header, body: &[u8]) -> Option<()> {
        let mut fields = Fields(body);
        let (_pid, id) = (fields.u32()?, fields.bytes(24)?);
        let length = if header.misc & MISC_BUILD_ID_SIZE != 0 {
            id[20].min(20)
        } else {
            20
        };
        (self.build_ids.len() < MAX_IDS).then_some(())?;
        self.build_ids
            .insert(fields.text().to_vec(), id[..length.into()].to_vec());
        Some(())
    }
}

fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    let text = Fields(fields.bytes(length.into())?).text();
    Some(escape_bytes(&text[..text.len().min(4096)]))
}
