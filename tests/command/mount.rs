//! The filesystem alone behaves as a real one.

use std::fs::{self};

use crate::support::mount::*;
use crate::support::*;

#[test]
fn git_and_tar_work_on_it() {
    let Some(mounted) = Mounted::new() else { return };
    let script = "set -e; export HOME=$PWD; cd mount; git init -q a; cd a
        git config user.name tester; git config user.email tester@example.invalid
        for n in 1 2 3; do mkdir d$n; seq ${n}0000 > d$n/f; ln -s d$n/f l$n; git add .; git commit -qm $n; done
        git gc -q; git fsck --strict; git checkout -q HEAD~2; git checkout -q -; cd ..
        git clone -q a b; diff -r -x .git a b
        truncate -s 20M a/sparse; ln a/d1/f a/hard; tar -cSf a.tar a; mkdir c; tar -xf a.tar -C c; tar -df a.tar -C c
        test $(stat -c %h c/a/hard) = 2; test $(wc -c < a.tar) -lt 1000000";
    mounted.lab.shell(script).exits(0);
}

#[test]
fn free_space_follows_what_is_stored() {
    let Some(mounted) = Mounted::new() else { return };
    let free =
        || nix::sys::statvfs::statvfs(&mounted.lab.path("mount")).unwrap().blocks_available();
    let before = free();
    mounted.lab.write("mount/file", [1; 40_960]);
    assert_eq!(before - free(), 10);
    fs::remove_file(mounted.lab.path("mount/file")).unwrap();
    assert_eq!(free(), before);
}

#[test]
fn a_write_is_split_alike_wherever_its_buffer_lies() {
    if lacks("FUSE", works("fuse with namespaces")) || lacks_python() {
        return;
    }
    let workload = "
import os
def state(version): return bytes([version]) * 400000
def save(state, dir):
    shift = int(os.environ['SHIFT'])
    with open(dir / 'model', 'wb', 0) as file: file.write(memoryview(bytes(shift) + state)[shift:])
def load(dir): return (dir / 'model').read_bytes()";
    let plan = |shift| {
        Lab::new()
            .python(workload, &[("SHIFT", shift)], "--faults kill --depth quick --shard 1/1")
            .scenario()["shard"]["plan"]
            .clone()
    };
    assert_eq!(plan("0"), plan("4000"));
}

#[test]
fn it_will_not_hide_a_folders_content() {
    let lab = Lab::new();
    lab.write("full/file", "");
    lab.savecheck(&["mount", "full"]).exits(2).says("not empty");
    lab.savecheck(&["mount", "missing"]).exits(2).says("No such file");
}
