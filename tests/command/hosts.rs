//! savecheck on hosts that allow less: an ordinary user, no namespaces, no FUSE, little space.
//!
//! Each test builds its host in a mount namespace of its own, which takes root.

use crate::support::hosts::*;
use crate::support::*;

#[test]
fn an_ordinary_user_gets_fuse_in_a_user_namespace() {
    if !lacks_root() {
        judged_with(&format!("{OPEN_FUSE} && exec {AS_NOBODY}"), "fuse").holds("atomic/concurrent");
    }
}

#[test]
fn a_forked_python_save_has_no_capabilities() {
    if lacks_root() || lacks("/usr/bin/python3", std::path::Path::new("/usr/bin/python3").exists())
    {
        return;
    }
    let lab = Lab::new();
    let check = "assert 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()";
    lab.write("w.py", format!("def state(v): return str(v)\ndef save(s, d): {check}; (d / 'f').write_text(s)\ndef load(d): return (d / 'f').read_text()"));
    let done = on_host(
        &lab,
        &format!("{OPEN_FUSE} && exec {AS_NOBODY}"),
        "./savecheck run w.py --faults kill",
    )
    .exits(1);
    assert_eq!(done.scenario()["notes"], serde_json::json!([]));
}

#[test]
fn idle_openmp_threads_sleep_unless_the_user_has_chosen() {
    for (chosen, seen) in [(None, "PASSIVE"), (Some("ACTIVE"), "ACTIVE")] {
        let lab = Lab::new();
        let mut command = lab.command(SAVECHECK);
        command.args(["run", "--save", r#"echo "waits: $OMP_WAIT_POLICY" >&2; exit 1"#]);
        command.args(["--load", "true"]).env_remove("OMP_WAIT_POLICY");
        command.envs(chosen.map(|value| ("OMP_WAIT_POLICY", value)));
        lab.finish(&mut command).exits(2).says(&format!("waits: {seen}"));
    }
}

#[test]
fn variables_of_a_launcher_or_of_savecheck_itself_divert_nothing_and_reach_no_lone_save() {
    let inherited =
        "SAVECHECK_HELPER SAVECHECK_ROLE RANK WORLD_SIZE SLURM_PROCID TORCHELASTIC_RUN_ID";
    let alone = r#"test -z "$SAVECHECK_ROLE$RANK$WORLD_SIZE$SLURM_PROCID$TORCHELASTIC_RUN_ID""#;
    for value in ["1", "init", "remove"] {
        let lab = Lab::new();
        let save = format!("{PRELUDE}{alone} && {IN_PLACE}");
        let mut command = lab.command(SAVECHECK);
        command.args(["run", "--save", &save, "--load", &format!("{PRELUDE}{CAT}")]);
        command.args(["--faults", "kill", "--depth", "quick"]);
        command.envs(inherited.split(' ').map(|name| (name, value)));
        lab.finish(&mut command).exits(1).breaks("atomic/kill detectable/kill");
    }
}

#[test]
fn the_time_that_savecheck_spends_stopped_is_no_hang() {
    let lab = Lab::new();
    let wait = r#"test -e "$OLDPWD/started" || { touch "$OLDPWD/started"; sleep 0.2; }"#;
    lab.write("save.sh", format!("{PRELUDE}{wait}; {RENAME}"));
    let script = r#"
        "$SAVECHECK" run --save 'sh save.sh' --load 'cat $SAVECHECK_DIR/model' --faults kill --depth quick --timeout 2 --allow-write . &
        until test -e started; do sleep 0.01; done
        kill -STOP $! && sleep 2.2 && kill -CONT $! && wait $!"#;
    lab.shell(script).exits(0);
}
