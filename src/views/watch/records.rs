//! A line for each value and each kernel, for other programs.
//!
//! The columns are the same whatever is watched, since a GPU's counters appear only when the
//! program first uses it.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::{Live, device_name};
use crate::profile::Device;
use crate::resolve::watch::Event;
use crate::units::Nanos;
use crate::views::format::{printable, spreadsheet_safe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Csv,
    JsonLines,
}

pub struct Records {
    syntax: Syntax,
    /// For each series, the text before and after a record's numbers.
    series: Vec<(String, String)>,
    /// Quoted.
    kernel_names: Vec<String>,
    started: bool,
    line: String,
}

impl Records {
    pub fn new(syntax: Syntax) -> Self {
        Records {
            syntax,
            series: Vec::new(),
            kernel_names: Vec::new(),
            started: false,
            line: String::new(),
        }
    }

    fn quoted(&self, text: &str) -> String {
        match self.syntax {
            Syntax::JsonLines => serde_json::Value::from(text).to_string(),
            Syntax::Csv => match spreadsheet_safe(&printable(text)) {
                text if text.contains([',', '"']) => format!("\"{}\"", text.replace('"', "\"\"")),
                text => text.into_owned(),
            },
        }
    }

    /// `name` and `unit` are quoted already.
    fn around(&self, kind: &str, device: &str, name: &str, unit: Option<&str>) -> (String, String) {
        match self.syntax {
            Syntax::Csv => (
                format!("{kind},{device},{name}"),
                format!("{}\n", unit.unwrap_or("")),
            ),
            Syntax::JsonLines => (
                format!(r#"{{"kind":"{kind}","device":"{device}","name":{name}"#),
                format!("\"unit\":{}}}\n", unit.unwrap_or("null")),
            ),
        }
    }
}

fn record(
    line: &mut String,
    syntax: Syntax,
    (before, after): &(String, String),
    (Nanos(start), Nanos(end)): (Nanos, Nanos),
    value: Option<f64>,
) {
    let value = value.map(|value| value.to_string());
    let _ = match syntax {
        Syntax::Csv => write!(
            line,
            "{before},{start},{end},{},{after}",
            value.unwrap_or_default()
        ),
        Syntax::JsonLines => write!(
            line,
            r#"{before},"start_ns":{start},"end_ns":{end},"value":{},{after}"#,
            value.as_deref().unwrap_or("null")
        ),
    };
}

impl Live for Records {
    /// Each write is of whole lines.
    fn event(&mut self, out: &mut dyn Write, event: Event) -> io::Result<()> {
        self.line.clear();
        if !std::mem::replace(&mut self.started, true) && self.syntax == Syntax::Csv {
            self.line += "kind,device,name,start_ns,end_ns,value,unit\n";
        }
        match event {
            Event::Series(series) => {
                let (name, unit) = (self.quoted(&series.name), self.quoted(&series.unit));
                let device = device_name(series.device, series.index);
                self.series
                    .push(self.around("counter", &device, &name, Some(&unit)));
            }
            Event::Value(it) => {
                let around = &self.series[it.series];
                record(
                    &mut self.line,
                    self.syntax,
                    around,
                    (it.start, it.end),
                    Some(it.value),
                );
            }
            Event::KernelName(name) => self.kernel_names.push(self.quoted(&name)),
            Event::Launch(launch) => {
                let name = &self.kernel_names[launch.kernel as usize];
                let around = self.around(
                    "kernel",
                    &device_name(Device::Gpu, launch.queue.device),
                    name,
                    None,
                );
                let end = Nanos(launch.start.0.saturating_add(launch.duration.0));
                record(
                    &mut self.line,
                    self.syntax,
                    &around,
                    (launch.start, end),
                    None,
                );
            }
            Event::Warning(warning) => {
                self.line += &match self.syntax {
                    Syntax::Csv => format!("warning,,{},,,,\n", self.quoted(&warning.message)),
                    Syntax::JsonLines => format!(
                        "{{\"kind\":\"warning\",\"code\":{},\"message\":{}}}\n",
                        self.quoted(&warning.code),
                        self.quoted(&warning.message)
                    ),
                };
            }
        }
        out.write_all(self.line.as_bytes())
    }
}
