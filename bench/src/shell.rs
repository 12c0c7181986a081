//! Runs the shell commands of a scenario file on a real folder.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::process::{Deadline, POLL, Process};
use super::{Setting, memory};

#[derive(Clone)]
pub struct Shell {
    pub setting: Setting,
    /// For logs and temporary files.
    pub own_folder: PathBuf,
}

pub struct Commands {
    pub shell: Shell,
    pub save: String,
    pub load: String,
    pub expect: Option<String>,
    /// What `expect` printed, or else the warm-up's load.
    pub reference: OnceCell<Vec<u8>>,
}

/// What a save took until it reported success.
pub struct Saved {
    pub stall: f64,
    pub seconds: f64,
    pub peak_memory: Option<u64>,
}

impl Shell {
    /// Runs the command as one process, and returns its time and what it printed.
    pub fn run(&self, command: &str, folder: &Path) -> Result<(f64, Vec<u8>)> {
        let seconds = self.run_ranks(command, folder, 1)?.seconds;
        Ok((seconds, fs::read(self.own_folder.join("0.out"))?))
    }

    fn run_ranks(&self, text: &str, folder: &Path, ranks: usize) -> Result<Saved> {
        let spawn = |rank| {
            let file = |suffix| self.own_folder.join(format!("{rank}.{suffix}"));
            let mut command = Command::new("sh");
            command.args(["-c", text]).env("SAVECHECK_DIR", folder);
            command.envs(self.setting.environment_of(rank)).env("TMPDIR", &self.own_folder);
            command.stdin(Stdio::null()).stdout(File::create(file("out"))?);
            Process::spawn(&mut command, &file("log"))
        };
        let (start, deadline) = (Instant::now(), Deadline::after(self.setting.timeout));
        let mut processes = (0..ranks).map(spawn).collect::<Result<Vec<_>>>()?;
        let mut peak_memory = None;
        loop {
            let mut running = Vec::new();
            for process in &mut processes {
                match process.status()? {
                    Some(status) => ensure!(status.success(), "{status}\n{}", process.last_words()),
                    None => running.push(process.child.id()),
                }
            }
            if running.is_empty() {
                let seconds = start.elapsed().as_secs_f64();
                return Ok(Saved { stall: seconds, seconds, peak_memory });
            }
            let resident = running.into_iter().map(memory::high_water_of_tree).sum();
            peak_memory = peak_memory.max(Some(resident));
            deadline.check()?;
            thread::sleep(POLL.max(start.elapsed() / 200));
        }
    }
}

impl Commands {
    pub fn save(&self, folder: &Path) -> Result<Saved> {
        self.shell.run_ranks(&self.save, folder, self.shell.setting.ranks)
    }

    /// The load's time, and whether it printed the reference.
    pub fn load(&self, folder: &Path) -> Result<(f64, bool)> {
        let (seconds, printed) = self.shell.run(&self.load, folder)?;
        if let (None, Some(expect)) = (self.reference.get(), &self.expect) {
            let (_, expected) = self.shell.run(expect, folder)?;
            self.reference.get_or_init(|| expected);
        }
        Ok((seconds, *self.reference.get_or_init(|| printed.clone()) == printed))
    }
}
