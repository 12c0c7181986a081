//! The ptrace backend sees what FUSE sees, however the bytes are moved, or gives no verdict.

use crate::support::backends::*;
use crate::support::*;

#[test]
fn a_static_binary_is_followed() {
    let lab = Lab::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        int main() { FILE *f = fopen("model", "w"); fprintf(f, "version %s", getenv("SAVECHECK_VERSION")); fclose(f); }"#;
    lab.write("save.c", source);
    if !lacks_ptrace()
        && !lacks("a static C library", lab.shell("cc -static -o save save.c").code == Some(0))
    {
        let done = lab
            .run(
                lab.path("save").to_str().unwrap(),
                CAT,
                "--backend ptrace --faults enospc --depth quick",
            )
            .exits(1);
        assert_eq!(done.finding("honest/enospc")["save"], "ok");
    }
}

#[test]
fn io_uring_is_refused_so_that_programs_fall_back() {
    if !lacks_ptrace() && !lacks_python() {
        let workload = "
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def state(version): return str(version)
def save(state, dir):
    assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) == -1 and ctypes.get_errno() == errno.ENOSYS
    (dir / 'model').write_text(state)
def load(dir): return (dir / 'model').read_text()";
        Lab::new().python(workload, &[], "--backend ptrace --faults kill").exits(1);
    }
}

#[test]
fn a_change_that_went_unseen_gives_no_verdict() {
    if !lacks_ptrace() && !lacks_python() {
        let unseen = r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'"#;
        run(&format!("{RENAME} && {unseen}"), CAT, "--backend ptrace")
            .exits(3)
            .says(r#"holds "socket", which no traced call made"#);
    }
}

#[test]
fn a_link_from_outside_leads_into_the_folder() {
    if !lacks_ptrace() {
        let save = r#"ln -s "$PWD" "$TMPDIR/out" && cd / && data > "$TMPDIR/out/model""#;
        run(save, CAT, "--backend ptrace --faults kill")
            .exits(1)
            .breaks("atomic/kill detectable/kill");
    }
}
