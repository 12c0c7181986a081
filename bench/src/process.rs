//! Child processes that end when the benchmark does.
//!
//! They do not go through the engine's runner, which puts a simulated disk and containment between a
//! process and its files. What is timed here must reach the real storage with nothing in the way.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::scratch::stop_if_interrupted;

pub const POLL: Duration = Duration::from_millis(1);
const LOG_LINES: usize = 15;

/// A child in a process group of its own, all of which is killed when this is dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    /// The child's standard error goes to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let child = command.stderr(File::create(log)?).process_group(0).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let log = log.to_owned();
        Ok(Self { child, log })
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    pub fn wait(&mut self, deadline: &Deadline) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.status()? {
                return Ok(status);
            }
            deadline.check()?;
            thread::sleep(10 * POLL);
        }
    }

    /// The end of its standard error.
    pub fn last_words(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

/// When to stop waiting for a child.
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        let start = Instant::now();
        Self { start, timeout }
    }

    pub fn check(&self) -> Result<()> {
        stop_if_interrupted()?;
        let seconds = self.timeout.as_secs();
        ensure!(
            self.start.elapsed() < self.timeout,
            "it did not finish within {seconds} s. If it is only slow, raise --timeout"
        );
        Ok(())
    }
}
