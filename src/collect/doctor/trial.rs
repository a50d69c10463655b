//! Runs a command that may crash or hang.

use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// What the command printed if it succeeded in time, or else a phrase that says what it did.
pub fn run(command: &mut Command, limit: Duration) -> Result<Printed, String> {
    attempt(command, limit).unwrap_or_else(|error| Err(format!("could not be run: {error}")))
}

fn attempt(command: &mut Command, limit: Duration) -> io::Result<Result<Printed, String>> {
    let mut files = [tempfile::tempfile()?, tempfile::tempfile()?];
    command
        .stdout(files[0].try_clone()?)
        .stderr(files[1].try_clone()?);
    let (mut child, start) = (command.stdin(Stdio::null()).spawn()?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if start.elapsed() > limit => {
                // It is not waited for: a process stuck in a driver may never end.
                child.kill()?;
                return Ok(Err(format!("had not finished after {} s", limit.as_secs())));
            }
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    };
    let [stdout, stderr] = files.each_mut().map(|file| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    });
    let (stdout, stderr) = (stdout?, stderr?);
    Ok(match stderr.lines().last() {
        _ if status.success() => Ok(Printed { stdout, stderr }),
        Some(line) => Err(format!(
            "ended with {status}: {}",
            line.trim_start_matches("cyclemap: ")
        )),
        None => Err(format!("ended with {status}")),
    })
}
