//! `savecheck bench`, as a user runs it. No test judges a speed.

use serde_json::json;

use crate::support::bench::*;

#[test]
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
