//! savecheck on hosts that allow less: an ordinary user, no namespaces, no FUSE, little space.
//!
//! Each test builds its host in a mount namespace of its own, which takes root.

use crate::support::bounds::leftovers;
use crate::support::hosts::*;
use crate::support::*;

const HIDE_FUSE: &str = "touch no-fuse && chmod 0 no-fuse && mount --bind no-fuse /dev/fuse";

/// Linux grants no user namespace inside a chroot.
fn without_namespaces() -> String {
    format!("mount --rbind / root && exec chroot root {AS_NOBODY} env -C \"$PWD\"")
}

#[test]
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
fn a_bucket_needs_neither_fuse_nor_namespaces_nor_root() {
    if lacks_root() {
        return;
    }
    let lab = Lab::new();
    lab.write("bucket.py", include_str!("../support/workloads/bucket.py"));
    let host = format!("{HIDE_FUSE} && {}", without_namespaces());
    let run = "./savecheck run bucket.py --model s3 --depth quick --faults kill,error,concurrent";
    on_host(&lab, &host, run).exits(0).holds("atomic/kill honest/error atomic/concurrent");
}
