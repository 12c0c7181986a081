//! Long-lived Python processes, one for each rank, that save and load when asked.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Setting;
use super::memory::Rise;
use super::process::{Deadline, POLL, Process};

/// A method of `Workload` in worker.py.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Prepare,
    Save,
    Load,
    CopyToHost,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub bytes: u64,
    pub stall: f64,
    pub seconds: f64,
    /// The first part of the state that the load got wrong.
    pub difference: Option<String>,
    error: Option<String>,
}

pub struct Workers {
    ranks: Vec<Process>,
    /// A rank's next line, or `None` once it has gone.
    lines: Receiver<(usize, Option<String>)>,
    timeout: Duration,
}

impl Workers {
    /// `folder` is empty, and theirs for logs and temporary files.
    pub fn start(
        python: &Path,
        scripts: &Path,
        files: &[PathBuf],
        setting: &Setting,
        folder: &Path,
    ) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let start = |rank: usize| {
            let mut command = Command::new(python);
            command.arg("-B").arg(scripts.join("worker.py")).args(files);
            command.envs(setting.environment_of(rank)).env("TMPDIR", folder);
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut process =
                Process::spawn(&mut command, &folder.join(format!("worker-{rank}.log")))?;
            let output = process.child.stdout.take().expect("it was piped");
            let sender = sender.clone();
            thread::spawn(move || {
                let lines = BufReader::new(output).lines().map_while(Result::ok);
                let mut events = lines.map(Some).chain([None]);
                events.try_for_each(|line| sender.send((rank, line)))
            });
            Ok(process)
        };
        Ok(Self {
            ranks: (0..setting.ranks).map(start).collect::<Result<_>>()?,
            lines,
            timeout: setting.timeout,
        })
    }

    /// Every rank prepares and saves, and the slowest counts. Rank 0 does the rest alone.
    pub fn ask(&mut self, action: Action, workload: usize, folder: &Path) -> Result<Reply> {
        let asked = match action {
            Action::Prepare | Action::Save => self.ranks.len(),
            Action::Load | Action::CopyToHost => 1,
        };
        let folder = folder.as_os_str().as_bytes();
        let request = json!({ "action": action, "workload": workload, "folder": folder });
        let request = format!("{request}\n");
        for rank in &mut self.ranks[..asked] {
            let input = rank.child.stdin.as_mut().expect("it was piped");
            // A rank that has gone is reported below, with its last words.
            let _ = input.write_all(request.as_bytes());
        }
        let deadline = Deadline::after(self.timeout);
        let mut slowest = self.next_reply(&deadline)?;
        for _ in 1..asked {
            let reply = self.next_reply(&deadline)?;
            slowest.stall = slowest.stall.max(reply.stall);
            slowest.seconds = slowest.seconds.max(reply.seconds);
        }
        Ok(slowest)
    }

    pub fn watch_memory(&self) -> Vec<Rise> {
        let ranks = self.ranks.iter();
        ranks.map(|rank| Rise::watch(rank.child.id())).collect()
    }

    fn next_reply(&mut self, deadline: &Deadline) -> Result<Reply> {
        let (rank, line) = loop {
            deadline.check()?;
            if let Ok(event) = self.lines.recv_timeout(50 * POLL) {
                break event;
            }
        };
        let Some(line) = line else {
            let status = self.ranks[rank].wait(deadline)?;
            bail!("Python ended ({status})\n{}", self.ranks[rank].last_words());
        };
        let reply: Reply = serde_json::from_str(&line)
            .with_context(|| format!("Python printed {line:?} as it started"))?;
        match reply.error {
            Some(traceback) => bail!("{}", traceback.trim_end()),
            None => Ok(reply),
        }
    }
}
