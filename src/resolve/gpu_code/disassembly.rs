//! SASS text, from `nvdisasm`.
//!
//! Given a cubin, `nvdisasm` reads all of it even when asked for one function, and a library's
//! can take a minute. So it gets raw code instead. Starting it costs as much as 20,000
//! instructions, so functions are laid end to end in batches, one batch at a time on each core.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::cache::Cache;
use crate::common::lock;
use crate::meter;
use crate::profile::sass::INSTRUCTION_BYTES;
use crate::warning::Warning;

/// No batch is started after this long. What is left keeps its costs and lines, and has no text.
const TIME_BUDGET: Duration = Duration::from_secs(2);
/// On the meter, a kernel's text stands for so many of the CPU's functions.
const METERED_AS: usize = 100;
/// A batch takes a second or two, so one that runs this long hangs.
const LONGEST_BATCH: Duration = Duration::from_secs(60);
const BATCH_INSTRUCTIONS: (usize, usize) = (8_000, 32_000);

/// The code of one function.
pub(crate) struct Listing<'a> {
    pub code: &'a [u8],
    pub architecture: u32,
}

impl Listing<'_> {
    pub(crate) fn instructions(&self) -> usize {
        self.code.len() / usize::from(INSTRUCTION_BYTES)
    }
}

enum Failure {
    NotFound,
    OutOfTime,
    /// No tool knows this architecture.
    Unknown(u32),
    /// The tool knows the architecture but not one of the instructions.
    Illegal(String),
    Refused(String),
}

/// The text of each instruction of each listing. The earlier listings are done first.
pub(crate) fn disassemble(
    listings: &[Listing],
    find_tools: impl FnOnce() -> Vec<PathBuf>,
    warnings: &mut Vec<Warning>,
) -> Vec<Option<Vec<String>>> {
    let cache = Cache::open();
    let cached = |listing| cache.as_ref()?.get(listing);
    let mut texts: Vec<_> = listings.iter().map(cached).collect();
    let missing: Vec<_> = (0..listings.len())
        .filter(|&index| texts[index].is_none())
        .collect();
    if missing.is_empty() {
        return texts;
    }
    meter::expect(METERED_AS * missing.len());
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get().min(missing.len()));
    let work = Work {
        listings,
        tools: find_tools(),
        deadline: Instant::now() + TIME_BUDGET,
        batches: Mutex::new(batches(listings, &missing, cores)),
    };
    // These threads only wait for the tool, so they are not the shared pool's.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build();
    let outcomes = pool.map_or_else(|_| vec![work.drain()], |it| it.broadcast(|_| work.drain()));
    let mut failure = None;
    for outcome in outcomes.into_iter().flatten() {
        match outcome {
            Ok((index, lines)) => {
                let _ = cache
                    .as_ref()
                    .map(|cache| cache.put(&listings[index], &lines));
                texts[index] = Some(lines);
            }
            Err(cause) => failure = failure.or(Some(cause)),
        }
    }
    let _ = cache.map(|cache| cache.trim());
    let without_text = texts.iter().filter(|text| text.is_none()).count();
    warnings.extend(failure.map(|failure| failure.warning(without_text)));
    texts
}

fn batches(listings: &[Listing], missing: &[usize], cores: usize) -> VecDeque<Vec<usize>> {
    let total: usize = missing
        .iter()
        .map(|&index| listings[index].instructions())
        .sum();
    let size = total
        .div_ceil(cores)
        .clamp(BATCH_INSTRUCTIONS.0, BATCH_INSTRUCTIONS.1);
    let mut batches = Vec::<(u32, usize, Vec<usize>)>::new();
    for &index in missing {
        let listing = &listings[index];
        let open = batches.iter_mut().find(|(architecture, filled, _)| {
            *architecture == listing.architecture && *filled < size
        });
        match open {
            Some((_, filled, members)) => {
                *filled += listing.instructions();
                members.push(index);
            }
            None => batches.push((listing.architecture, listing.instructions(), vec![index])),
        }
    }
    batches.into_iter().map(|(_, _, members)| members).collect()
}

struct Work<'a> {
    listings: &'a [Listing<'a>],
    tools: Vec<PathBuf>,
    deadline: Instant,
    batches: Mutex<VecDeque<Vec<usize>>>,
}

impl Work<'_> {
    fn drain(&self) -> Vec<Result<(usize, Vec<String>), Failure>> {
        let queue = || lock(&self.batches);
        let mut outcomes = Vec::new();
        loop {
            let Some(batch) = queue().pop_front() else {
                return outcomes;
            };
            // The costliest code gets its text however slow the machine is.
            if !outcomes.is_empty() && Instant::now() > self.deadline {
                outcomes.push(Err(Failure::OutOfTime));
                return outcomes;
            }
            let members: Vec<_> = batch.iter().map(|&index| &self.listings[index]).collect();
            match self.with_any_tool(&members) {
                Ok(texts) => {
                    meter::advance(METERED_AS * batch.len());
                    outcomes.extend(batch.into_iter().zip(texts).map(Ok));
                }
                Err(Failure::Illegal(_)) if batch.len() > 1 => {
                    queue().extend(batch.chunks(batch.len().div_ceil(2)).map(<[_]>::to_vec));
                }
                Err(failure) => outcomes.push(Err(failure)),
            }
        }
    }

    fn with_any_tool(&self, members: &[&Listing]) -> Result<Vec<Vec<String>>, Failure> {
        let architecture = members.first().map_or(0, |member| member.architecture);
        let targets = targets(architecture);
        let attempts = targets
            .iter()
            .flat_map(|target| self.tools.iter().map(move |it| (it, target)));
        let mut failure = Failure::NotFound;
        for (tool, target) in attempts {
            let refused = |error| Failure::Refused(format!("{}: {error}", tool.display()));
            let output = self.run(tool, target, members).map_err(refused);
            let texts = output.and_then(|it| it).and_then(|output| {
                split(&output, members).ok_or(refused(io::Error::other("unexpected output")))
            });
            match (texts, &failure) {
                (Ok(texts), _) => return Ok(texts),
                (Err(_), Failure::Illegal(_)) | (Err(Failure::Unknown(_)), Failure::Refused(_)) => {
                }
                (Err(cause), _) => failure = cause,
            }
        }
        Err(failure)
    }

    fn run(
        &self,
        tool: &Path,
        target: &str,
        members: &[&Listing],
    ) -> io::Result<Result<String, Failure>> {
        let started = Instant::now();
        let mut input = tempfile::NamedTempFile::new()?;
        for member in members {
            input.write_all(member.code)?;
        }
        let mut output = tempfile::tempfile()?;
        let mut child = Command::new(tool)
            .args(["--no-dataflow", "--binary", target])
            .arg(input.path())
            // Ctrl-C must not pass for a failure of the tool.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()?;
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if started.elapsed() < LONGEST_BATCH => {
                    thread::sleep(Duration::from_millis(5))
                }
                None => {
                    child.kill()?;
                    child.wait()?;
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        };
        let mut text = String::new();
        output.rewind()?;
        output.read_to_string(&mut text)?;
        if status.success() {
            return Ok(Ok(text));
        }
        if text.contains("is not defined for option 'binary'") {
            return Ok(Err(Failure::Unknown(members[0].architecture)));
        }
        let said = text
            .lines()
            .next()
            .map_or(status.to_string(), str::to_owned);
        let complaint = format!("{}: {said}", tool.display());
        Ok(Err(match text.contains(" at address ") {
            true => Failure::Illegal(complaint),
            false => Failure::Refused(complaint),
        }))
    }
}

/// What to tell `nvdisasm` that the code is, best first.
fn targets(architecture: u32) -> Vec<String> {
    let own = format!("SM{architecture}");
    match architecture {
        // CUDA 13 dropped Volta. Turing's encoding extends it, and gives the same text.
        ..75 => vec![own, "SM75".to_owned()],
        75..90 => vec![own],
        // The `a` variants add instructions and change none.
        90.. => vec![format!("{own}a"), own],
    }
}

/// Parts lines such as `/*01f0*/  @!P1 BRA 0x1c0 ;` between the functions of a batch.
fn split(output: &str, members: &[&Listing]) -> Option<Vec<Vec<String>>> {
    let mut lines = output.lines().filter_map(|line| {
        let (address, text) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
        let text = text.trim().trim_end_matches([';', ' ']);
        Some((u64::from_str_radix(address, 16).ok()?, text))
    });
    let mut start = 0;
    let mut texts = Vec::new();
    for member in members {
        let addresses = (start..).step_by(INSTRUCTION_BYTES.into());
        let line = |expected| {
            let (address, text) = lines.next()?;
            (address == expected).then(|| rebased(text, start).unwrap_or_else(|| text.to_owned()))
        };
        texts.push(
            addresses
                .take(member.instructions())
                .map(line)
                .collect::<Option<_>>()?,
        );
        start += member.code.len() as u64;
    }
    Some(texts)
}

/// An instruction whose last operand is an address in the batch, as if its function stood alone.
fn rebased(text: &str, start: u64) -> Option<String> {
    const RELATIVE: [&str; 7] = [
        "BRA",
        "BSSY",
        "CALL.REL",
        "RET.REL",
        "LEPC",
        "ULEPC",
        "WARPSYNC.COLLECTIVE",
    ];
    let mnemonic = text.split(' ').find(|word| !word.starts_with('@'))?;
    RELATIVE.iter().find(|&name| mnemonic.starts_with(name))?;
    let (head, target) = text.rsplit_once(" 0x")?;
    let target = u64::from_str_radix(target, 16).ok()?.checked_sub(start)?;
    Some(format!("{head} {target:#x}"))
}

impl Failure {
    fn warning(self, functions: usize) -> Warning {
        let effect = format!("{functions} GPU function(s) have costs and lines but no SASS text");
        let code = match self {
            Failure::NotFound => "no-nvdisasm",
            Failure::OutOfTime => "disassembly-incomplete",
            _ => "nvdisasm-failed",
        };
        let message = match self {
            Failure::NotFound => format!(
                "nvdisasm was not found, so {effect}. Run `pip install nvidia-cuda-nvdisasm`, or \
                 set CYCLEMAP_NVDISASM to its path."
            ),
            Failure::OutOfTime => format!(
                "Disassembly stopped after {} s, so {effect}. They are those with the fewest \
                 samples. What was finished is cached, and the next run gets further.",
                TIME_BUDGET.as_secs()
            ),
            Failure::Unknown(architecture) => format!(
                "No nvdisasm here knows sm_{architecture}, so {effect}. Run `pip install -U \
                 nvidia-cuda-nvdisasm`, or set CYCLEMAP_NVDISASM to one from the CUDA release that \
                 built them."
            ),
            Failure::Illegal(said) | Failure::Refused(said) => format!(
                "nvdisasm failed ({said}), so {effect}. Set CYCLEMAP_NVDISASM to one from the CUDA \
                 release that built them."
            ),
        };
        Warning::new(code, message)
    }
}
