//! The calls that tell one kind of storage from another.

use std::fs::{self, File, FileTimes, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, renameat2};
use savecheck_harness::live::Times;

/// Longer than a tick of any kernel's clock.
const BETWEEN_WRITES: Duration = Duration::from_millis(30);

/// What came of each. An error is the call's own, or that of a call which prepared it.
pub struct Findings {
    pub overwrite: io::Result<()>,
    pub append: io::Result<()>,
    pub write_out_of_order: io::Result<()>,
    pub rename: io::Result<()>,
    pub rename_folder: io::Result<()>,
    pub rename_unless_taken: io::Result<()>,
    pub hard_link: io::Result<()>,
    pub symlink: io::Result<()>,
    pub unnamed_file: io::Result<()>,
    /// Whether the mode has changed.
    pub chmod: io::Result<bool>,
    /// Whether a file that is removed while it is open leaves a name behind.
    pub remove_open_file: io::Result<bool>,
    /// Whether a lock keeps a second descriptor out.
    pub lock: io::Result<bool>,
    pub lock_read_only: io::Result<()>,
    pub times: io::Result<Times>,
}

/// Unlike `fs::write`, it hears of an error at the close.
fn put(file: io::Result<File>, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut file = file?;
    write(&mut file)?;
    Ok(nix::unistd::close(file)?)
}

pub fn new_file(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let path = folder.join(name);
    put(File::create(&path), |file| file.write_all(b"probe")).map(|()| path)
}

fn is_locked_out(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// `folder` is the probe's own.
pub fn try_all(folder: &Path) -> Findings {
    let (new, at) = (|name| new_file(folder, name), |name| folder.join(name));
    let to_update = |path: &Path| File::options().read(true).write(true).open(path);
    Findings {
        overwrite: new("overwritten").and_then(|_| new("overwritten")).map(drop),
        append: new("appended").and_then(|path| {
            put(File::options().append(true).open(path), |file| file.write_all(b"more"))
        }),
        write_out_of_order: put(File::create(at("gap")), |file| file.write_all_at(b"later", 4096)),
        rename: new("renamed").and_then(|path| fs::rename(path, at("renamed-to"))),
        rename_folder: fs::create_dir(at("folder"))
            .and_then(|()| new("folder/file"))
            .and_then(|_| fs::rename(at("folder"), at("folder-to"))),
        rename_unless_taken: new("moved").and_then(|path| {
            Ok(renameat2(
                AT_FDCWD,
                &path,
                AT_FDCWD,
                &at("moved-to"),
                RenameFlags::RENAME_NOREPLACE,
            )?)
        }),
        hard_link: new("linked").and_then(|path| fs::hard_link(path, at("hard-link"))),
        symlink: symlink("linked", at("symlink")),
        unnamed_file: (File::options().write(true))
            .custom_flags(OFlag::O_TMPFILE.bits())
            .open(folder)
            .map(drop),
        chmod: new("mode").and_then(|path| {
            fs::set_permissions(&path, Permissions::from_mode(0o604))?;
            Ok(path.metadata()?.mode() & 0o777 == 0o604)
        }),
        remove_open_file: new("open").and_then(|path| {
            let (_open, before) = (File::open(&path)?, fs::read_dir(folder)?.count());
            fs::remove_file(&path)?;
            Ok(fs::read_dir(folder)?.count() == before)
        }),
        lock: new("locked").and_then(|path| {
            let (first, second) = (to_update(&path)?, to_update(&path)?);
            is_locked_out(&first).and_then(|_| is_locked_out(&second))
        }),
        lock_read_only: new("read").and_then(|path| is_locked_out(&File::open(path)?)).map(drop),
        times: times(folder),
    }
}

fn times(folder: &Path) -> io::Result<Times> {
    let mut stamps = Vec::new();
    for name in ["first", "second", "third"] {
        stamps.push(new_file(folder, name)?.metadata()?.modified()?);
        std::thread::sleep(BETWEEN_WRITES);
    }
    if stamps.is_sorted_by(|earlier, later| earlier < later) {
        return Ok(Times::Exact);
    } else if !stamps.is_sorted() {
        return Ok(Times::Skewed);
    }
    let (path, long_ago) =
        (folder.join("first"), SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30));
    let is_accepted = File::open(&path)?.set_times(FileTimes::new().set_modified(long_ago)).is_ok();
    let is_ignored = is_accepted && path.metadata()?.modified()? == stamps[0];
    Ok(if is_ignored { Times::Frozen } else { Times::Coarse })
}
