//! What the quick and the slow tests of hosts share.

use std::os::unix::fs::PermissionsExt;

use crate::support::bounds::leftovers;
use crate::support::*;

/// The usual mode of `/dev/fuse`, on a node of the test's own.
pub const OPEN_FUSE: &str = "mkdir dev && mount -t tmpfs dev dev && mknod -m 666 dev/fuse c 10 229 && mount --bind dev/fuse /dev/fuse";

pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=-all";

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

pub fn judged_with(host: &str, backend: &str) -> Done {
    let lab = Lab::new();
    let done = on_host(&lab, host, "./savecheck doctor && run")
        .exits(1)
        .breaks("durable/power detectable/truncate verified/corrupt");
    assert_eq!(done.scenario()["backend"], backend);
    assert_eq!(leftovers(&lab), [""; 0]);
    done
}
