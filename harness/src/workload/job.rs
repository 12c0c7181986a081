//! The command lines of a job, and whether a warm interpreter can stand in for them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::launch::{VERSION, variable};
use super::needs::Needs;
use super::placeholders::{self, DIR, Places, plain_words};
use super::{Role, Runner};
use crate::disk::{Disk, scratch_folder};
use crate::error::{Error, Result, refuse};
use crate::sandbox::{Listening, Starter, Worker, is_withheld};
use crate::scenario::{JobCommand, Scenario, Started};

/// The folder that a job has first in its `PYTHONPATH`.
const SITE: &str = "savecheck_site";
/// Stands for a cell's own folder, in what a launcher has started.
pub const CELL: &str = "{savecheck's cell}";
/// Python programs that only start others, by the name of their command or module.
const LAUNCHERS: [&str; 7] = [
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
    "accelerate.commands.accelerate_cli",
];
/// A wrapper that sets the seed must not seem to have left it alone.
const PROBES_HASH_SEED: u32 = 987_654_321;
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
        let is_script = Path::new(rest.first()?).extension().is_none_or(|it| it == "py");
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

impl Needs {
    pub(super) fn of(scenario: &Scenario) -> Self {
        scenario.job().map_or_else(Self::default, |job| Self {
            at: job.at.clone(),
            moves: job.moved,
            a_path: job.moved || job.chdir.as_ref().is_some_and(|it| it.contains(DIR)),
            command: job.command.iter().map(|word| word.to_string_lossy()).collect(),
            python_site: true,
            other_seeds: true,
            slurm: job.slurm,
        })
    }
}

/// Where `--at` puts the folder.
pub fn second_place(at: &str, folder: &Path) -> Result<PathBuf> {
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

/// Whether it runs a Python program that is no launcher.
pub fn is_a_plain_script(argv: &[OsString]) -> bool {
    let name = |script: Script| Path::new(script.target.last()?).file_name().map(OsString::from);
    Script::of(argv).and_then(name).is_some_and(|name| !LAUNCHERS.iter().any(|it| name == *it))
}

impl JobCommand {
    pub fn latest_globs(&self) -> impl Iterator<Item = &str> {
        [&self.resume, &self.resume_args]
            .into_iter()
            .flatten()
            .flat_map(|it| placeholders::globs(it))
    }
}

impl Runner<'_> {
    /// Whether a lone process of the job gets the variables of a rank too.
    pub(super) fn is_always_a_rank(&self) -> bool {
        self.scenario.job().is_some_and(|job| match &job.launched {
            Some(launched) => launched.start[0].meets_others,
            None => {
                job.resume_ranks.is_some() && job.resume_ranks == Some(self.scenario.options.ranks)
            }
        })
    }

    /// A text of what a launcher has started, for this run. `None` if it lacks a latest checkpoint.
    fn fill(&self, text: &str, disk: &Disk) -> Option<OsString> {
        let text = text.replace(CELL, &self.layout().0.to_string_lossy());
        self.places(&self.folder(), disk).fill(text.as_ref(), |path| path.into())
    }

    fn places<'p>(&self, folder: &'p Path, disk: &'p Disk) -> Places<'p> {
        Places { folder, disk: self.probe.is_none().then_some(disk) }
    }

    /// The process that a launcher would start as `role`.
    fn started(&self, role: Role, disk: &Disk) -> Option<&Started> {
        let (job, rank) = match role {
            Role::Save { rank, .. } => (self.scenario.job()?, rank),
            Role::Load => (self.scenario.job()?, 0),
            _ => return None,
        };
        let launched = job.launched.as_ref()?;
        let can_resume =
            job.latest_globs().all(|glob| self.fill(&placeholders::latest(glob), disk).is_some());
        let all = if self.restarts > 0 && can_resume { &launched.restart } else { &launched.start };
        all.get(rank).or(all.first())
    }

    pub(super) fn launched_variables(&self, role: Role, disk: &Disk) -> Vec<(String, String)> {
        let env = self.started(role, disk).into_iter().flat_map(|it| &it.env);
        env.filter_map(|(name, value)| Some(variable(name, self.fill(value, disk)?.display())))
            .collect()
    }

    /// Those of them that a worker may do its imports with.
    pub(super) fn variables_of_all_ranks(&self) -> Vec<(String, String)> {
        let launched = self.scenario.job().and_then(|job| job.launched.as_ref());
        let all = || launched.iter().flat_map(|it| it.start.iter().chain(&it.restart));
        let first = all().take(1).flat_map(|it| &it.env).filter(|it| !is_withheld(it.0.as_ref()));
        let common = first.filter(|own| all().all(|it| it.env.contains(own)));
        common
            .filter_map(|(name, value)| {
                Some(variable(name, self.fill(value, &Disk::default())?.display()))
            })
            .collect()
    }

    /// All that a wrapper gets from savecheck.
    pub fn variables_of_a_wrapper(&self) -> Vec<(String, String)> {
        self.common_variables(false)
    }

    /// Where the job's processes run, whether or not that is there.
    fn own_folder(&self, role: Role, disk: &Disk) -> PathBuf {
        let chdir = self.scenario.job().and_then(|job| job.chdir.as_ref());
        let own = self.started(role, disk).map(|it| &it.folder).or(chdir);
        let own = own
            .filter(|_| !matches!(role, Role::Setup | Role::Inspect))
            .and_then(|it| self.fill(it, disk));
        own.map_or_else(|| self.scenario.folder.clone(), |own| self.scenario.folder.join(own))
    }

    pub(super) fn working_folder(&self, role: Role, disk: &Disk) -> Result<PathBuf> {
        let folder = self.own_folder(role, disk);
        let is_there = match self.on_disk(&folder) {
            Some(inside) => disk.find(inside).is_some(),
            None => folder == self.scenario.folder || folder.is_dir(),
        };
        match self.scenario.job().and_then(|job| job.chdir.as_ref()) {
            Some(chdir) if !is_there => refuse(format!(
                "--chdir {chdir} is not a folder. --setup can make one inside {DIR}"
            )),
            _ => Ok(folder),
        }
    }

    /// A worker has no disk.
    pub(super) fn folder_of_imports(&self) -> PathBuf {
        let own = self.own_folder(Role::Load, &Disk::default());
        if self.on_disk(&own).is_some() { self.scenario.folder.clone() } else { own }
    }

    /// Has the program and its script found where the user named them, if the job runs elsewhere.
    fn anchored(&self, job: &JobCommand, mut words: Vec<OsString>) -> Vec<OsString> {
        let (here, there) = (&self.scenario.folder, self.own_folder(Role::Load, &Disk::default()));
        for (index, word) in words.iter_mut().enumerate().filter(|_| job.chdir.is_some()) {
            let path = Path::new(word);
            let is_code = index == 0 && word.as_bytes().contains(&b'/')
                || path.extension().is_some_and(|it| it == "py" || it == "sh");
            if is_code
                && here.join(path).is_file()
                && (self.on_disk(&there).is_some() || !there.join(path).is_file())
            {
                *word = here.join(path).into();
            }
        }
        words
    }

    /// `None` if no fork can stand in for the job.
    pub(super) fn job_worker(&self, job: &JobCommand, worker: OsString) -> Option<Vec<OsString>> {
        let command = self.job_command(job);
        let script = Script::of(&command)?;
        Some([script.python, &[worker, "--job".into()], script.target].concat())
    }

    /// The first process of the job, with its placeholders.
    fn job_command(&self, job: &JobCommand) -> Vec<OsString> {
        match &job.launched {
            Some(launched) => launched.start[0].argv.iter().map(Into::into).collect(),
            None => self.anchored(job, job.command.clone()),
        }
    }

    /// The command of `role` on `disk`. A restart without a checkpoint to name is the job's own.
    pub fn job_argv(&self, job: &JobCommand, role: Role, disk: &Disk) -> Vec<OsString> {
        let folder = self.folder();
        let places = self.places(&folder, disk);
        let line = |command: &str| match plain_words(command).filter(|it| Script::of(it).is_some())
        {
            Some(words) if role == Role::Inspect => places.words(&words),
            Some(words) => places.words(&self.anchored(job, words)),
            None => places.in_a_shell(command),
        };
        if role == Role::Inspect {
            return job
                .result_cmd
                .as_deref()
                .and_then(line)
                .unwrap_or_else(|| vec!["false".into()]);
        }
        // A load that races with the job is a restart too.
        let runner =
            Runner { restarts: self.restarts.max(usize::from(role == Role::Load)), ..*self };
        if let Some(started) = runner.started(role, disk) {
            return started.argv.iter().filter_map(|word| self.fill(word, disk)).collect();
        }
        let command = self.job_command(job);
        let more = job.resume_args.as_deref().and_then(shlex::split).unwrap_or_default();
        let restart = || match &job.resume {
            Some(resume) => line(resume),
            None => {
                places.words(&[command.clone(), more.iter().map(Into::into).collect()].concat())
            }
        };
        (runner.restarts > 0)
            .then(restart)
            .flatten()
            .or_else(|| places.words(&command))
            .unwrap_or(command)
    }

    /// What the processes of a job get as they start, and so what its workers do.
    pub(super) fn job_variables(&self, has_other_seed: bool) -> Vec<(String, String)> {
        let Some(job) = self.scenario.job() else { return Vec::new() };
        let own = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let site = self.layout().lasting().join(SITE).display().to_string();
        // `python -m` looks in the working folder.
        let is_a_module = job.chdir.as_ref().is_some_and(|it| it.starts_with(DIR))
            && job.command.iter().any(|it| it == "-m");
        let left = is_a_module.then(|| self.scenario.folder.display().to_string());
        let path =
            Vec::from_iter([site].into_iter().chain(left).chain(own("PYTHONPATH"))).join(":");
        // A line that is printed late would be taken for a step that was taken late.
        let mut env = vec![variable("PYTHONUNBUFFERED", 1), variable("PYTHONPATH", path)];
        env.push(variable("SAVECHECK_STATES", self.layout().states().display()));
        env.extend(
            job.progress
                .is_none()
                .then(|| variable("SAVECHECK_STEPS", self.layout().steps().display())),
        );
        env.extend(job.resume_ranks.map(|_| variable("SAVECHECK_WHOLE_TENSORS", 1)));
        let order = |it: super::StartProbe| serde_json::json!([it.folder, it.status, LAUNCHERS]);
        env.extend(self.probe.map(|it| variable("SAVECHECK_PROBE", order(it))));
        let seed =
            if self.probe.is_some() { PROBES_HASH_SEED } else { 1 + u32::from(has_other_seed) };
        let is_fixed = own("PYTHONHASHSEED").is_some_and(|seed| seed != "random");
        env.extend((!is_fixed).then(|| variable("PYTHONHASHSEED", seed)));
        env.extend(job.slurm.then(|| self.slurm_variables()).into_iter().flatten());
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
        disk: &Disk,
        env: &mut Vec<(String, String)>,
    ) -> Starter {
        // A job numbers its own checkpoints.
        env.retain(|(name, _)| name != VERSION);
        let (start, argv) = (self.job_command(job), self.job_argv(job, role, disk));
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
    fn a_launcher_is_no_plain_script() {
        assert!(is_a_plain_script(&words("python /v/bin/litgpt pretrain")));
        assert!(!is_a_plain_script(&words("python -m torch.distributed.run train.py")));
        assert!(!is_a_plain_script(&words("python /v/bin/accelerate launch train.py")));
    }
}
