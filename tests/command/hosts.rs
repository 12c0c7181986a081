//! savecheck on hosts that allow less: an ordinary user, no namespaces, no FUSE, little space.
//!
//! Each test builds its host in a mount namespace of its own, which takes root.

use std::os::unix::fs::PermissionsExt;

use crate::bounds::leftovers;
use crate::support::*;

/// The usual mode of `/dev/fuse`, on a node of the test's own.
pub const OPEN_FUSE: &str = "mkdir dev && mount -t tmpfs dev dev && mknod -m 666 dev/fuse c 10 229 && mount --bind dev/fuse /dev/fuse";
const HIDE_FUSE: &str = "touch no-fuse && chmod 0 no-fuse && mount --bind no-fuse /dev/fuse";
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=-all";

/// Linux grants no user namespace inside a chroot.
fn without_namespaces() -> String {
    format!("mount --rbind / root && exec chroot root {AS_NOBODY} env -C \"$PWD\"")
}

/// Runs `script` after `host`, a command that ends in a way to start another.
pub fn on_host(lab: &Lab, host: &str, script: &str) -> Done {
    for folder in ["", "scratch", "root"] {
        std::fs::create_dir_all(lab.path(folder)).unwrap();
        std::fs::set_permissions(lab.path(folder), std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    std::fs::copy(SAVECHECK, lab.path("savecheck")).unwrap();
    lab.write("save.sh", format!("{PRELUDE}{FSYNC_RENAME}"));
    let script = format!(
        "run() {{ ./savecheck run --save 'sh save.sh' --load 'cat $SAVECHECK_DIR/model' --depth quick \"$@\"; }}; {script}"
    );
    let mut command = lab.command("unshare");
    command.args(["--mount", "sh", "-c", &format!("{host} sh -c \"$0\""), &script]);
    lab.finish(
        command
            .env("SAVECHECK_SCRATCH", lab.path("scratch"))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"),
    )
}

pub fn lacks_root() -> bool {
    lacks("root with FUSE", nix::unistd::geteuid().is_root() && works("fuse with namespaces"))
}

fn judged_with(host: &str, backend: &str) -> Done {
    let lab = Lab::new();
    let done = on_host(&lab, host, "./savecheck doctor && run")
        .exits(1)
        .breaks("durable/power detectable/truncate verified/corrupt");
    assert_eq!(done.scenario()["backend"], backend);
    assert_eq!(leftovers(&lab), [""; 0]);
    done
}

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
#[ignore = "slow, and run by .ci/run"]
fn without_namespaces_ptrace_runs_the_races_that_fusermount3_cannot() {
    if !lacks_root()
        && !lacks("fusermount3", Lab::new().shell("command -v fusermount3").code == Some(0))
    {
        let host = format!("{OPEN_FUSE} && {}", without_namespaces());
        judged_with(&host, "ptrace").holds("atomic/concurrent").says("max_user_namespaces");
        let lab = Lab::new();
        let done = on_host(&lab, &host, "run --backend fuse --faults kill,concurrent");
        assert_eq!(done.scenario()["backend"], "fuse");
        assert!(done.holds("atomic/kill").pairs("untested").contains(&"atomic/concurrent".into()));
        assert_eq!(leftovers(&lab), [""; 0]);
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn without_fuse_ptrace_takes_over() {
    if !lacks_root() {
        judged_with(&format!("{HIDE_FUSE} && exec {AS_NOBODY}"), "ptrace")
            .holds("atomic/concurrent")
            .says("--device /dev/fuse");
        on_host(&Lab::new(), &format!("{HIDE_FUSE} && exec {AS_NOBODY}"), "run --backend fuse")
            .exits(3)
            .says("/dev/fuse");
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn a_default_container_runs_every_family_and_a_kill_leaves_nothing() {
    if !lacks_root() {
        let host = format!("{HIDE_FUSE} && {}", without_namespaces());
        judged_with(&host, "ptrace").holds("atomic/concurrent");
        let lab = Lab::new();
        on_host(&lab, &host, "./savecheck run --save 'setsid sleep 600 & touch started; wait' --load true --allow-write . & until test -e started; do sleep 0.02; done; kill -9 $!").exits(0);
        assert_eq!(leftovers(&lab), [""; 0]);
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn too_little_scratch_space_is_an_error_and_never_a_finding() {
    if lacks_root() {
        return;
    }
    for backend in ["fuse", "ptrace"] {
        let save = "head -c 220M /dev/urandom > $SAVECHECK_DIR/model";
        let script = format!("./savecheck run --save '{save}' --load 'echo' --backend {backend}");
        on_host(&Lab::new(), "mount -t tmpfs -o size=4M scratch scratch &&", &script)
            .exits(3)
            .says("SAVECHECK_SCRATCH");
    }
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
