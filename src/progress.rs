//! Shows how far a run has come: a bar on a terminal, and plain lines elsewhere.

use std::io::IsTerminal;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use savecheck_harness::progress::Progress;
use savecheck_harness::text::visible;

use crate::render::{clean, eprint};

const STEPS: u64 = 1000;
/// Where on the bar the trials begin and end.
const RECORDED: f64 = 0.25;
const TRIED: f64 = 0.85;
/// A log gets a line this often, so that a quick run adds one and a long one shows life.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Meter {
    name: String,
    bar: Option<ProgressBar>,
    last_line: Mutex<Option<Instant>>,
    started: Instant,
    /// How long it took until the first trial.
    recorded: OnceLock<Duration>,
}

impl Meter {
    pub fn new(name: &str) -> Self {
        let name = visible(name.as_bytes(), false);
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template(
                "{prefix:.bold} [{bar:30}] {percent:>3}% {elapsed:>4} {wide_msg}",
            )
            .expect("the template is valid");
            let bar = ProgressBar::new(STEPS)
                .with_style(style.progress_chars("=> "))
                .with_prefix(name.clone());
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        });
        Self {
            name,
            bar,
            last_line: Mutex::new(None),
            started: Instant::now(),
            recorded: OnceLock::new(),
        }
    }

    pub fn show(&self, progress: Progress) {
        // Recording and confirming take about as long as the trials, so each has a part of the bar.
        let within = |part: Range<f64>, done: usize, total: usize| {
            part.start + (part.end - part.start) * done as f64 / total.max(1) as f64
        };
        let (share, text) = match progress {
            Progress::Expecting(time) => {
                return self.say(&format!("the check will take about {}", HumanDuration(time)));
            }
            Progress::Found(finding) => {
                return self.say(&format!(
                    "found: {}: {}",
                    finding.pair(),
                    clean(&finding.summary)
                ));
            }
            Progress::Recording => (0.0, "saving and loading without faults".into()),
            Progress::Restarting { done, total } => (
                within(0.05..RECORDED, done, total),
                format!("finding the checkpoints ({done} of {total} restarts done)"),
            ),
            Progress::Trying { family, done, total } => {
                let left = self
                    .time_left(done, total)
                    .map(|left| format!(", about {} left", HumanDuration(left)));
                let text = format!(
                    "trying {family} ({done} of {total} faults done{})",
                    left.unwrap_or_default()
                );
                (within(RECORDED..TRIED, done, total), text)
            }
            Progress::Confirming => (TRIED, "confirming findings".into()),
        };
        if let Some(bar) = &self.bar {
            bar.set_position(bar.position().max((share * STEPS as f64) as u64));
            return bar.set_message(text);
        }
        let mut last_line = self.last_line.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            *last_line = Some(Instant::now());
            self.say(&text);
        }
    }

    /// A line that stays.
    fn say(&self, text: &str) {
        let line = format!("{}: {text}\n", self.name);
        match &self.bar {
            Some(bar) => bar.suspend(|| eprint(&line)),
            None => eprint(&line),
        }
    }

    /// By the pace of the trials so far. Confirming is taken to last half as long as recording.
    fn time_left(&self, done: usize, total: usize) -> Option<Duration> {
        let recorded = *self.recorded.get_or_init(|| self.started.elapsed());
        let trying = self.started.elapsed() - recorded;
        (done > 0 && trying > Duration::from_secs(1))
            .then(|| trying.mul_f64((total - done) as f64 / done as f64) + recorded / 2)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
