//! `savecheck inject`: the request, and what the mount's process does with it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::ArgGroup;
use nix::errno::Errno;
use savecheck_harness::backend::fuse::Mount;
use savecheck_harness::live::manual::{Chance, Effect, Operator, Rule, Selector};
use serde::{Deserialize, Serialize};

use crate::remote;
use crate::render::{self, standing};

const LONGEST_DELAY: f64 = 86_400.0;
const HIGHEST_ERRNO: i32 = Errno::EHWPOISON as i32;

#[derive(clap::Args)]
pub struct Args {
    /// A folder on which `savecheck mount` runs
    dir: PathBuf,
    #[command(flatten)]
    request: Request,
}

/// It does one thing, or with no flag only lists the rules.
#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(
    group = ArgGroup::new("action").args(["on", "remove", "clear", "space", "sync", "power_cut"]),
    group = ArgGroup::new("effect").args(["error", "short_write", "delay"]).requires("on"),
    group = ArgGroup::new("random").args(["probability", "torn"]),
)]
pub struct Request {
    /// Add a rule for these calls on these files, as in 'write,fsync:*.pt' or '*:logs/**'
    #[arg(long, value_name = "CALLS:PATTERN", requires = "effect", value_parser = selector)]
    on: Option<String>,
    /// Fail the call with this error, such as EIO or ENOSPC
    #[arg(long, value_name = "ERRNO", value_parser = errno)]
    error: Option<i32>,
    /// Take only a part of the write
    #[arg(long)]
    short_write: bool,
    /// Hold the call for so long, up to a day, while others go on
    #[arg(long, value_name = "SECONDS", value_parser = delay)]
    delay: Option<Duration>,
    /// Let the first N matching calls pass; below 2^64
    #[arg(long, value_name = "N", requires = "effect")]
    after: Option<u64>,
    /// Fire once, and not on every matching call
    #[arg(long, requires = "effect")]
    once: bool,
    /// Fire on each matching call with this probability, above 0 and up to 1
    #[arg(long, value_name = "P", requires = "effect", value_parser = probability)]
    probability: Option<f64>,
    /// Remove the rule of this number
    #[arg(long, value_name = "NUMBER")]
    remove: Option<u64>,
    /// Remove every rule, and the limit on space
    #[arg(long)]
    clear: bool,
    /// Leave only so much space free, such as 10MiB; below 16 EiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    space: Option<u64>,
    /// Store all that is unsynced, since `sync` does not reach the mount
    #[arg(long)]
    sync: bool,
    /// Lose all that is unsynced
    #[arg(long)]
    power_cut: bool,
    /// With --power-cut: keep what is unsynced, but only a part of each file's last writes
    #[arg(long)]
    torn: bool,
    /// For --probability and --torn; below 2^64 [default: 0]
    #[arg(long, requires = "random")]
    seed: Option<u64>,
}

fn selector(text: &str) -> anyhow::Result<String> {
    Ok(text.parse::<Selector>()?.to_string())
}

fn errno(text: &str) -> anyhow::Result<i32> {
    let name = match text.to_uppercase().as_str() {
        "ENOTSUP" => "EOPNOTSUPP".into(),
        "EWOULDBLOCK" => "EAGAIN".into(),
        name => name.to_owned(),
    };
    let mut known =
        (1..=HIGHEST_ERRNO).map(Errno::from_raw).filter(|errno| *errno != Errno::UnknownErrno);
    let found =
        known.find(|errno| format!("{errno:?}") == name || name.parse() == Ok(*errno as i32));
    found
        .map(|errno| errno as i32)
        .ok_or_else(|| anyhow::anyhow!("it is no errno; try EIO, ENOSPC or EDQUOT"))
}

fn delay(text: &str) -> anyhow::Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(seconds > 0.0 && seconds <= LONGEST_DELAY, "it must be above 0, and at most a day");
    Ok(Duration::from_secs_f64(seconds))
}

fn probability(text: &str) -> anyhow::Result<f64> {
    let probability: f64 = text.parse()?;
    ensure!(probability > 0.0 && probability <= 1.0, "it must be above 0, and at most 1");
    Ok(probability)
}

fn size(text: &str) -> Result<u64, String> {
    text.parse().map(|size: ByteSize| size.as_u64())
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let request = &args.request;
    // Clap excuses a missing flag that conflicts with one that is given.
    ensure!(request.power_cut || !request.torn, "--torn needs --power-cut");
    ensure!(request.on.is_some() || request.effect().is_none(), "a rule needs --on");
    render::print(&remote::ask(&args.dir, request)?);
    Ok(ExitCode::SUCCESS)
}

impl Request {
    fn effect(&self) -> Option<Effect> {
        let error = self.error.map(|errno| Effect::Error(Errno::from_raw(errno)));
        error.or(self.delay.map(Effect::Delay)).or(self.short_write.then_some(Effect::ShortWrite))
    }

    /// Gives what to print.
    pub fn obey(self, operator: &Operator, mount: &Mount) -> anyhow::Result<String> {
        let seed = self.seed.unwrap_or_default();
        if self.power_cut {
            let aftermath = operator.cut_power(self.torn.then_some(seed));
            aftermath.abandoned.iter().for_each(|ino| mount.forget_pages(*ino));
            return Ok(standing::aftermath(&aftermath, self.torn));
        }
        if let (Some(on), Some(effect)) = (&self.on, self.effect()) {
            operator.add(Rule {
                on: on.parse()?,
                effect,
                after: self.after.unwrap_or_default(),
                times: self.once.then_some(1),
                chance: self.probability.map(|probability| Chance { probability, seed }),
            })?;
        } else if let Some(number) = self.remove {
            ensure!(operator.remove(number), "there is no rule {number}");
        } else if let Some(free) = self.space {
            operator.limit_space(free);
        } else if self.clear {
            operator.clear();
        } else if self.sync {
            operator.sync();
        }
        Ok(standing::listing(&operator.standing()))
    }
}
