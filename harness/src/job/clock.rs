//! Names with the time in them. They are masked only if two runs differ in them.

use std::path::Path;
use std::time::Duration;

use crate::disk::{Disk, Time, Trace};
use crate::fault::{Masking, StableWords};

const SECOND: Time = 1_000_000_000;

/// Whether a name that `words` leave unmasked may show a second in which the run took place. Every
/// time zone has the same seconds, and a wrong yes costs only one more run.
pub fn may_show_the_time(trace: &Trace, words: &StableWords, began: Time) -> bool {
    trace.changes().any(|(event, change)| {
        let seconds = began / SECOND..=trace.events[event].time / SECOND;
        change.entries().any(|entry| {
            let name = words.mask(Path::new(&*entry.name), Masking::Random);
            let shows = |second: Time| {
                name.contains(&second.to_string()) || name.contains(&format!("{:02}", second % 60))
            };
            seconds.clone().any(shows)
        })
    })
}

pub fn wait_for_the_next_second() {
    let left = SECOND - Disk::default().now() % SECOND;
    std::thread::sleep(Duration::from_nanos(left as u64));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    /// Two runs write these names, 27 s into a minute.
    fn shows(names: [&str; 2]) -> bool {
        let time = 1_800_000_027 * SECOND;
        let [mut first, second] =
            names.map(|name| script::run(&script::disk("write a x"), &format!("write {name} x")).0);
        first.events.iter_mut().for_each(|event| event.time = time);
        may_show_the_time(&first, &StableWords::between(&first, &second), time)
    }

    #[test]
    fn only_a_time_that_both_runs_share_needs_another_run() {
        assert!(shows(["events.1800000027.host"; 2]));
        assert!(shows(["run_08-00-27"; 2]));
        assert!(!shows(["run_08-00-27", "run_08-00-28"]));
        assert!(!shows(["checkpoint-4"; 2]));
    }
}
