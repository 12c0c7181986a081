//! `savecheck probe`: tries calls on a real mount, and says which options match it.

mod calls;

use std::fs::{self, File, FileTimes};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};
use savecheck_harness::crash::{Model, Renames};
use savecheck_harness::live::{Locking, Times};
use savecheck_harness::sandbox::Janitor;

use crate::render::{print, terminal::table};
use calls::{Findings, new_file, try_all};

#[derive(clap::Args)]
pub struct Args {
    /// A folder on the storage that checkpoints go to. It is left as it was, if it allows deleting
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let unusable =
        || format!("cannot probe {}, which must be a folder to write in", args.dir.display());
    let before = args.dir.metadata().with_context(unusable)?;
    // A Ctrl-C takes effect once the subfolder is gone.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    endings.thread_block()?;
    let (own, janitor) =
        Janitor::with_folder(&args.dir, "savecheck-probe-").with_context(unusable)?;
    let findings = new_file(&own, "keeps-the-folder").map(|_| try_all(&own));
    let removed = remove(&own);
    janitor.dismiss();
    // Only its owner may do this, and not on every store.
    let times = FileTimes::new().set_modified(before.modified()?).set_accessed(before.accessed()?);
    let _ = File::open(&args.dir).and_then(|folder| folder.set_times(times));
    endings.thread_unblock()?;
    print(&report(&findings.with_context(unusable)?, &args.dir, &own, &removed));
    Ok(ExitCode::SUCCESS)
}

/// On a bucket, a folder vanishes with its last file.
fn remove(folder: &Path) -> io::Result<()> {
    for item in fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()? {
        match item.file_type()?.is_dir() {
            true => remove(&item.path())?,
            false => fs::remove_file(item.path())?,
        }
    }
    fs::remove_dir(folder).or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    })
}

fn fails_with<T>(result: &io::Result<T>, errnos: &[Errno]) -> bool {
    let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
    errno.is_some_and(|errno| errnos.contains(&Errno::from_raw(errno)))
}

/// By what the calls did. Local filesystems differ only in a crash, so those go by their name.
fn model(found: &Findings, dir: &Path) -> Model {
    let keeps_open_files = matches!(found.remove_open_file, Ok(true));
    if found.write_out_of_order.is_err() && found.hard_link.is_err() {
        Model::MountpointS3
    } else if keeps_open_files && found.rename_unless_taken.is_err() && found.hard_link.is_ok()
        || fails_with(&found.lock_read_only, &[Errno::EBADF])
    {
        Model::Nfs
    } else if found.hard_link.is_err() && found.symlink.is_ok() && matches!(found.chmod, Ok(false))
    {
        Model::Gcsfuse
    } else {
        match statfs(dir).map(|found| found.filesystem_type()) {
            Ok(EXT4_SUPER_MAGIC) => Model::Ext4,
            Ok(XFS_SUPER_MAGIC) => Model::Xfs,
            Ok(BTRFS_SUPER_MAGIC) => Model::Btrfs,
            _ => Model::Posix,
        }
    }
}

fn options(found: &Findings, model: Model) -> String {
    let locks = match &found.lock {
        Ok(false) => Locking::Ineffective,
        lock if fails_with(lock, &[Errno::ENOSYS, Errno::ENOLCK, Errno::EOPNOTSUPP]) => {
            Locking::Unsupported
        }
        _ => Locking::Effective,
    };
    let times = *found.times.as_ref().unwrap_or(&Times::Exact);
    let options = [
        Some(format!("--model {model}")),
        model.capabilities().has_clients.then(|| "--nodes 2".into()),
        (locks != Locking::Effective).then(|| format!("--locks {locks}")),
        (times != Times::Exact).then(|| format!("--times {times}")),
    ];
    Vec::from_iter(options.into_iter().flatten()).join(" ")
}

/// `removed` is what came of removing the folder `own`, which Mountpoint forbids by default.
fn report(found: &Findings, dir: &Path, own: &Path, removed: &io::Result<()>) -> String {
    fn row<T>(call: &str, result: &io::Result<T>, said: impl Fn(&T) -> String) -> Vec<String> {
        vec![call.into(), result.as_ref().map_or_else(|error| format!("fails: {error}"), said)]
    }
    let plain = |call, result| row(call, result, |()| "works".into());
    let either = |call, result, [yes, no]: [&str; 2]| {
        row(call, result, |is: &bool| if *is { yes } else { no }.into())
    };
    let rows = [
        plain("overwrite a file", &found.overwrite),
        plain("append", &found.append),
        plain("write out of order", &found.write_out_of_order),
        plain("rename a file", &found.rename),
        plain("rename a folder", &found.rename_folder),
        plain("RENAME_NOREPLACE", &found.rename_unless_taken),
        plain("hard link", &found.hard_link),
        plain("symbolic link", &found.symlink),
        plain("O_TMPFILE", &found.unnamed_file),
        either("chmod", &found.chmod, ["works", "is ignored"]),
        plain("remove files", removed),
        either("remove an open file", &found.remove_open_file, ["leaves a name behind", "works"]),
        either("flock", &found.lock, ["works", "keeps nobody out"]),
        plain("flock a read-only file", &found.lock_read_only),
        row("modification times", &found.times, |times| format!("are {times}")),
    ];
    let model = model(found, dir);
    let can = model.capabilities();
    let mut unknown =
        vec!["what a power cut leaves, which depends on the hardware and the mount options"];
    if can.has_clients || model == Model::Posix {
        unknown.extend([
            "whether other hosts mount it, and how long they cache names and sizes",
            "whether a lock binds other hosts; if not, add --nodes 2 --locks ineffective",
            "whether the hosts' clocks agree; if not, add --times skewed",
        ]);
    }
    let renames = if can.renames == Renames::Nothing {
        found.rename.is_err()
    } else {
        found.rename_folder.is_ok()
    };
    let is_unlike = found.overwrite.is_err()
        || removed.is_err()
        || found.append.is_ok() != can.appends
        || !renames
        || !can.is_bucket && (found.hard_link.is_err() || found.symlink.is_err());
    format!(
        "{}\n{}: {}\n\nOne host cannot tell:\n{}{}",
        table("  ", &rows),
        if is_unlike {
            "No model refuses just these calls. The nearest options"
        } else {
            "Matching options"
        },
        options(found, model),
        String::from_iter(unknown.iter().map(|line| format!("  {line}\n"))),
        if removed.is_err() { format!("\nLeft behind: {}\n", own.display()) } else { "".into() },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_forbids_deleting_gets_its_report_and_is_told_what_is_left() {
        let own = tempfile::tempdir().unwrap();
        let own = own.path();
        let report = report(&try_all(own), own, own, &Err(Errno::EPERM.into()));
        assert!(report.contains("No model refuses just these calls"), "{report}");
        assert!(report.ends_with(&format!("Left behind: {}\n", own.display())), "{report}");
    }
}
