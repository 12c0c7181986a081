//! `savecheck doctor`: tries each way to run a workload, and says how to get those that fail.

use std::fs::File;
use std::io::ErrorKind;
use std::process::ExitCode;

use console::style;
use savecheck_harness::backend::Backend;
use savecheck_harness::containment::Permits;
use savecheck_harness::disk::scratch_folder;
use savecheck_harness::sandbox::{Mode, Sandbox};
use savecheck_harness::text::visible;

use crate::exit::Exit;
use crate::render::{print, terminal::table};

const DOCKER_FLAGS: &str =
    "--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined";

pub fn run() -> ExitCode {
    let tried = Mode::ALL.map(|mode| {
        (mode, Sandbox::in_mode(mode, Permits::default()).map(|(_sandbox, cell)| cell.sees_bypass))
    });
    let row = |(mode, result): &(Mode, Result<bool, _>)| {
        let name = format!(
            "{} {} namespaces",
            mode.backend,
            if mode.namespaces { "with" } else { "without" }
        );
        match result {
            Ok(true) => vec![name, style("works").green().to_string()],
            Ok(false) => vec![
                name,
                style("works").green().to_string(),
                "but cannot see sync and syncfs".into(),
            ],
            Err(cause) => vec![
                name,
                style("no").red().to_string(),
                visible(ToString::to_string(cause).trim().as_bytes(), false),
            ],
        }
    };
    print(&format!("{}\n", table("  ", &tried.iter().map(row).collect::<Vec<_>>())));
    let working: Vec<_> =
        tried.iter().filter(|(_, result)| result.is_ok()).map(|(mode, _)| *mode).collect();
    print(&match working.first() {
        Some(Mode { backend, namespaces: true }) => {
            format!("savecheck runs here, with {backend}.\n")
        }
        Some(Mode { backend, namespaces: false }) => {
            format!("savecheck runs here, with {backend}, one trial at a time.\n")
        }
        None => "savecheck cannot run here.\n".into(),
    });
    if let Ok(scratch) = nix::sys::statvfs::statvfs(&scratch_folder()) {
        let free =
            scratch.blocks_available() as f64 * scratch.fragment_size() as f64 / f64::from(1 << 30);
        print(&format!(
            "Large checkpoints spill to {:?}, which has {free:.1} GiB free; SAVECHECK_SCRATCH chooses another folder.\n",
            scratch_folder()
        ));
    }
    advice(&working).iter().for_each(|advice| print(&format!("\n{advice}\n")));
    if working.is_empty() { Exit::NoVerdict } else { Exit::Held }.into()
}

fn advice(working: &[Mode]) -> Vec<String> {
    let has = |backend| working.iter().any(|mode| mode.backend == backend);
    let mut advice = Vec::new();
    if !has(Backend::Fuse) {
        let remedy = match File::options()
            .read(true)
            .write(true)
            .open("/dev/fuse")
            .map_err(|cause| cause.kind())
        {
            Err(ErrorKind::NotFound) => "/dev/fuse is missing: run `modprobe fuse` as root",
            Err(ErrorKind::PermissionDenied) => {
                "this user may not open /dev/fuse: run `chmod 666 /dev/fuse` as root"
            }
            _ if which::which("fusermount3").is_err() => {
                "fusermount3 is missing: install the fuse3 package"
            }
            _ => "/dev/fuse cannot be mounted",
        };
        advice.push(format!("For FUSE, {remedy}. In Docker, add: {DOCKER_FLAGS}"));
    }
    if !working.iter().any(|mode| mode.namespaces) {
        advice.push(
            "For namespaces, which let trials run side by side, set the sysctl user.max_user_namespaces above 0, and on Ubuntu \
             kernel.apparmor_restrict_unprivileged_userns to 0. In Docker, add: --cap-add SYS_ADMIN --security-opt apparmor=unconfined"
                .into(),
        );
    }
    if !has(Backend::Ptrace) {
        advice.push("ptrace needs an x86_64 or aarch64 processor, and the sysctl kernel.yama.ptrace_scope below 2. In Docker, add: --cap-add SYS_PTRACE".into());
    }
    advice
}
