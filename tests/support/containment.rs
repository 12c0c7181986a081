//! The hosts and the workload that tests of containment share.

use crate::support::hosts::{AS_NOBODY, OPEN_FUSE, lacks_root, on_host};
use crate::support::*;

/// An interpreter that any user can run.
pub const PYTHON: &str = "/usr/bin/python3";

/// A sound save and its load, as flags. `more` is a command that the save runs first.
pub fn workload(more: &str) -> String {
    let save = format!("{more}\ncd $SAVECHECK_DIR && echo $SAVECHECK_VERSION > t && mv t m");
    format!("--save {} --load 'cat $SAVECHECK_DIR/m'", shlex::try_quote(&save).unwrap())
}

/// A row of the table of backends, and who runs it.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub backend: &'static str,
    pub namespaces: bool,
    pub root: bool,
}

impl Host {
    /// None if this machine cannot build them.
    pub fn all() -> Vec<Self> {
        let has = |program: &str| std::path::Path::new(program).exists();
        if lacks_root()
            || lacks("python3 and fusermount3", has(PYTHON) && has("/usr/bin/fusermount3"))
        {
            return Vec::new();
        }
        let host = |bits: u8| Self {
            backend: if bits & 1 == 0 { "fuse" } else { "ptrace" },
            namespaces: bits & 2 == 0,
            root: bits & 4 == 0,
        };
        (0..8).map(host).collect()
    }

    /// Each row once, as root and as an ordinary user in turn.
    pub fn rows() -> Vec<Self> {
        let is_chosen = |host: &Self| host.root == (host.namespaces == (host.backend == "ptrace"));
        Self::all().into_iter().filter(is_chosen).collect()
    }

    /// In `script`, `check` is a short `savecheck run` on this host's backend.
    pub fn run(self, lab: &Lab, script: &str) -> Done {
        let user = if self.root { "" } else { AS_NOBODY };
        let host = match self.namespaces {
            true => format!("{OPEN_FUSE} && exec {user}"),
            // Linux grants no namespace inside a chroot.
            false => format!(
                "{OPEN_FUSE} && mount --rbind / root && exec chroot root {user} env -C \"$PWD\""
            ),
        };
        let flags = "--faults kill --depth quick";
        let check =
            format!("check() {{ ./savecheck run --backend {} {flags} \"$@\"; }}", self.backend);
        let home =
            "export HOME=$PWD/home; unset XDG_CACHE_HOME PYTHONDONTWRITEBYTECODE; mkdir -p home";
        let done = on_host(lab, &host, &format!("{check}; {home}; {script}"));
        Done { stderr: format!("{}on {self:?}\n", done.stderr), ..done }
    }
}

pub fn read(lab: &Lab, name: &str) -> String {
    std::fs::read_to_string(lab.path(name)).unwrap_or_else(|_| "(missing)".into())
}
