//! A few of many like files stand for the others, and an odd one is still found.

use crate::support::*;

const SAVER: &str = r#"
import os
ODD = os.environ["ODD"]

def state(version):
    return [f"{version} {n:04}" for n in range(200)]

def put(path, text, is_odd):
    if is_odd and ODD == "trusted" and path.exists():
        return
    with open(path, "w") as file:
        file.write(text)
        file.flush()
        if not (is_odd and ODD == "unsynced"):
            os.fsync(file.fileno())

def save(state, dir):
    folder = dir / state[0].split()[0]
    folder.mkdir(exist_ok=True)
    for n, text in enumerate(state):
        put(folder / str(n), text, n == 117)
    put(dir / "temp", folder.name, False)
    for each in (folder, dir):
        os.fsync(os.open(each, os.O_RDONLY))
    os.replace(dir / "temp", dir / "latest")

def load(dir):
    return [(dir / (dir / "latest").read_text() / str(n)).read_text() for n in range(200)]
"#;

fn check(odd: &str, family: &str) -> Done {
    Lab::new().python(SAVER, &[("ODD", odd)], &format!("--depth quick --faults {family}"))
}

#[test]
fn trials_do_not_follow_the_number_of_files() {
    if lacks_python() {
        return;
    }
    let done = check("", "kill").exits(0).says("sampled");
    assert!(done.covered("trials") < 200, "{}", done.stdout);
}

#[test]
fn the_one_file_that_is_not_synced_or_that_a_retry_trusts_is_found() {
    if lacks_python() {
        return;
    }
    check("unsynced", "power").exits(1).says("2/117");
    check("trusted", "kill").exits(1).says("2/117");
}
