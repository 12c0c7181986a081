//! `savecheck mount`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use nix::sys::signal::{SigSet, Signal};
use savecheck_harness::backend::fuse::Mount;
use savecheck_harness::crash::Model;
use savecheck_harness::disk::Disk;
use savecheck_harness::error::OnHost;
use savecheck_harness::live::{Live, Locking, Storage, Times};
use savecheck_harness::sandbox::Janitor;
use strum::VariantArray;

use super::inject::Request;
use crate::remote;
use crate::settings::one_of;

/// A delayed call holds one of them.
const THREADS: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// An empty folder
    dir: PathBuf,
    /// What the filesystem refuses, and promises about a power cut
    #[arg(long, default_value = "posix", value_parser = one_of(Model::VARIANTS))]
    model: Model,
    /// Whether file locks work
    #[arg(long, default_value = "effective", value_parser = one_of(&[Locking::Effective, Locking::Unsupported]))]
    locks: Locking,
    /// What modification times are worth
    #[arg(long, default_value = "exact", value_parser = one_of(Times::VARIANTS))]
    times: Times,
    /// Start with a copy of this folder, which is left as it is
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        !args.model.capabilities().has_node_disks,
        "a mount is one node, so it cannot have the model {}",
        args.model
    );
    anyhow::ensure!(
        !args.model.capabilities().has_url,
        "the model {} has no mount: choose mountpoint-s3 or gcsfuse",
        args.model
    );
    let unusable = || format!("cannot mount at {}", args.dir.display());
    if std::fs::read_dir(&args.dir).with_context(unusable)?.next().is_some() {
        bail!("{} is not empty, and a mount would hide what it holds", args.dir.display());
    }
    let dir = args.dir.canonicalize().with_context(unusable)?;
    let disk = match &args.from {
        Some(source) => {
            Disk::import(source).with_context(|| format!("cannot copy {}", source.display()))?
        }
        None => Disk::default(),
    };
    // Before any thread is started, so that each inherits the mask.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    endings.thread_block()?;
    let live = Live::new()?;
    let operator = live.begin_manual(
        disk,
        Storage { model: args.model, nodes: 1, locks: args.locks, times: args.times },
    );
    let _janitor = Janitor::unmounting(&dir).on_host("start a helper process")?;
    let ended = || _ = nix::sys::signal::kill(nix::unistd::Pid::this(), Signal::SIGTERM);
    let mount = Mount::at(&dir, Arc::clone(&live), THREADS, ended)
        .on_host("mount FUSE (`savecheck doctor` says what this host lacks)")?;
    let listener = remote::listen(&dir).on_host("listen for `savecheck inject`")?;
    std::thread::spawn(move || {
        remote::serve(&listener, |request: Request| request.obey(&operator, &mount))
    });
    crate::render::eprint(&format!(
        "Mounted at {dir:?} until SIGTERM or Ctrl-C. What is written there is not kept.\n"
    ));
    endings.wait()?;
    Ok(ExitCode::SUCCESS)
}
