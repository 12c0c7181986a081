//! `savecheck mount`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use nix::sys::signal::{SigSet, Signal};
use savecheck_harness::backend::fuse::Mount;
use savecheck_harness::error::OnHost;
use savecheck_harness::live::{Conditions, Live};
use savecheck_harness::sandbox::Janitor;

#[derive(clap::Args)]
pub struct Args {
    /// An empty folder
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let unusable = || format!("cannot mount at {}", args.dir.display());
    if std::fs::read_dir(&args.dir).with_context(unusable)?.next().is_some() {
        bail!("{} is not empty, and a mount would hide what it holds", args.dir.display());
    }
    let dir = args.dir.canonicalize().with_context(unusable)?;
    // Before any thread is started, so that each inherits the mask.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    endings.thread_block()?;
    let live = Live::new()?;
    live.begin(Conditions::plain(1));
    let _janitor = Janitor::unmounting(&dir).on_host("start a helper process")?;
    let ended = || _ = nix::sys::signal::kill(nix::unistd::Pid::this(), Signal::SIGTERM);
    let _mount = Mount::at(&dir, live, ended)
        .on_host("mount FUSE (`savecheck doctor` says what this host lacks)")?;
    crate::render::eprint(&format!(
        "Mounted at {dir:?} until SIGTERM or Ctrl-C. What is written there is not kept.\n"
    ));
    endings.wait()?;
    Ok(ExitCode::SUCCESS)
}
