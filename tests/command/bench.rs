//! `savecheck bench`, as a user runs it. No test judges a speed.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::bench::*;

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

    let sample = serde_json::from_str(include_str!("../samples/bench-format-1.json")).unwrap();
    let (mut promised, mut written) = (Vec::new(), Vec::new());
    keys(&sample, "", &mut promised);
    keys(&results, "", &mut written);
    promised.retain(|key| !written.contains(key));
    assert_eq!((&results["format"], promised), (&json!(1), vec![]));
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
