//! The filesystem alone behaves as a real one.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::{AT_FDCWD, AtFlags, FallocateFlags, OFlag, RenameFlags, fallocate, renameat2};
use nix::sys::stat::Mode;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::mount::*;

type Name = &'static str;

/// Numbers first are slots of open files.
#[derive(Clone, Debug)]
enum Call {
    Open(usize, Name, OFlag),
    Close(usize),
    Write(usize, usize, u8),
    WriteAt(usize, u64, usize),
    ReadAt(usize, u64, usize),
    SeekToEnd(usize),
    Resize(usize, u64),
    Allocate(usize, i64, i64, FallocateFlags),
    Lock(usize, bool),
    Stamp(usize, u64),
    LinkOpen(usize, Name),
    Mkdir(Name),
    Rmdir(Name),
    Unlink(Name),
    Link(Name, Name),
    Symlink(Name, Name),
    Rename(Name, Name, RenameFlags),
    Chmod(Name, u32),
    Xattr(Name, Option<u8>),
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let name = || prop::sample::select(vec!["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"]);
    let (slot, offset, len) = (
        || 0..3usize,
        || prop_oneof![0..20u64, 4000..4200u64, 0..400_000u64],
        || prop_oneof![0..20usize, 0..300_000usize],
    );
    let creates = OFlag::O_RDWR | OFlag::O_CREAT;
    let flags = [
        creates,
        creates | OFlag::O_EXCL,
        creates | OFlag::O_TRUNC,
        creates | OFlag::O_APPEND,
        OFlag::O_RDONLY,
        OFlag::O_WRONLY | OFlag::O_NOFOLLOW,
        OFlag::O_RDWR | OFlag::O_TMPFILE,
    ];
    let keep = FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let modes = [FallocateFlags::empty(), keep, keep | FallocateFlags::FALLOC_FL_PUNCH_HOLE];
    let renames =
        [RenameFlags::empty(), RenameFlags::RENAME_NOREPLACE, RenameFlags::RENAME_EXCHANGE];
    let call = prop_oneof![
        6 => (slot(), name(), prop::sample::select(flags.to_vec())).prop_map(|(slot, name, flags)| Call::Open(slot, name, flags)),
        1 => slot().prop_map(Call::Close),
        3 => (slot(), len(), 1..=255u8).prop_map(|(slot, len, byte)| Call::Write(slot, len, byte)),
        2 => (slot(), offset(), len()).prop_map(|(slot, at, len)| Call::WriteAt(slot, at, len)),
        2 => (slot(), offset(), len()).prop_map(|(slot, at, len)| Call::ReadAt(slot, at, len)),
        1 => slot().prop_map(Call::SeekToEnd),
        2 => (slot(), offset()).prop_map(|(slot, len)| Call::Resize(slot, len)),
        2 => (slot(), offset(), len(), prop::sample::select(modes.to_vec())).prop_map(|(slot, at, len, mode)| Call::Allocate(slot, at as i64, len as i64, mode)),
        2 => (slot(), any::<bool>()).prop_map(|(slot, exclusive)| Call::Lock(slot, exclusive)),
        1 => (slot(), 0..1_000_000u64).prop_map(|(slot, time)| Call::Stamp(slot, time)),
        1 => (slot(), name()).prop_map(|(slot, name)| Call::LinkOpen(slot, name)),
        4 => name().prop_map(Call::Mkdir),
        1 => name().prop_map(Call::Rmdir),
        2 => name().prop_map(Call::Unlink),
        2 => (name(), name()).prop_map(|(from, to)| Call::Link(from, to)),
        1 => (name(), name()).prop_map(|(target, name)| Call::Symlink(target, name)),
        5 => (name(), name(), prop::sample::select(renames.to_vec())).prop_map(|(from, to, flags)| Call::Rename(from, to, flags)),
        1 => (name(), prop::sample::select(vec![0o700, 0o755, 0o1777])).prop_map(|(name, mode)| Call::Chmod(name, mode)),
        2 => (name(), any::<Option<u8>>()).prop_map(|(name, value)| Call::Xattr(name, value)),
    ];
    prop::collection::vec(call, 1..60)
}

struct Player {
    root: PathBuf,
    files: [Option<File>; 3],
}

fn digest(bytes: &[u8]) -> String {
    format!("{} bytes, {:x}", bytes.len(), savecheck_harness::disk::Hasher::of(bytes))
}

impl Player {
    fn file(&self, slot: usize) -> io::Result<&File> {
        self.files[slot].as_ref().ok_or(nix::Error::EBADF.into())
    }

    fn play(&mut self, call: &Call) -> io::Result<String> {
        let path = |name: &str| self.root.join(name);
        match *call {
            Call::Open(slot, name, flags) => {
                self.files[slot] = Some(
                    nix::fcntl::open(
                        &path(name),
                        flags | OFlag::O_CLOEXEC,
                        Mode::from_bits_truncate(0o744),
                    )?
                    .into(),
                )
            }
            Call::Close(slot) => self.files[slot] = None,
            Call::Write(slot, len, byte) => {
                return Ok(self.file(slot)?.write(&vec![byte; len])?.to_string());
            }
            Call::WriteAt(slot, at, len) => {
                return Ok(self.file(slot)?.write_at(&vec![7; len], at)?.to_string());
            }
            Call::ReadAt(slot, at, len) => {
                let mut bytes = vec![0; len];
                let len = self.file(slot)?.read_at(&mut bytes, at)?;
                return Ok(digest(&bytes[..len]));
            }
            // Where a folder ends is each filesystem's own business.
            Call::SeekToEnd(slot) if self.file(slot)?.metadata()?.is_dir() => {}
            Call::SeekToEnd(slot) => {
                return Ok(self.file(slot)?.seek(SeekFrom::End(0))?.to_string());
            }
            Call::Resize(slot, len) => self.file(slot)?.set_len(len)?,
            Call::Allocate(slot, at, len, mode) => fallocate(self.file(slot)?, mode, at, len)?,
            Call::Lock(slot, exclusive) => {
                let file = self.file(slot)?;
                return Ok(format!(
                    "{:?}",
                    if exclusive { file.try_lock() } else { file.try_lock_shared() }
                ));
            }
            Call::Stamp(slot, time) => {
                self.file(slot)?.set_modified(UNIX_EPOCH + Duration::from_secs(time))?;
                return Ok(self.file(slot)?.metadata()?.mtime().to_string());
            }
            Call::LinkOpen(slot, name) => {
                let link =
                    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(self.file(slot)?));
                nix::unistd::linkat(
                    AT_FDCWD,
                    Path::new(&link),
                    AT_FDCWD,
                    &path(name),
                    AtFlags::AT_SYMLINK_FOLLOW,
                )?;
            }
            Call::Mkdir(name) => fs::create_dir(path(name))?,
            Call::Rmdir(name) => fs::remove_dir(path(name))?,
            Call::Unlink(name) => fs::remove_file(path(name))?,
            Call::Link(from, to) => fs::hard_link(path(from), path(to))?,
            Call::Symlink(target, name) => symlink(target, path(name))?,
            Call::Rename(from, to, flags) => {
                renameat2(AT_FDCWD, &path(from), AT_FDCWD, &path(to), flags)?
            }
            Call::Chmod(name, mode) => {
                fs::set_permissions(path(name), fs::Permissions::from_mode(mode))?
            }
            Call::Xattr(name, Some(value)) => xattr::set(path(name), "user.key", &[value])?,
            Call::Xattr(name, None) => xattr::remove(path(name), "user.key")?,
        }
        Ok(String::new())
    }
}

fn tree(path: &Path) -> String {
    let found = fs::symlink_metadata(path).unwrap();
    let body = if found.is_dir() {
        let mut names: Vec<_> =
            fs::read_dir(path).unwrap().map(|item| item.unwrap().file_name()).collect();
        names.sort();
        names.iter().map(|name| format!("{name:?}: {}", tree(&path.join(name)))).collect()
    } else if found.is_symlink() {
        format!("{:?}", fs::read_link(path).unwrap())
    } else {
        format!("{} links, {}", found.nlink(), digest(&fs::read(path).unwrap()))
    };
    format!("({:o} {:?} {body})", found.mode(), xattr::get(path, "user.key").ok().flatten())
}

#[test]
fn random_calls_give_the_results_and_errnos_of_a_real_folder() {
    let Some(mounted) = Mounted::new() else { return };
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let compare = |calls: Vec<Call>| {
        let folders =
            ["", "mount"].map(|parent| tempfile::tempdir_in(mounted.lab.path(parent)).unwrap());
        let mut players = folders
            .each_ref()
            .map(|folder| Player { root: folder.path().into(), files: Default::default() });
        for call in &calls {
            let [real, ours] = players
                .each_mut()
                .map(|player| player.play(call).map_err(|error| error.raw_os_error()));
            prop_assert_eq!(real, ours, "{:?}", call);
        }
        prop_assert_eq!(tree(folders[0].path()), tree(folders[1].path()));
        Ok(())
    };
    TestRunner::new(config).run(&calls(), compare).unwrap();
}

#[test]
fn at_length_it_passes_a_long_run_of_fsx() {
    let Some(mounted) = Mounted::new() else { return };
    let weights = [
        "close_open",
        "read",
        "write",
        "mapread",
        "mapwrite",
        "invalidate",
        "truncate",
        "fsync",
        "fdatasync",
        "posix_fallocate",
        "punch_hole",
        "sendfile",
        "posix_fadvise",
        "copy_file_range",
    ];
    mounted.lab.write(
        "fsx.toml",
        format!("[weights]\n{}", weights.map(|name| format!("{name} = 1\n")).concat()),
    );
    mounted
        .lab
        .shell("fsx -f fsx.toml -N 50000 -S 1 -P . mount/file")
        .exits(0)
        .says("All operations completed A-OK!");
}
