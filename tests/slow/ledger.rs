//! A pass means what it says: work that is left out, for whatever reason, reaches the verdict.

use serde_json::json;

use crate::support::*;

/// Stages sixty parts, and has no checkpoint between its two renames.
const SWAPS_FOLDERS: &str = r#"
import shutil
def state(version): return [f"{version}.{part}" for part in range(60)]
def save(state, dir):
    for leftover in ("next", "last"): shutil.rmtree(dir / leftover, ignore_errors=True)
    (dir / "next").mkdir()
    for index, part in enumerate(state): (dir / f"next/{index}").write_text(part)
    if (dir / "now").exists(): (dir / "now").rename(dir / "last")
    (dir / "next").rename(dir / "now")
    shutil.rmtree(dir / "last", ignore_errors=True)
def load(dir): return [(dir / f"now/{index}").read_text() for index in range(60)]
"#;

/// Waits for space for ever, and then copies over the checkpoint.
const WAITS_FOR_SPACE: &str = "until data > staged; do sleep 0.2; done; cat staged > model";

#[test]
fn neither_depth_nor_a_cap_samples_a_commit_point_away() {
    if lacks_python() {
        return;
    }
    for flags in ["--depth quick --seed 3", "--max-trials 10"] {
        let done =
            Lab::new().python(SWAPS_FOLDERS, &[], &format!("--faults kill {flags}")).exits(1);
        assert_eq!(done.finding("atomic/kill")["cause"], "deleted-before-saving");
    }
}

#[test]
fn a_family_that_hangs_cut_short_neither_holds_nor_counts_as_fixed() {
    let (lab, flags) = (Lab::new(), "--faults enospc --depth quick --timeout 1 --require atomic");
    lab.run(IN_PLACE, CAT, &format!("{flags} --out before")).exits(1);
    let done = lab.run(WAITS_FOR_SPACE, CAT, &format!("{flags} --baseline before"));
    assert_eq!(done.scenario()["guarantees"]["atomic"], "untested");
    assert_eq!(done.scenario()["baseline"]["fixed"], json!([]));
    done.exits(3).says("left out after 2 hangs");
}

#[test]
fn a_reader_that_hangs_once_it_is_denied_a_lock_is_not_excused() {
    if lacks_scheduling() {
        return;
    }
    let save = "exec 9>> lock; flock 9; data > model";
    let load = "exec 9>> lock; flock -sn 9 || sleep 100; cat model";
    let flags = "--faults concurrent --races reader --depth quick --timeout 1";
    assert_eq!(run(save, load, flags).exits(1).finding("detectable/concurrent")["load"], "hung");
}
