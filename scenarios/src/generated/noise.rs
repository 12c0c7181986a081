//! What a generated saver does besides saving. None of it may change a verdict.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use savecheck_harness::sample::Rng;

#[derive(Clone, Debug)]
pub struct Noise {
    /// Written beside the checkpoint, in place and unsynced. No load opens them.
    pub unread_files: usize,
    pub shuffles: bool,
    pub probes: bool,
    pub logs: bool,
    pub looks_around: bool,
}

impl Noise {
    pub fn drawn(rng: &mut Rng, unread_files: usize) -> Self {
        let [shuffles, probes, logs, looks_around] = [(); 4].map(|()| rng.u8(..5) < 2);
        Self { unread_files, shuffles, probes, logs, looks_around }
    }

    /// The numbers below `count`, in an order that may differ from run to run.
    pub fn order(&self, count: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..count);
        if self.shuffles {
            unseeded().shuffle(&mut order);
        }
        order
    }

    pub fn before_save(&self, dir: &Path, version: u64) -> io::Result<()> {
        self.log(dir, "saving");
        for _ in 0..if self.probes { unseeded().usize(..12) } else { 0 } {
            let probe = dir.join(format!("probe-{}", std::process::id()));
            File::create(&probe)?;
            fs::remove_file(probe)?;
        }
        for file in self.order(self.unread_files) {
            fs::create_dir_all(dir.join("plots"))?;
            fs::write(dir.join(format!("plots/{file}.svg")), version.to_string())?;
        }
        Ok(())
    }

    pub fn before_load(&self, dir: &Path) {
        self.log(dir, "loading");
        for look in 0..if self.looks_around { 60 } else { 0 } {
            let _ = dir.join(format!("absent-{}", look % 3)).exists();
            if look % 20 == 0 {
                let _ = fs::read_dir(dir).map(Iterator::count);
            }
        }
    }

    /// As loggers do, it drops a line that it cannot write.
    pub fn log(&self, dir: &Path, what: &str) {
        if self.logs {
            let log = File::options().create(true).append(true).open(dir.join("train.log"));
            let line = format!("{:?} {what}\n", SystemTime::now());
            let _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
        }
    }
}

pub fn unseeded() -> Rng {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Rng::with_seed(now.as_nanos() as u64)
}
