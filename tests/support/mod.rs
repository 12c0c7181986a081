//! Runs the command in a folder of the test's own, and reads what it reports.
// Each test target uses a part of this.
#![allow(dead_code)]

pub mod backends;
pub mod bench;
pub mod bounds;
pub mod causes;
pub mod containment;
pub mod differential;
pub mod durability;
pub mod fidelity;
pub mod gating;
pub mod hosts;
pub mod jobs;
pub mod long_runs;
pub mod mount;
pub mod python_files;
pub mod races;
pub mod random_changes;
pub mod storage;
pub mod stored;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

pub const SAVECHECK: &str = env!("CARGO_BIN_EXE_savecheck");

/// Defines `data`, which prints about 9 KB that depend on the version, and enters the folder.
pub const PRELUDE: &str =
    r#"data() { seq -f "$SAVECHECK_VERSION-%05g" 1100; }; cd "$SAVECHECK_DIR" || exit; "#;
pub const IN_PLACE: &str = "data > model";
pub const RENAME: &str = "data > tmp.$$ && mv tmp.$$ model";
pub const FSYNC_RENAME: &str = "data > tmp.$$ && sync tmp.$$ && mv tmp.$$ model";
pub const FSYNC_RENAME_FSYNC: &str = "data > tmp.$$ && sync tmp.$$ && mv tmp.$$ model && sync .";
/// Shortens `log` to its last whole line.
pub const DROP_CUT_LINE: &str =
    r#"test -z "$(tail -c 1 log)" || truncate -s -$(tail -n 1 log | wc -c) log"#;
pub const CAT: &str = "cat model";

pub struct Lab(TempDir);

/// A command that has ended.
pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// `savecheck-out/report.json`, or null.
    pub report: Value,
}

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Under `timeout`, so that a stuck mount fails one test and not the suite.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=5", "300"])
            .arg(program)
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        // Trials start thousands of small programs, each of which would search these first.
        command.env("SAVECHECK", SAVECHECK).env("LC_ALL", "C").env_remove("LD_LIBRARY_PATH");
        command
    }

    pub fn finish(&self, command: &mut Command) -> Done {
        let output = command.output().unwrap();
        let report = std::fs::read(self.path("savecheck-out/report.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Done {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            report: report.unwrap_or_default(),
        }
    }

    pub fn savecheck(&self, args: &[&str]) -> Done {
        self.finish(self.command(SAVECHECK).args(args))
    }

    /// A script in which `$SAVECHECK` is the command.
    pub fn shell(&self, script: &str) -> Done {
        self.finish(self.command("sh").args(["-c", script]))
    }

    /// `savecheck run` on a Python file with this source. A later flag overrides an earlier one.
    pub fn python(&self, source: &str, env: &[(&str, &str)], flags: &str) -> Done {
        self.write("workload.py", source);
        self.finish(
            self.command(SAVECHECK)
                .args(["run", "workload.py", "--python", INTERPRETER.as_ref().unwrap()])
                .args(flags.split_whitespace())
                .envs(env.iter().copied()),
        )
    }

    /// `savecheck run` on two shell commands that start with `PRELUDE`. `flags` are split at spaces.
    pub fn run(&self, save: &str, load: &str, flags: &str) -> Done {
        let [save, load] = [save, load].map(|command| format!("{PRELUDE}{command}"));
        self.finish(
            self.command(SAVECHECK)
                .args(["run", "--save", &save, "--load", &load])
                .args(flags.split_whitespace()),
        )
    }
}

/// As `Lab::run`, where the folder is not needed afterwards.
pub fn run(save: &str, load: &str, flags: &str) -> Done {
    Lab::new().run(save, load, flags)
}

impl Done {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn scenario(&self) -> &Value {
        self.report["scenarios"]
            .get(0)
            .unwrap_or_else(|| panic!("no report:\n{}{}", self.stdout, self.stderr))
    }

    /// Each `guarantee/family` that has `status`, sorted.
    #[track_caller]
    pub fn pairs(&self, status: &str) -> Vec<String> {
        let mut pairs = Vec::new();
        for family in self.scenario()["families"].as_array().unwrap() {
            let matching = family["guarantees"]
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, found)| *found == status);
            pairs.extend(matching.map(|(guarantee, _)| {
                format!("{guarantee}/{}", family["fault"].as_str().unwrap())
            }));
        }
        pairs.sort();
        pairs
    }

    /// Asserts that exactly these pairs, separated by spaces, are broken.
    #[track_caller]
    pub fn breaks(self, pairs: &str) -> Self {
        let mut expected: Vec<_> = pairs.split_whitespace().collect();
        expected.sort_unstable();
        assert_eq!(self.pairs("broken"), expected, "\n{}", self.stdout);
        self
    }

    /// Asserts that these pairs were tested and held.
    #[track_caller]
    pub fn holds(self, pairs: &str) -> Self {
        for pair in pairs.split_whitespace() {
            assert!(
                self.pairs("held").iter().any(|held| held == pair),
                "{pair} is not held:\n{}",
                self.stdout
            );
        }
        self
    }

    /// The first finding for `guarantee/family`.
    #[track_caller]
    pub fn finding(&self, pair: &str) -> &Value {
        let (guarantee, family) = pair.split_once('/').unwrap();
        let mut findings = self.scenario()["findings"].as_array().unwrap().iter();
        findings
            .find(|finding| finding["guarantee"] == guarantee && finding["fault"] == family)
            .unwrap_or_else(|| panic!("no finding for {pair}:\n{}", self.stdout))
    }

    #[track_caller]
    pub fn covered(&self, what: &str) -> u64 {
        self.scenario()["coverage"][what].as_u64().unwrap()
    }

    /// The scenario's report without its timing.
    #[track_caller]
    pub fn timeless(&self) -> Value {
        let mut scenario = self.scenario().clone();
        scenario.as_object_mut().unwrap().remove("seconds").unwrap();
        scenario
    }
}

/// Whether `savecheck doctor` finds that a mode, such as "fuse with namespaces", works here.
pub fn works(mode: &str) -> bool {
    static DOCTOR: LazyLock<String> = LazyLock::new(|| Lab::new().savecheck(&["doctor"]).stdout);
    DOCTOR.lines().any(|line| {
        line.trim().strip_prefix(mode).is_some_and(|rest| rest.trim().starts_with("works"))
    })
}

/// True, with a line that the test harness does not hide, if the test cannot run for lack of `what`.
pub fn lacks(what: &str, present: bool) -> bool {
    if !present {
        assert!(std::env::var_os("SAVECHECK_NO_SKIP").is_none(), "this host lacks {what}");
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: this host lacks {what}");
    }
    !present
}

/// The interpreter itself, since a version manager's wrapper can take longer than a test.
static INTERPRETER: LazyLock<Option<String>> = LazyLock::new(|| {
    let output = Command::new("python3")
        .args(["-c", "import sys; print(end=sys.executable)"])
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
});

pub fn lacks_scheduling() -> bool {
    lacks(
        "a way to hold one process at a time",
        works("fuse with namespaces") || works("ptrace without namespaces"),
    )
}

pub fn lacks_nodes() -> bool {
    lacks_python() || lacks("FUSE with namespaces", works("fuse with namespaces"))
}

pub fn lacks_python() -> bool {
    lacks("python3", INTERPRETER.is_some())
}

pub fn interpreter() -> &'static str {
    INTERPRETER.as_ref().unwrap()
}
