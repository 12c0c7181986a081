//! For a job that never resumes: the flag in its `--help` that would have it do so.

use regex_lite::Regex;

use super::series::Series;
use crate::disk::Disk;
use crate::error::Result;
use crate::scenario::{JobCommand, Scenario, Workload};
use crate::workload::{Epoch, Runner, placeholders};

/// The surest first. Each finds the flag, and then the start of its value if it takes one.
const FLAGS: [&str; 3] = [
    r"(?m)(--[\w.-]*(?:resume|restore)[\w.-]*)([ =][A-Z<{\[])?",
    r"(?m)^(ckpt_path|resume\w*)(:)",
    r"(?m)(--(?:ckpt[-_]path|checkpoint[-_]path|load[-_](?:from|path|checkpoint|ckpt)))([ =][A-Z<{\[])?",
];

/// `scenario` with these words added to its restart, and its command as the user gave it.
pub fn with_resume_args(scenario: &Scenario, words: &str) -> Scenario {
    let mut scenario = scenario.as_given().clone();
    if let Workload::Job(job) = &mut scenario.workload {
        *job = JobCommand { resume: None, resume_args: Some(words.into()), ..job.clone() };
    }
    scenario
}

/// The words for `--resume-args`, for a job that saves `series`.
pub fn resume_args(runner: Runner, blank: &Disk, series: &Series) -> Result<Option<String>> {
    if runner.scenario.job().is_some_and(|job| job.resume.is_some() || job.resume_args.is_some()) {
        return Ok(None);
    }
    let scenario = &with_resume_args(runner.scenario, "--help");
    let runner = Runner { scenario, restarts: 1, ..runner };
    let ran = runner.run(blank, &runner.saves(1, 1), None, Epoch::Attempt(1))?;
    let help = [&ran.exits[0].answer.head[..], &ran.exits[0].log.head].concat();
    // A job that has trained took `--help` for something else, and its output is no help.
    let has_trained = ran.state.trace.changes().filter(|it| it.1.alters_content()).count() > 2;
    Ok(words(&String::from_utf8_lossy(&help), glob_of(&series.name())).filter(|_| !has_trained))
}

/// Files in numbered folders are resumed from by those folders.
fn glob_of(name: &str) -> &str {
    let end = name.rfind('*').and_then(|_| {
        let folder = name.rfind('/').filter(|slash| !name[*slash..].contains('*'))?;
        Some(folder)
    });
    &name[..end.unwrap_or(name.len())]
}

fn words(help: &str, glob: &str) -> Option<String> {
    let found = FLAGS.iter().find_map(|pattern| {
        let pattern = Regex::new(pattern).expect("the pattern is valid");
        let all = pattern.captures_iter(help).filter(|it| !it[1].starts_with("--no"));
        all.min_by_key(|it| it[1].len())
    })?;
    let (flag, latest) = (&found[1], placeholders::latest(glob));
    Some(match found.get(2).map(|it| it.as_str()) {
        None => flag.into(),
        Some(":") => format!("{flag}={latest}"),
        Some(_) => format!("{flag} {latest}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_gets_the_latest_checkpoint_only_if_it_takes_a_value() {
        let of = |help| words(help, glob_of("step-*/model.pt"));
        assert_eq!(of("[--no-resume-opt] [--resume PATH]").unwrap(), "--resume {latest:step-*}");
        assert_eq!(of("  --auto_resume   Go on from the last").unwrap(), "--auto_resume");
        assert_eq!(of("seed: null\nckpt_path: null").unwrap(), "ckpt_path={latest:step-*}");
        assert_eq!(of("--lr LR  it cannot resume"), None);
        assert_eq!(
            [glob_of("out/last.pt"), glob_of("a/step-*.pt")],
            ["out/last.pt", "a/step-*.pt"]
        );
    }
}
