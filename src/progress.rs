//! Shows how far a run has come: a bar on a terminal, and plain lines elsewhere.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use savecheck_harness::explore::Progress;
use savecheck_harness::text::visible;

/// A log gets a line this often, so that a quick run adds one and a long one shows life.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Meter {
    name: String,
    bar: Option<ProgressBar>,
    last_line: Mutex<Option<Instant>>,
}

impl Meter {
    pub fn new(name: &str) -> Self {
        let name = visible(name.as_bytes(), false);
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template(
                "{prefix:.bold} [{bar:30}] {percent:>3}% {elapsed:>4} {wide_msg}",
            )
            .expect("the template is valid");
            let bar = ProgressBar::new(1)
                .with_style(style.progress_chars("=> "))
                .with_prefix(name.clone());
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        });
        Self { name, bar, last_line: Mutex::new(None) }
    }

    pub fn show(&self, progress: Progress) {
        let text = match progress {
            Progress::Recording => "saving and loading without faults".into(),
            Progress::Trying { family, done, total } => {
                format!("trying {family} ({done} of {total} faults done)")
            }
            Progress::Confirming => "confirming findings".into(),
        };
        if let Some(bar) = &self.bar {
            if let Progress::Trying { done, total, .. } = progress {
                bar.set_length(total as u64);
                bar.set_position(done as u64);
            }
            return bar.set_message(text);
        }
        let mut last_line = self.last_line.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            *last_line = Some(Instant::now());
            crate::render::eprint(&format!("{}: {text}\n", self.name));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
