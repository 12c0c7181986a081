//! Times one save and one cold load by a contender.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::process;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::disk;
use super::memory::Rise;
use super::shell::{Commands, Saved, Shell};
use super::workers::{Action, Workers};
use crate::strategies::Strategy;

pub enum Runner {
    /// Runs in this process.
    Rust {
        strategy: &'static Strategy,
        payload: Rc<Vec<u8>>,
    },
    /// One of the files that the workers were started with.
    Python {
        workers: Rc<RefCell<Workers>>,
        file: usize,
    },
    Commands(Box<Commands>),
}

/// A contender that is ready to run.
pub struct Entrant<'a> {
    pub name: &'a str,
    pub runner: Runner,
    /// A scenario's command that prepares the empty folder.
    pub setup: Option<(Shell, &'a str)>,
}

/// Times are in seconds.
pub struct Sample {
    /// `None` if only the files tell.
    pub payload_bytes: Option<u64>,
    pub stall: f64,
    pub durable: f64,
    pub cold_load: f64,
    pub copy_to_host: Option<f64>,
    pub peak_memory: Option<u64>,
    pub bytes_on_disk: u64,
}

/// A load gave something else than was saved.
#[derive(Debug)]
pub struct Mismatch(pub String);

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the load differs from what was saved, in {}", self.0)
    }
}

impl Runner {
    /// Does what must not be timed, and returns the size of the payload if that is known.
    fn prepare(&self, folder: &Path) -> Result<Option<u64>> {
        Ok(match self {
            Self::Commands(_) => None,
            Self::Rust { payload, .. } => Some(payload.len() as u64),
            Self::Python { workers, file } => {
                let reply = workers.borrow_mut().ask(Action::Prepare, *file, folder)?;
                Some(reply.bytes).filter(|&bytes| bytes > 0)
            }
        })
    }

    /// `warm_up` is called just before each timed part.
    pub fn sample(&self, folder: &Path, warm_up: impl Fn()) -> Result<Sample> {
        let payload_bytes = self.prepare(folder)?;
        warm_up();
        let saved = self.save(folder).context("the save failed")?;
        let start = Instant::now();
        disk::sync_tree(folder).context("cannot sync what it saved")?;
        let durable = saved.seconds + start.elapsed().as_secs_f64();
        let bytes_on_disk = disk::bytes_on_disk(folder)?;
        disk::evict_tree(folder)?;
        warm_up();
        Ok(Sample {
            payload_bytes,
            stall: saved.stall,
            durable,
            cold_load: self.load_and_compare(folder)?,
            copy_to_host: self.copy_to_host(folder)?,
            peak_memory: saved.peak_memory,
            bytes_on_disk,
        })
    }

    fn save(&self, folder: &Path) -> Result<Saved> {
        match self {
            Self::Commands(commands) => commands.save(folder),
            Self::Rust { strategy, payload } => {
                let memory = Rise::watch(process::id());
                let start = Instant::now();
                (strategy.save)(folder, 1, payload)?;
                let seconds = start.elapsed().as_secs_f64();
                Ok(Saved { stall: seconds, seconds, peak_memory: memory.peak() })
            }
            Self::Python { workers, file } => {
                let mut workers = workers.borrow_mut();
                let memory = workers.watch_memory();
                let reply = workers.ask(Action::Save, *file, folder)?;
                Ok(Saved {
                    stall: reply.stall,
                    seconds: reply.seconds,
                    peak_memory: memory.iter().map(Rise::peak).sum(),
                })
            }
        }
    }

    fn load_and_compare(&self, folder: &Path) -> Result<f64> {
        let (seconds, difference) = match self {
            Self::Commands(commands) => {
                let (seconds, is_same) = commands.load(folder).context("the load failed")?;
                (seconds, (!is_same).then(|| "what it prints".into()))
            }
            Self::Rust { strategy, payload } => {
                let start = Instant::now();
                let loaded = strategy.load_in_place(folder).context("the load failed")?;
                let seconds = start.elapsed().as_secs_f64();
                (seconds, (**loaded != ***payload).then(|| "its bytes".into()))
            }
            Self::Python { workers, file } => {
                let reply = workers.borrow_mut().ask(Action::Load, *file, folder);
                let reply = reply.context("the load failed")?;
                (reply.seconds, reply.difference)
            }
        };
        match difference {
            Some(part) => bail!(Mismatch(part)),
            None => Ok(seconds),
        }
    }

    fn copy_to_host(&self, folder: &Path) -> Result<Option<f64>> {
        let Self::Python { workers, file } = self else {
            return Ok(None);
        };
        let reply = workers.borrow_mut().ask(Action::CopyToHost, *file, folder)?;
        Ok((reply.bytes > 0).then_some(reply.seconds))
    }
}
