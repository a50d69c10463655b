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
use crate::views::report::csv::cell;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Csv,
    JsonLines,
}

#[derive(Default)]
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
            ..Records::default()
        }
    }
}

impl Syntax {
    fn quoted(self, text: &str) -> String {
        match self {
            Syntax::JsonLines => serde_json::Value::from(text).to_string(),
            Syntax::Csv => match spreadsheet_safe(&printable(text)) {
                text if text.contains([',', '"']) => format!("\"{}\"", text.replace('"', "\"\"")),
                text => text.into_owned(),
            },
        }
    }

    /// `name` and `unit` are quoted already.
    fn around(self, kind: &str, device: &str, name: &str, unit: Option<&str>) -> (String, String) {
        match self {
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

impl Live for Records {
    /// Each write is of whole lines.
    fn event(&mut self, out: &mut dyn Write, event: Event) -> io::Result<()> {
        self.line.clear();
        if !std::mem::replace(&mut self.started, true) && self.syntax == Syntax::Csv {
            self.line += "kind,device,name,start_ns,end_ns,value,unit\n";
        }
        let (line, syntax) = (&mut self.line, self.syntax);
        let mut record =
            |(before, after): &(_, _), Nanos(start), Nanos(end), value: Option<f64>| {
                let _ = match syntax {
                    Syntax::Csv => write!(line, "{before},{start},{end},{},{after}", cell(value)),
                    Syntax::JsonLines => {
                        let value = value.map_or("null".to_owned(), |value| value.to_string());
                        write!(
                            line,
                            r#"{before},"start_ns":{start},"end_ns":{end},"value":{value},{after}"#
                        )
                    }
                };
            };
        match event {
            Event::Series(series) => {
                let (name, unit) = (syntax.quoted(&series.name), syntax.quoted(&series.unit));
                let device = device_name(series.device, series.index);
                let around = syntax.around("counter", &device, &name, Some(&unit));
                self.series.push(around);
            }
            Event::Value(it) => record(&self.series[it.series], it.start, it.end, Some(it.value)),
            Event::KernelName(name) => self.kernel_names.push(syntax.quoted(&name)),
            Event::Launch(launch) => {
                let name = &self.kernel_names[launch.kernel as usize];
                let device = device_name(Device::Gpu, launch.queue.device);
                let around = syntax.around("kernel", &device, name, None);
                let end = Nanos(launch.start.0.saturating_add(launch.duration.0));
                record(&around, launch.start, end, None);
            }
            Event::Warning(warning) => {
                self.line += &match self.syntax {
                    Syntax::Csv => format!("warning,,{},,,,\n", syntax.quoted(&warning.message)),
                    Syntax::JsonLines => format!(
                        "{{\"kind\":\"warning\",\"code\":{},\"message\":{}}}\n",
                        syntax.quoted(&warning.code),
                        syntax.quoted(&warning.message)
                    ),
                };
            }
        }
        out.write_all(self.line.as_bytes())
    }
}
