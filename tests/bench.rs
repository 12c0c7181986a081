//! `savecheck bench`, as a user runs it. No test judges a speed.
#![cfg(feature = "cli")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

const WORKLOAD: &str = "
import os, time
def state(version): return {'weights': bytes([version]) * 50_000}
def save(state, dir): (dir / 'model').write_bytes(state['weights'])
def load(dir): return {'weights': (dir / 'model').read_bytes()}
";

/// A folder to run in, whose `disk` holds a file of the user's.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        let place = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(place.path("disk")).unwrap();
        fs::write(place.path("disk/mine"), "precious").unwrap();
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a Python workload, whose `changes` come after the usual functions.
    fn workload(&self, name: &str, changes: &str) -> &Self {
        fs::write(self.path(name), format!("{WORKLOAD}{changes}")).unwrap();
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_savecheck"));
        command.current_dir(self.0.path()).arg("bench");
        command.args(arguments);
        for (flag, value) in [("--dir", "disk"), ("--size", "1MiB"), ("--repeats", "1")] {
            if !arguments.contains(&flag) {
                command.args([flag, value]);
            }
        }
        command
    }

    fn run(&self, arguments: &[&str], status: i32) -> String {
        let Output { status: ended, stdout, stderr } = self.command(arguments).output().unwrap();
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(ended.code(), Some(status), "{text}");
        self.assert_untouched();
        text
    }

    fn assert_untouched(&self) {
        assert_eq!(fs::read_dir(self.path("disk")).unwrap().count(), 1);
        assert_eq!(fs::read(self.path("disk/mine")).unwrap(), b"precious");
    }

    fn results(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("savecheck-out/bench.json")).unwrap()).unwrap()
    }
}

fn keys(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            found.push(format!("{path}.{key}"));
            keys(value, &format!("{path}.{key}"), found);
        }),
        Value::Array(items) => items.iter().take(1).for_each(|item| keys(item, path, found)),
        _ => {}
    }
}

#[test]
fn with_no_workload_it_times_the_built_in_strategies_that_can_run() {
    let place = Place::new();
    let arguments = ["--repeats", "3", "--no-guarantees", "--python", "absent"];
    let text = place.run(&arguments, 0);
    assert!(text.contains("safe-background cannot run"), "{text}");

    let results = place.results();
    let strategies = results["strategies"].as_array().unwrap();
    assert_eq!(strategies.len(), savecheck_bench::strategies::BUILT_IN.len());
    let number = |value: &Value| value.as_f64().unwrap();
    let limit = number(&results["limit"]["write"]["bytes_per_second"]["median"]);
    for strategy in strategies {
        let (stall, durable) = (&strategy["stall"], &strategy["durable"]);
        let seconds = number(&durable["seconds"]["median"]);
        assert_eq!(durable["seconds"]["samples"].as_array().unwrap().len(), 3);
        assert!(number(&stall["seconds"]["median"]) < seconds);
        let share = f64::from(1 << 20) / seconds / limit;
        assert!((number(&durable["share_of_limit"]) / share - 1.0).abs() < 1e-9);
        assert!(strategy["bytes_on_disk"].as_u64().unwrap() >= 1 << 20);
        assert_eq!(strategy["guarantees"]["atomic"], "untested");
        assert!(text.contains(strategy["name"].as_str().unwrap()));
    }

    let sample = serde_json::from_str(include_str!("samples/bench-format-1.json")).unwrap();
    let (mut promised, mut written) = (Vec::new(), Vec::new());
    keys(&sample, "", &mut promised);
    keys(&results, "", &mut written);
    promised.retain(|key| !written.contains(key));
    assert_eq!((&results["format"], promised), (&json!(1), vec![]));
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn guarantees_come_from_running_the_engine() {
    let place = Place::new();
    let text = place.run(&["in-place", "safe"], 0);
    let results = place.results();
    let [careless, safe] = [0, 1].map(|index| &results["strategies"][index]["guarantees"]);
    assert_eq!(careless["atomic"], "broken", "{text}");
    assert_eq!(careless["recoverable"], "held");
    let verdicts: Vec<_> = safe.as_object().unwrap().values().collect();
    assert_eq!(verdicts, [&json!("held"); 6]);
    assert!(text.contains("all six"), "{text}");
}

#[test]
fn a_background_save_is_durable_later_than_it_returns_and_its_memory_counts() {
    let place = Place::new();
    let background = "
def save_in_background(state, dir):
    ballast = b'x' * (64 << 20)
    return lambda: (time.sleep(0.05), save(state, dir))";
    place.workload("later.py", background);
    place.run(&["later.py", "--no-guarantees", "--ranks", "2"], 0);
    let later = &place.results()["strategies"][0];
    let seconds = |key: &str| later[key]["seconds"]["median"].as_f64().unwrap();
    assert!(seconds("durable") >= seconds("stall") + 0.05);
    assert!(later["peak_memory_bytes"].as_u64().unwrap() > 120 << 20);
    assert_eq!(later["payload_bytes"], 50_000);
}

#[test]
fn a_save_that_loads_as_something_else_gets_no_figures() {
    let place = Place::new();
    let wrong_at_last = "
loads = iter([load, lambda dir: state(2)])
def load(dir): return next(loads)(dir)";
    let text = place.workload("liar.py", wrong_at_last).run(&["liar.py"], 1);
    let expected = "liar: the load differs from what was saved, in state['weights']";
    assert!(text.contains(expected), "{text}");
    assert!(!place.path("savecheck-out/bench.json").exists());
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn bad_input_is_named() {
    let place = Place::new();
    place.workload("raises.py", "def save(*_): raise OSError('no luck')");
    place.workload("dies.py", "def load(*_): os._exit(7)");
    place.workload("hangs.py", "def save(*_): time.sleep(60)");
    place.workload("lacks.py", "del load");
    let cases: [(&[&str], &str); 11] = [
        (&["--size", "big"], "give a size above 0"),
        (&["--size", "900PiB"], "not enough free space in disk"),
        (&["--dir", "nowhere"], "--dir nowhere is not a folder"),
        (&["saef"], "nor a built-in strategy: in-place,"),
        (&["absent.py"], "there is no file absent.py"),
        (&["dcp", "--python", "absent"], "dcp cannot run"),
        (&["--device", "cuda", "--python", "false"], "--device cuda cannot be used"),
        (&["raises.py"], "OSError: no luck"),
        (&["dies.py"], "the load failed: Python ended (exit status: 7)"),
        (&["hangs.py", "--timeout", "1"], "raise --timeout"),
        (&["lacks.py"], "has no function `load`"),
    ];
    for (arguments, cause) in cases {
        let text = place.run(arguments, 2);
        assert!(text.contains(cause), "{arguments:?}: {text}");
    }
}

#[test]
fn a_workloads_name_stays_text() {
    let place = Place::new();
    let name = "<img src=x>\x1b[2J.py";
    let text = place.workload(name, "").run(&[name, "--no-guarantees"], 0);
    assert!(text.contains(r"<img src=x>\x1b[2J") && !text.contains('\x1b'));
    let page = fs::read_to_string(place.path("savecheck-out/bench.html")).unwrap();
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"));
}

#[test]
fn ctrl_c_ends_the_workers_and_removes_the_subfolder() {
    let place = Place::new();
    let stuck = "
def save(state, dir):
    (dir / 'half').write_text(str(os.getpid()))
    os.link(dir / 'half', 'pid')
    time.sleep(60)";
    let mut command = place.workload("stuck.py", stuck).command(&["stuck.py"]);
    let mut bench = command.stdout(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while !place.path("pid").exists() && start.elapsed() < Duration::from_secs(60) {
        sleep(Duration::from_millis(10));
    }
    kill(Pid::from_raw(bench.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(bench.wait().unwrap().code(), Some(130));
    place.assert_untouched();
    let worker = fs::read_to_string(place.path("pid")).unwrap();
    assert!(!Path::new("/proc").join(worker).exists());
}

#[test]
fn a_scenarios_commands_are_timed_and_compared_with_what_it_expects() {
    let place = Place::new();
    let scenario = r#"
        setup = 'mkdir "$SAVECHECK_DIR/a"'
        save = 'echo $SAVECHECK_VERSION $SAVECHECK_BENCH_SIZE > "$SAVECHECK_DIR/a/b"'
        load = 'cat "$SAVECHECK_DIR/a/b"'
        faults = ["kill"]
    "#;
    fs::write(place.path("echo.toml"), scenario).unwrap();
    place.run(&["echo.toml"], 0);
    let guarantees = &place.results()["strategies"][0]["guarantees"];
    assert_eq!([&guarantees["atomic"], &guarantees["durable"]], ["broken", "untested"]);

    fs::write(place.path("echo.toml"), format!("{scenario}expect = 'echo 1 5'")).unwrap();
    place.run(&["echo.toml", "--size", "5", "--no-guarantees"], 0);
    let text = place.run(&["echo.toml", "--size", "6"], 1);
    assert!(text.contains("differs from what was saved"), "{text}");
}
