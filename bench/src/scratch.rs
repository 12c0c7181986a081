//! The benchmark's own subfolder, which goes when the benchmark ends, however it ends.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;
use savecheck_harness::sandbox::Janitor;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Room for scripts, logs and the filesystem's own needs.
const HEADROOM: u64 = 8 << 20;

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub struct Scratch {
    folder: PathBuf,
    _janitor: Janitor,
}

impl Scratch {
    /// Makes the subfolder if `dir` has room for one save of `size` bytes.
    pub fn create(dir: &Path, size: u64) -> Result<Self> {
        let shown = dir.display();
        ensure!(dir.is_dir(), "--dir {shown} is not a folder");
        let space = statvfs(dir).with_context(|| format!("cannot see the space in {shown}"))?;
        let free = (space.blocks_available()).saturating_mul(space.fragment_size());
        let needed = size.saturating_add(size / 10).saturating_add(HEADROOM);
        ensure!(
            free >= needed,
            "not enough free space in {shown}: the benchmark needs {}, and {} is free. \
             Lower --size",
            ByteSize(needed),
            ByteSize(free),
        );
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
        }
        let (folder, janitor) = Janitor::with_folder(dir, "savecheck-bench-")
            .with_context(|| format!("cannot make a folder in {shown}"))?;
        Ok(Self { folder, _janitor: janitor })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The subfolder of this name, with nothing in it.
    pub fn empty_folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.path().join(name);
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => fs::create_dir(&folder)?,
        }
        Ok(folder)
    }
}

/// The signal that has asked the benchmark to stop.
pub fn interruption() -> Option<u8> {
    let signal = SIGNAL.load(Ordering::Relaxed);
    u8::try_from(signal).ok().filter(|&signal| signal != 0)
}

pub fn stop_if_interrupted() -> Result<()> {
    ensure!(interruption().is_none(), "interrupted");
    Ok(())
}
