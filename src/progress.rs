//! Shows how far a run has come: a bar on a terminal, and plain lines elsewhere.

use std::io::IsTerminal;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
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
    /// Where there is no bar: the way to the thread that writes the lines.
    log: Option<(Sender<String>, JoinHandle<()>)>,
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
        let log = bar.is_none().then(|| {
            let ((sender, texts), name) = (channel(), name.clone());
            let say = move |text: &str| eprint(&format!("{name}: {text}\n"));
            (sender, std::thread::spawn(move || keep_saying(&texts, LINE_INTERVAL, say)))
        });
        Self { name, bar, log, started: Instant::now(), recorded: OnceLock::new() }
    }

    pub fn show(&self, progress: Progress) {
        // Recording and confirming take about as long as the trials, so each has a part of the bar.
        let within = |part: Range<f64>, done: usize, total: usize| {
            part.start + (part.end - part.start) * done as f64 / total.max(1) as f64
        };
        let (share, text) = match progress {
            Progress::Expecting(time) => {
                let time = HumanDuration(time.max(Duration::from_secs(1)));
                return self.say(&format!("the check will take about {time}"));
            }
            Progress::UnlikeForks(difference) => {
                return self.say(&format!(
                    "the check will take longer, since the job runs otherwise in a fresh process than in a fork: {}",
                    clean(difference)
                ));
            }
            Progress::ForkFailed(said) => {
                let said = clean(said);
                return self
                    .say(&format!("trying fresh processes, which are slower. In a fork: {said}"));
            }
            Progress::RunWhole(why) => {
                return self.say(&format!("the check will take longer. {why}"));
            }
            Progress::Found(finding) => {
                return self.say(&format!(
                    "found: {}: {}",
                    finding.pair(),
                    clean(&finding.summary)
                ));
            }
            Progress::Recording => (0.0, "running without faults".into()),
            Progress::Restarting { done, total } => (
                within(0.05..RECORDED, done, total),
                format!("finding the checkpoints ({done} of {total} restarts done)"),
            ),
            Progress::Trying { done, total, .. } if done == total => {
                (TRIED, "confirming findings".into())
            }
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
        self.log.iter().for_each(|(sender, _)| _ = sender.send(text.clone()));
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
        if let Some((sender, thread)) = self.log.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}

/// Says the first text at once, and then the latest after each interval, even if none has come.
fn keep_saying(texts: &Receiver<String>, interval: Duration, mut say: impl FnMut(&str)) {
    let Ok(mut text) = texts.recv() else { return };
    loop {
        say(&text);
        let due = Instant::now() + interval;
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            match texts.recv_timeout(left) {
                Ok(newer) => text = newer,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_that_sends_nothing_is_still_shown() {
        let ((sender, texts), mut said) = (channel(), Vec::new());
        sender.send("recording".to_owned()).unwrap();
        let mut sender = Some(sender);
        keep_saying(&texts, Duration::from_millis(10), |text| {
            said.push(text.to_owned());
            sender.take_if(|_| said.len() == 3);
        });
        assert!(said.len() >= 3 && said.iter().all(|text| text == "recording"), "{said:?}");
    }
}
