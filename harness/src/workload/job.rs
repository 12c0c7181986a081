//! The command lines of a job, and whether a warm interpreter can stand in for them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::launch::{VERSION, variable};
use super::{Role, Runner};
use crate::disk::scratch_folder;
use crate::error::{Error, Result};
use crate::sandbox::{Listening, Starter, Worker};
use crate::scenario::{JobCommand, Scenario};

/// The folder that a job has first in its `PYTHONPATH`.
const SITE: &str = "savecheck_site";
const PLACEHOLDER: &str = "{dir}";
/// The interpreter's flags that take no value, and change nothing about how a script is found.
const PLAIN_FLAGS: [&str; 5] = ["-u", "-B", "-O", "-OO", "-s"];

/// A command that is `python script.py ...` or `python -m module ...`.
#[derive(Debug, PartialEq, Eq)]
pub struct Script<'a> {
    /// The interpreter and its flags.
    pub python: &'a [OsString],
    /// The script, or `-m` and the module.
    pub target: &'a [OsString],
    pub arguments: &'a [OsString],
}

impl<'a> Script<'a> {
    pub fn of(argv: &'a [OsString]) -> Option<Self> {
        let version = Path::new(argv.first()?).file_name()?.to_str()?.strip_prefix("python")?;
        version.chars().all(|it| it.is_ascii_digit() || it == '.').then_some(())?;
        let flags = argv[1..].iter().take_while(|word| PLAIN_FLAGS.iter().any(|flag| word == flag));
        let (python, rest) = argv.split_at(1 + flags.count());
        let is_script = Path::new(rest.first()?).extension() == Some("py".as_ref());
        let words = if rest[0] == "-m" {
            2
        } else {
            usize::from(is_script && !rest[0].as_bytes().starts_with(b"-"))
        };
        let (target, arguments) = rest.split_at_checked(words).filter(|_| words > 0)?;
        // A fork gets its arguments as JSON.
        argv.iter().all(|word| word.to_str().is_some()).then_some(Self {
            python,
            target,
            arguments,
        })
    }

    pub fn runs_the_same_as(&self, other: &Self) -> bool {
        (self.python, self.target) == (other.python, other.target)
    }
}

/// Where `--at` puts the folder, if it is given.
pub fn second_place(scenario: &Scenario) -> Result<Option<PathBuf>> {
    let at = scenario.job().and_then(|job| job.at.as_ref());
    at.map(|at| place_of(at, &scenario.folder)).transpose()
}

fn place_of(at: &str, folder: &Path) -> Result<PathBuf> {
    let whole = folder.join(at);
    let above =
        whole.ancestors().skip(1).find_map(|above| Some((above.canonicalize().ok()?, above)));
    let place = above.and_then(|(real, above)| Some(real.join(whole.strip_prefix(above).ok()?)));
    let is_plain = |place: &PathBuf| place.components().all(|part| part != Component::ParentDir);
    let hides =
        |place: &Path, needed: &Path| needed.canonicalize().is_ok_and(|it| it.starts_with(place));
    match place.filter(is_plain).map(|place| PathBuf::from_iter(place.components())) {
        Some(place) if !hides(&place, folder) && !hides(&place, &scratch_folder()) => Ok(place),
        _ => Err(Error::Workload(format!(
            "--at {at} would hide the working folder or savecheck's scratch folder. It must name the job's output folder alone"
        ))),
    }
}

fn with_folder(word: &OsStr, folder: &Path) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some((first, tail)) = rest.split_first() {
        let after = rest.strip_prefix(PLACEHOLDER.as_bytes());
        filled.extend(if after.is_some() {
            folder.as_os_str().as_bytes()
        } else {
            std::slice::from_ref(first)
        });
        rest = after.unwrap_or(tail);
    }
    OsString::from_vec(filled)
}

/// A shell command with `{dir}` filled in. One that needs nothing of the shell is split into words.
fn command_line(command: &str, folder: &Path) -> Vec<OsString> {
    let needs_shell =
        command.replace(PLACEHOLDER, "").contains(|it| "|&;<>()$`\\*?[]{}#~!\n".contains(it));
    match shlex::split(command) {
        Some(words)
            if !needs_shell
                && Script::of(&Vec::from_iter(words.iter().map(OsString::from))).is_some() =>
        {
            words.iter().map(|word| with_folder(word.as_ref(), folder)).collect()
        }
        _ => {
            let folder = folder.to_string_lossy();
            let quoted = shlex::try_quote(&folder).unwrap_or_default();
            vec!["/bin/sh".into(), "-c".into(), command.replace(PLACEHOLDER, &quoted).into()]
        }
    }
}

impl JobCommand {
    fn start(&self, folder: &Path) -> Vec<OsString> {
        self.command.iter().map(|word| with_folder(word, folder)).collect()
    }

    fn restart(&self, folder: &Path) -> Vec<OsString> {
        self.resume
            .as_ref()
            .map_or_else(|| self.start(folder), |resume| command_line(resume, folder))
    }
}

impl Runner<'_> {
    /// What the processes of a job get as they start, and so what its workers do.
    pub(super) fn job_variables(&self, has_other_seed: bool) -> Vec<(String, String)> {
        let Some(job) = self.scenario.job() else { return Vec::new() };
        let own = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let site = self.layout().lasting().join(SITE).display().to_string();
        let path = Vec::from_iter([site].into_iter().chain(own("PYTHONPATH"))).join(":");
        // A line that is printed late would be taken for a step that was taken late.
        let mut env = vec![variable("PYTHONUNBUFFERED", 1), variable("PYTHONPATH", path)];
        env.push(variable("SAVECHECK_STATES", self.layout().states().display()));
        env.extend(
            job.progress
                .is_none()
                .then(|| variable("SAVECHECK_STEPS", self.layout().steps().display())),
        );
        let is_fixed = own("PYTHONHASHSEED").is_some_and(|seed| seed != "random");
        env.extend((!is_fixed).then(|| variable("PYTHONHASHSEED", 1 + u8::from(has_other_seed))));
        env
    }

    pub(super) fn listening(&self, roles: &[Role]) -> Result<Listening> {
        let Some(job) = self.scenario.job().filter(|_| matches!(roles[0], Role::Save { .. }))
        else {
            return Ok(Listening::No);
        };
        Ok(job.progress_pattern()?.map_or(Listening::ToAll, Listening::For))
    }

    pub(super) fn job_starter(
        &self,
        job: &JobCommand,
        role: Role,
        worker: Option<Worker>,
        env: &mut Vec<(String, String)>,
    ) -> Starter {
        // A job numbers its own checkpoints.
        env.retain(|(name, _)| name != VERSION);
        let (folder, start) = (self.folder(), job.start(&self.folder()));
        let argv: Vec<OsString> = match role {
            Role::Save { .. } if self.restarts == 0 => start.clone(),
            Role::Inspect => command_line(job.result_cmd.as_deref().unwrap_or_default(), &folder),
            _ => job.restart(&folder),
        };
        let own = Script::of(&argv)
            .filter(|own| Script::of(&start).is_some_and(|it| it.runs_the_same_as(own)));
        let Some((script, worker)) = own.zip(worker) else { return Starter::Exec(argv) };
        let arguments: Vec<_> =
            script.arguments.iter().map(|word| word.to_string_lossy()).collect();
        env.push(variable("SAVECHECK_ARGUMENTS", serde_json::json!(arguments)));
        Starter::Fork(worker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn only_a_plain_script_or_module_can_be_forked() {
        let target = |line| {
            Script::of(&words(line)).map(|script| (script.target.len(), script.arguments.len()))
        };
        assert_eq!(target("/v/bin/python3.12 -u train.py --out x"), Some((1, 2)));
        assert_eq!(target("python -m pkg.train"), Some((2, 0)));
        for line in [
            "python -c pass",
            "python -X dev a.py",
            "python -m",
            "python",
            "torchrun a.py",
            "pythonw a.py",
        ] {
            assert_eq!(target(line), None, "{line}");
        }
    }

    #[test]
    fn a_command_goes_through_the_shell_unless_it_is_a_plain_script() {
        let line = |command| command_line(command, Path::new("/a b"));
        assert_eq!(
            line("python t.py --from '{dir}/last'"),
            ["python", "t.py", "--from", "/a b/last"]
        );
        assert_eq!(line("python t.py {dir} > log"), ["/bin/sh", "-c", "python t.py '/a b' > log"]);
    }
}
