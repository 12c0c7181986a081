//! Makes a system call on the live disk, and says what should become of the real one.

use std::fs::File;

use nix::errno::Errno;

use super::decode::{Alteration, Look, Place, Syscall, TimeUnit};
use super::resolve::{Target, Visit};
use crate::disk::{Attributes, Change, Entry, Ino, Node, Paths, RenameMode, Seed, SyncScope, Time};
use crate::live::LockScope;
use crate::scheduler::Pace;

pub enum Action {
    /// It changes nothing on the disk, and may block.
    Pass,
    /// Return this without making the call.
    Answer(i64),
    /// The disk has taken it. Make it for real, and then see to this.
    Make(Sequel),
}

pub enum Sequel {
    Nothing,
    /// The descriptor that it returns is of this new inode.
    Opened(Ino),
    Made(std::path::PathBuf, Ino),
    /// It must move exactly this many bytes, once its arguments are patched so.
    Moves(u64, Patch),
    FailsAnyway(Errno),
    Space {
        result: u64,
        size: u64,
        free: u64,
    },
    TriesLock,
}

/// Changes to a call's arguments that last until it returns.
#[derive(Default)]
pub struct Patch {
    pub argument: Option<(usize, u64)>,
    pub word: Option<(u64, u64)>,
}

const MAKE: Result<Action, Errno> = Ok(Action::Make(Sequel::Nothing));

/// Leaves a call that is not about the disk to the kernel.
macro_rules! or_pass {
    ($found:expr) => {
        match $found {
            Some(found) => found,
            None => return Ok(Action::Pass),
        }
    };
}
pub(super) use or_pass;

impl Visit<'_> {
    pub fn translate(&mut self, syscall: Syscall) -> Result<Action, Errno> {
        match syscall {
            Syscall::Open { place, flags, mode } => self.open(place, flags, mode),
            Syscall::Make { place, mode } => {
                self.make(place, |visit| Ok(Seed::new(mode & !visit.tracee.umask())))
            }
            Syscall::Symlink { target, place } => {
                self.make(place, |visit| Ok(Seed::symlink(visit.tracee.string(target)?)))
            }
            Syscall::Link { from, to } => {
                let (from, to) = or_pass!(self.both(from, to)?);
                self.call()?.link(from.ino?, to.entry.ok_or(Errno::EEXIST)?).and(MAKE)
            }
            Syscall::Unlink { place, folder } => {
                let entry = or_pass!(or_pass!(self.resolve(place)?).entry);
                self.call()?.unlink(entry, folder).and(MAKE)
            }
            Syscall::Rename { from, to, flags } => {
                let (from, to) = or_pass!(self.both(from, to)?);
                self.rename(
                    or_pass!(from.entry),
                    or_pass!(to.entry),
                    RenameMode::from_flags(flags)?,
                )
            }
            Syscall::Alter(place, alteration) => {
                let ino = or_pass!(self.resolve(place)?).ino?;
                self.alter(ino, alteration).and(MAKE)
            }
            Syscall::Look(place, look) => {
                let ino = or_pass!(self.resolve(place)?).ino?;
                self.look(ino, look).map(|()| Action::Pass)
            }
            Syscall::Statfs { place, result } => {
                or_pass!(self.resolve(place)?).ino?;
                let (size, free) = self.call()?.capacity();
                Ok(Action::Make(Sequel::Space { result, size, free }))
            }
            Syscall::Read { fd, buffers, offset } => self.read(fd, buffers, offset),
            Syscall::Write { fd, buffers, offset, flags } => self.write(fd, buffers, offset, flags),
            Syscall::Copy { from, from_offset, to, to_offset, len, len_index } => {
                self.copy((from, from_offset), (to, to_offset), len, len_index)
            }
            Syscall::Close(fd) => {
                let ino = or_pass!(self.file(fd));
                let closed = self.enter(Pace::Free)?.close(ino, 0);
                Ok(closed.map_or_else(
                    |errno| Action::Make(Sequel::FailsAnyway(errno)),
                    |()| Action::Pass,
                ))
            }
            // The scratch folder need not be durable, so syncs end here.
            Syscall::Sync(fd, scope) => {
                self.sync(or_pass!(self.file(fd)), scope).map(|()| Action::Answer(0))
            }
            Syscall::SyncAll(fd) => {
                or_pass!(fd.map_or(Some(0), |fd| self.file(fd)));
                self.take_all_stores();
                self.call()?.sync_all();
                Ok(Action::Answer(0))
            }
            Syscall::Map(fd) => {
                let ino = or_pass!(self.file(fd));
                if self.tracee.flags(fd) & libc::O_ACCMODE == libc::O_RDWR {
                    self.mirror.note_mapping(
                        self.actor,
                        ino,
                        File::open(self.tracee.link(fd)).map_err(|_| self.blind())?,
                    );
                }
                Ok(Action::Pass)
            }
            Syscall::Unmap { addresses, sync } => {
                or_pass!(self.mirror.mapped().first());
                for ino in self
                    .tracee
                    .mapped_files(&addresses, &self.mirror.seen_as)
                    .into_iter()
                    .filter_map(|real| self.mirror.ino(real))
                {
                    self.mirror.take_stores(self.live, self.actor, ino, Pace::Writeback);
                    if sync {
                        self.enter(Pace::Step)?.sync(ino, SyncScope::Data)?;
                    }
                }
                Ok(Action::Pass)
            }
            Syscall::Lock { fd, waits } => {
                let ino = or_pass!(self.file(fd));
                let call = self.call()?;
                call.contend(ino);
                Ok(match call.lock_scope() {
                    LockScope::Ineffective => Action::Answer(0),
                    LockScope::Effective if waits => Action::Pass,
                    LockScope::Effective => Action::Make(Sequel::TriesLock),
                })
            }
        }
    }

    /// The disk stands for a filesystem of its own, even if the scratch folder is not one.
    fn both(&mut self, from: Place, to: Place) -> Result<Option<(Target, Target)>, Errno> {
        match (self.resolve(from)?, self.resolve(to)?) {
            (Some(from), Some(to)) => Ok(Some((from, to))),
            (None, None) => Ok(None),
            _ => Err(Errno::EXDEV),
        }
    }

    fn open(&mut self, place: Place, flags: i32, mode: u32) -> Result<Action, Errno> {
        let target = or_pass!(self.resolve(place)?);
        let unnamed = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let entry = match target.ino {
            Err(_) if flags & libc::O_CREAT != 0 => target.entry,
            Ok(_) if unnamed => None,
            Ok(_) if flags & (libc::O_CREAT | libc::O_EXCL) == libc::O_CREAT | libc::O_EXCL => {
                return Err(Errno::EEXIST);
            }
            found => {
                let call = self.call()?;
                let is_file = call.status(found?)?.content().is_some();
                or_pass!(
                    (is_file && flags & (libc::O_PATH | libc::O_DIRECTORY) == 0).then_some(())
                );
                let handle = call.open(found?, flags)?;
                call.release(handle);
                return MAKE;
            }
        };
        let seed = Seed::new(libc::S_IFREG | mode & 0o7777 & !self.tracee.umask());
        Ok(Action::Make(Sequel::Opened(self.call()?.make(entry, seed)?)))
    }

    fn make(
        &mut self,
        place: Place,
        seed: impl FnOnce(&Self) -> Result<Seed, Errno>,
    ) -> Result<Action, Errno> {
        let entry = or_pass!(or_pass!(self.resolve(place)?).entry);
        let seed = seed(self)?;
        let call = self.call()?;
        let ino = call.make(Some(entry), seed)?;
        Ok(Action::Make(Sequel::Made(Paths::new(call.disk()).of(ino), ino)))
    }

    fn rename(&mut self, from: Entry, to: Entry, mode: RenameMode) -> Result<Action, Errno> {
        let call = self.call()?;
        let before = call.disk().lookup(to.folder, &to.name);
        match call.rename(from, to.clone(), mode) {
            Err(errno) if call.disk().lookup(to.folder, &to.name) != before => {
                Ok(Action::Make(Sequel::FailsAnyway(errno)))
            }
            renamed => renamed.and(MAKE),
        }
    }

    fn look(&mut self, ino: Ino, look: Look) -> Result<(), Errno> {
        let call = self.call()?;
        // The kernel gives the answer, an error included.
        match look {
            Look::Exists => {}
            Look::Status => drop(call.status(ino)),
            Look::Body => drop(call.link_target(ino)),
            Look::Listing => drop(call.list(ino)),
            Look::Xattrs => drop(call.with_xattrs(ino)),
            Look::Unknown => call.see_unknown(),
        }
        Ok(())
    }

    fn alter(&mut self, ino: Ino, alteration: Alteration) -> Result<(), Errno> {
        let tracee = self.tracee;
        let call = self.call()?;
        let mut attributes = Attributes::default();
        match alteration {
            Alteration::Resize(len) if (len as i64) < 0 => return Err(Errno::EINVAL),
            Alteration::Resize(len) => {
                return call
                    .disk()
                    .content(ino)
                    .map(drop)
                    .and_then(|()| call.change(Change::Resize { ino, len }));
            }
            Alteration::Allocate { mode, offset, len } => {
                return call.change(call.disk().plan_allocate(ino, offset, len, mode)?);
            }
            Alteration::Xattr { name, value, flags } => {
                let value = value
                    .map(|(address, len)| tracee.bytes(address, (len as usize).min(1 << 17)))
                    .transpose()?;
                return call.set_xattr(ino, &tracee.string(name)?, value.as_deref(), flags);
            }
            Alteration::Permissions(_)
                if matches!(call.disk().get(ino)?.node, Node::Symlink(_)) =>
            {
                return Err(Errno::EOPNOTSUPP);
            }
            Alteration::Permissions(permissions) => attributes.permissions = Some(permissions),
            Alteration::Owner { uid, gid } => {
                [attributes.uid, attributes.gid] =
                    [uid, gid].map(|id| Some(id).filter(|id| *id != u32::MAX))
            }
            Alteration::Times(0, _) => {
                [attributes.atime, attributes.mtime] = [Some(call.disk().now()); 2]
            }
            Alteration::Times(address, unit) => {
                let words =
                    tracee.words(address, if matches!(unit, TimeUnit::Seconds) { 2 } else { 4 })?;
                let (access, modification) = words.split_at(words.len() / 2);
                [attributes.atime, attributes.mtime] =
                    [access, modification].map(|time| time_from(time, unit, call.disk().now()));
            }
        }
        call.change(Change::SetAttributes { ino, attributes })
    }

    fn sync(&mut self, ino: Ino, scope: SyncScope) -> Result<(), Errno> {
        self.mirror.take_stores(self.live, self.actor, ino, Pace::Writeback);
        self.call()?.sync(ino, scope)
    }

    pub fn take_all_stores(&self) {
        for (actor, ino) in
            self.mirror.mapped().into_iter().filter(|(actor, _)| *actor == self.actor)
        {
            self.mirror.take_stores(self.live, actor, ino, Pace::Writeback);
        }
    }
}

fn time_from(words: &[u64], unit: TimeUnit, now: Time) -> Option<Time> {
    let fraction = words.get(1).map_or(0, |fraction| *fraction as Time);
    let nanos = match unit {
        TimeUnit::Nanos if fraction == libc::UTIME_OMIT => return None,
        TimeUnit::Nanos if fraction == libc::UTIME_NOW => return Some(now),
        TimeUnit::Nanos | TimeUnit::Seconds => fraction,
        TimeUnit::Micros => fraction.saturating_mul(1000),
    };
    Some((words[0] as Time).saturating_mul(1_000_000_000).saturating_add(nanos))
}
