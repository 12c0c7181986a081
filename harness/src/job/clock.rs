//! Names with the time in them. They are masked only if two runs differ in them.

use std::path::Path;
use std::time::Duration;

use crate::disk::{Disk, ROOT, Time, Trace};
use crate::fault::{Masking, StableWords};

const SECOND: Time = 1_000_000_000;

/// Whether a name that `words` leave unmasked may show a second in which the run took place. Every
/// time zone has the same seconds, and a wrong yes costs only one more run.
pub fn may_show_the_time(trace: &Trace, words: &StableWords, began: Time) -> bool {
    trace.changes().any(|(event, change)| {
        let seconds = began / SECOND..=trace.events[event].time / SECOND;
        change.entries().any(|entry| {
            let name = words.mask(Path::new(&*entry.name), Masking::Random);
            seconds.clone().any(|second| shows(&name, second))
        })
    })
}

fn shows(name: &str, second: Time) -> bool {
    name.contains(&second.to_string()) || name.contains(&format!("{:02}", second % 60))
}

/// Waits for the next second if a name on `disk` that differs from run to run may show this one.
pub fn outlast_names(disk: &Disk, words: &StableWords) {
    let now = disk.now();
    let shows_now = |path: &Path| {
        words.mask(path, Masking::Random).contains('*')
            && shows(&path.to_string_lossy(), now / SECOND)
    };
    if disk.walk(ROOT).iter().any(|(path, ..)| shows_now(path)) {
        outlast(now);
    }
}

/// Waits until the clock shows a later second than at `time`.
pub fn outlast(time: Time) {
    let left = (time / SECOND + 1) * SECOND - Disk::default().now();
    std::thread::sleep(Duration::from_nanos(left.clamp(0, SECOND) as u64));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    /// Two runs write these names, 27 s into a minute.
    fn needs_another_run(names: [&str; 2]) -> bool {
        let time = 1_800_000_027 * SECOND;
        let [mut first, second] =
            names.map(|name| script::run(&script::disk("write a x"), &format!("write {name} x")).0);
        first.events.iter_mut().for_each(|event| event.time = time);
        may_show_the_time(&first, &StableWords::between(&first, &second), time)
    }

    #[test]
    fn only_a_time_that_both_runs_share_needs_another_run() {
        assert!(needs_another_run(["events.1800000027.host"; 2]));
        assert!(needs_another_run(["run_08-00-27"; 2]));
        assert!(!needs_another_run(["run_08-00-27", "run_08-00-28"]));
        assert!(!needs_another_run(["checkpoint-4"; 2]));
    }
}
