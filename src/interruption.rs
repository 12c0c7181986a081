//! Ctrl-C and SIGTERM: the run stops, writes what it has found, and then ends by that signal.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::render::eprint;

/// `timeout` sends its signal twice, to the process and to its group.
const SAME_SIGNAL: Duration = Duration::from_millis(200);

pub struct Interruption(Arc<OnceLock<i32>>);

impl Interruption {
    /// A second signal ends savecheck at once.
    pub fn catch() -> anyhow::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;
        let caught = Arc::new(OnceLock::new());
        let first = caught.clone();
        std::thread::spawn(move || {
            let mut since = None;
            for signal in &mut signals {
                if first.set(signal).is_ok() {
                    eprint(
                        "\ninterrupted: confirming and writing what was found so far; Ctrl-C again skips that\n",
                    );
                    savecheck_harness::interruption::interrupt();
                    since = Some(Instant::now());
                } else if since.is_some_and(|since| since.elapsed() > SAME_SIGNAL) {
                    let _ = emulate_default_handler(signal);
                }
            }
        });
        Ok(Self(caught))
    }

    /// So that a shell or a scheduler sees why savecheck ended.
    pub fn pass_on(self) {
        if let Some(signal) = self.0.get() {
            let _ = emulate_default_handler(*signal);
        }
    }
}
