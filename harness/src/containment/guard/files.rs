//! The guard's answer to a call that would change a file.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess, geteuid};

use super::Inspection;
use crate::containment::Writes;
use crate::containment::caches::is_bytecode;
use crate::containment::effect::Effect;
use crate::containment::locate::{Location, SHARED_MEMORY, errno, nearest_folder};
use crate::containment::needs::Need;
use crate::disk::Hasher;
use crate::syscall::{Alteration, Place, Syscall};

/// In a cell's folder: a link to each name that a run has really made in the shared memory.
const MADE: &str = "shared-memory";
/// A run that compiles this many modules uses a library that was installed without its bytecode.
const MANY_MODULES: usize = 40;

/// Removes what the runs of the cell in this folder have left in the real shared memory.
pub fn remove_shared_memory(cell: &Path) {
    for link in fs::read_dir(cell.join(MADE)).into_iter().flatten().flatten() {
        if let Ok(made) = fs::read_link(link.path()) {
            let _ = fs::remove_file(&made).or_else(|_| fs::remove_dir_all(&made));
        }
        let _ = fs::remove_file(link.path());
    }
}

/// Whether the user could really do that.
fn really_permitted(path: &Path, effect: Effect) -> Result<(), Errno> {
    match path.symlink_metadata() {
        Ok(found) if effect == Effect::Alter && found.uid() == geteuid().as_raw() => Ok(()),
        Ok(found) if !effect.changes_the_name() && !found.is_symlink() => {
            eaccess(path, AccessFlags::W_OK)
        }
        _ => eaccess(nearest_folder(path.parent().unwrap_or(path)), AccessFlags::W_OK),
    }
}

/// Whether it is one of the files in `/proc` that concern only the run's own processes.
fn is_about_a_process(path: &Path) -> bool {
    let first = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next()?.to_str());
    first.is_some_and(|name| name.ends_with("self") || name.parse::<u32>().is_ok())
        || path == Path::new("/proc/sys/kernel/ns_last_pid")
}

fn is_the_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top))
        && !path.starts_with(SHARED_MEMORY)
}

impl Inspection<'_> {
    pub fn file_call(&mut self, call: Syscall) -> Result<(), Errno> {
        let (place, effect) = match call {
            Syscall::Open { place, flags, .. } => (place, Effect::of_open(flags)),
            Syscall::Make { place, mode } => {
                (place, Effect::Create { is_folder: mode & libc::S_IFMT == libc::S_IFDIR })
            }
            Syscall::Symlink { place, .. } => (place, Effect::Create { is_folder: false }),
            Syscall::Unlink { place, .. } => (place, Effect::Remove),
            Syscall::Alter(place, Alteration::Resize(_)) => (place, Effect::Write),
            Syscall::Alter(place, _) => (place, Effect::Alter),
            Syscall::Link { from, to } => return self.between(from, to, false),
            Syscall::Rename { from, to, .. } => return self.between(from, to, true),
            _ => return Ok(()),
        };
        self.at(place, effect)
    }

    /// Whether a view that still has `place` read-only would let the run write there. A program that
    /// asks first would otherwise go a way of its own, such as to a new cache at each start.
    pub fn would_cover(&mut self, place: Place, mode: i32) -> bool {
        let Ok(Location::Host(path)) = self.place(place, false) else { return false };
        self.guard.shared.writes == Writes::Discarded
            && !is_the_kernels(&path)
            && self.sight.is_read_only(&path)
            && self.sight.reach(&path).exists()
            && eaccess(&path, AccessFlags::from_bits_truncate(mode)).is_ok()
    }

    pub fn at(&mut self, place: Place, effect: Effect) -> Result<(), Errno> {
        match self.place(place, effect == Effect::Alter)? {
            Location::Host(path) => self.change(&path, effect),
            Location::Disk | Location::Nameless | Location::Unknown => Ok(()),
        }
    }

    /// An empty path names nothing, unless the call `takes_a_descriptor` in that way.
    fn place(&mut self, place: Place, takes_a_descriptor: bool) -> Result<Location, Errno> {
        let path = place.path.map(|address| self.sight.tracee.string(address)).transpose();
        let located = path.map(Option::unwrap_or_default).and_then(|path| match path.as_bytes() {
            [] if !takes_a_descriptor => Err(Errno::ENOENT),
            [.., b'/'] | [.., b'/', b'.'] => self.locate(place.from, path.as_ref(), true),
            _ => self.locate(place.from, path.as_ref(), place.follow),
        });
        // In a view, the kernel can be left to answer a call that the guard cannot follow.
        if self.guard.watch.enforces_files { located } else { located.or(Ok(Location::Unknown)) }
    }

    pub fn locate(&mut self, from: i32, path: &Path, follows: bool) -> Result<Location, Errno> {
        let (stand_ins, folder) = (&mut self.state.stand_ins, self.guard.stand_ins_as_seen());
        self.sight.locate(from, path, follows, |link| {
            let own = stand_ins.as_mut().zip(link.strip_prefix(&folder).ok());
            own.is_some_and(|(stand_ins, link)| stand_ins.open_up(link))
        })
    }

    /// A rename if it `moves`, or else a hard link.
    fn between(&mut self, from: Place, to: Place, moves: bool) -> Result<(), Errno> {
        let effect = if moves { Effect::Replace } else { Effect::Create { is_folder: false } };
        let (from, to) = match (self.place(from, !moves)?, self.place(to, false)?) {
            (Location::Host(from), Location::Host(to)) => (from, to),
            (Location::Nameless, Location::Host(to)) => return self.change(&to, effect),
            (Location::Host(from), Location::Disk) if self.is_beside_the_folder(&from) => {
                self.state.attempts.split_moves.insert(from);
                return Ok(());
            }
            // The disk is a filesystem of its own, which nothing is renamed into or out of.
            _ => return Ok(()),
        };
        let are_free = [&from, &to].map(|path| self.is_free(path));
        // Through another name, a real file could be written.
        if !moves && !are_free[0] && are_free[1] {
            return self
                .sight
                .reach(&from)
                .symlink_metadata()
                .map_err(errno)
                .and(Err(Errno::EXDEV));
        }
        self.change(&from, if moves { Effect::Move } else { Effect::Alter })?;
        self.change(&to, effect)?;
        let may_be_split = self.guard.shared.writes == Writes::Discarded && are_free == [false; 2];
        let need = may_be_split.then(|| self.sight.lack_between(&from, &to)).flatten();
        // If no view can join the two, this error lets a program fall back on copying.
        need.map_or(Ok(()), |need| self.want(need, &to, effect).or(Err(Errno::EXDEV)))
    }

    /// Whether it would share a filesystem with the folder under test, had that not been relocated.
    fn is_beside_the_folder(&self, path: &Path) -> bool {
        let device = |path: &Path| nearest_folder(path).metadata().map(|it| it.dev()).ok();
        let at = self.guard.shared.relocation.as_ref().map(|relocation| &relocation.at);
        !self.guard.is_scratch(path) && at.is_some_and(|at| device(at) == device(path))
    }

    /// Whether it may really be written.
    pub fn is_free(&self, path: &Path) -> bool {
        self.guard.is_scratch(path)
            || self.guard.shared.permits.allows(path)
            || self.state.made.iter().any(|made| path.starts_with(made))
    }

    pub fn change(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        if let Some(stand_ins) = &mut self.state.stand_ins {
            stand_ins.is_changed |= path.starts_with(self.guard.stand_ins_as_seen());
        }
        if self.guard.is_scratch(path) || is_about_a_process(path) {
            return Ok(());
        }
        let found = self.sight.reach(path).symlink_metadata().map_err(errno);
        let kind = found.as_ref().map(fs::Metadata::file_type);
        match (effect, kind) {
            (Effect::Create { .. }, Ok(_)) => return Err(Errno::EEXIST),
            (Effect::CreateOrOpen { writes: false }, Ok(_)) => return Ok(()),
            // A GPU, a terminal, or `/dev/null`.
            (Effect::CreateOrOpen { .. } | Effect::Write, Ok(kind)) if kind.is_char_device() => {
                return Ok(());
            }
            (_, Err(Errno::ENOENT)) if effect.creates() => {}
            (_, Err(errno)) => return Err(*errno),
            _ => {}
        }
        let is_kernels = kind.is_ok_and(|kind| kind.is_block_device()) || is_the_kernels(path);
        if self.guard.shared.permits.allows(path) {
            self.allow(path, effect)
        } else if is_bytecode(path) {
            self.compile(path, effect)
        } else if is_kernels {
            self.refuse(path, effect)
        } else if self.guard.shared.writes == Writes::Discarded {
            self.discard(path, effect)
        } else if self.is_free(path) {
            Ok(())
        } else if path.starts_with(SHARED_MEMORY) && (found.is_err() || path == SHARED_MEMORY) {
            self.share_memory(path, found.is_err()).map_err(errno)
        } else {
            self.refuse(path, effect)
        }
    }

    fn allow(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        let is_top = !self.guard.shared.permits.allows(path.parent().unwrap_or(path));
        let hidden = self.guard.shared.relocation.as_ref().and_then(|it| it.at.parent());
        // The folder above a relocated one is rebuilt in memory, so that nothing new in it is real.
        if path.symlink_metadata().is_err()
            && hidden.map(nearest_folder) == Some(nearest_folder(path))
            && !is_top
        {
            self.state.attempts.written.insert(path.into());
        }
        if self.guard.shared.writes != Writes::Discarded || !is_top {
            return Ok(());
        }
        // It must be a mount in the view, and so must exist, and cannot lose its name.
        match effect {
            Effect::Remove | Effect::Move | Effect::Replace => self.refuse(path, effect),
            _ if self.state.viewed.writable.iter().any(|it| it == path) => Ok(()),
            _ => {
                path.parent().map_or(Ok(()), fs::create_dir_all).map_err(errno)?;
                let _ = match effect {
                    Effect::Create { is_folder: true } => fs::create_dir(path),
                    _ => File::create_new(path).map(drop),
                };
                self.want(Need::Allowed(path.into()), path, effect)
            }
        }
    }

    /// Python goes on without its bytecode, so that gets no cover of its own, and is not named.
    fn compile(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        let attempts = &mut self.state.attempts;
        attempts.compiled += usize::from(matches!(effect, Effect::Create { .. }));
        if attempts.compiled > MANY_MODULES && !self.state.moves_bytecode {
            self.guard.shared.moves_bytecode.store(true, Relaxed);
            attempts.is_in_vain = true;
        }
        let is_covered = self.guard.shared.writes == Writes::Discarded
            && !self.sight.is_read_only(path.parent().unwrap_or(path));
        if is_covered { Ok(()) } else { Err(Errno::EROFS) }
    }

    fn discard(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        let lack = self.sight.lack(path, effect, &self.state.viewed.needs);
        if let Some(need) = lack {
            return really_permitted(path, effect).and_then(|()| self.want(need, path, effect));
        }
        self.state.attempts.written.insert(path.into());
        Ok(())
    }

    /// Has the run start again in a view that meets `need`, if one can.
    fn want(&mut self, need: Need, path: &Path, effect: Effect) -> Result<(), Errno> {
        let is_new = !self.state.viewed.needs.all.contains(&need);
        if is_new && self.guard.shared.needs.lock().add(need) {
            self.state.attempts.is_in_vain = true;
            return Err(Errno::EROFS);
        }
        self.refuse(path, effect)
    }

    fn refuse(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        really_permitted(path, effect)?;
        self.state.attempts.refuse(path, matches!(effect, Effect::Create { .. }));
        Err(Errno::EROFS)
    }

    /// Lets the run make `path` in the real shared memory, from which it is removed afterwards.
    fn share_memory(&mut self, path: &Path, is_new: bool) -> io::Result<()> {
        // A file without a name is opened by the name of its folder.
        if is_new {
            let list = self.guard.premises.own.join(MADE);
            fs::create_dir_all(&list)?;
            symlink(path, list.join(format!("{:x}", Hasher::of(path))))?;
            self.state.made.push(path.into());
        }
        Ok(())
    }
}
