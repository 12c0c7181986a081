//! Makes a system call on the live disk, and says what should become of the real one.

use std::fs::File;

use nix::errno::Errno;

use super::descriptors::Need;
use super::resolve::{Target, Visit};
use crate::backend::maps::shared_within;
use crate::disk::{
    Attributes, Change, Entry, Ino, Inode, Node, PAGE, Paths, RenameMode, Seed, SyncScope, Time,
};
use crate::live::{Lock, Reach};
use crate::scheduler::Pace;
use crate::syscall::{Alteration, Look, Place, StatLayout, Syscall, TimeUnit};

pub enum Action {
    /// Let the call through. It changes nothing on the disk, and may block.
    Pass,
    /// Return this without making the call.
    Answer(i64),
    /// The disk has accepted the call. Make it for real, and then handle the `Sequel`.
    Make(Sequel),
    /// The call would wait for another process, so have it made again in a moment.
    Repeat,
}

pub enum Sequel {
    Nothing,
    /// The descriptor that it returns is of this new inode.
    Opened(Ino),
    Made(std::path::PathBuf, Ino),
    /// The call must move exactly this many bytes, once `Patch` is applied to its arguments.
    Moves(u64, Patch),
    FailsAnyway(Errno),
    Space {
        result: u64,
        size: u64,
        free: u64,
    },
    TriesLock,
    Shows {
        ino: Ino,
        inode: Box<Inode>,
        result: (u64, StatLayout),
    },
    /// It has been answered, and only moves its descriptor to this position.
    SeeksInstead {
        position: u64,
        result: i64,
    },
    /// The disk refused the call. The kernel will too, and knows which error to report first.
    IsRefused,
}

/// Changes to a call's arguments that last until it returns.
#[derive(Default)]
pub struct Patch {
    pub argument: Option<(usize, u64)>,
    pub word: Option<(u64, u64)>,
}

/// The errors that no fault gives, and that the scratch folder will give as the disk does.
const REFUSALS: [Errno; 11] = [
    Errno::EBADF,
    Errno::EEXIST,
    Errno::EFAULT,
    Errno::EISDIR,
    Errno::ELOOP,
    Errno::ENAMETOOLONG,
    Errno::ENODATA,
    Errno::ENOENT,
    Errno::ENOTDIR,
    Errno::ENOTEMPTY,
    Errno::EPERM,
];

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
        let is_listing = matches!(syscall, Syscall::List { .. });
        let action = self.make_on_disk(syscall);
        // The scratch folder would take what the model refuses.
        let is_models = self.call.as_ref().is_some_and(|call| call.was_refused());
        match action {
            Err(errno) if REFUSALS.contains(&errno) && !is_listing && !is_models => {
                Ok(if self.before.get().is_some() {
                    Action::Make(Sequel::IsRefused)
                } else {
                    Action::Pass
                })
            }
            action => action,
        }
    }

    fn make_on_disk(&mut self, syscall: Syscall) -> Result<Action, Errno> {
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
                self.keep_if_open(&entry)?;
                self.call()?.unlink(entry, folder).and(MAKE)
            }
            Syscall::Rename { from, to, flags } => {
                let (from, to) = or_pass!(self.both(from, to)?);
                let (source, target) = (or_pass!(from.entry), or_pass!(to.entry));
                let mode = RenameMode::from_flags(flags)?;
                // The kernel answers these itself, even on a filesystem that refuses the flags.
                match (mode, from.ino, to.ino) {
                    (RenameMode::NoReplace, Ok(_), Ok(_)) => Err(Errno::EEXIST),
                    (RenameMode::Exchange, Ok(_), Err(Errno::ENOENT)) => Err(Errno::ENOENT),
                    _ => self.rename(source, target, mode),
                }
            }
            Syscall::Alter(place, alteration) => {
                let writes =
                    matches!(alteration, Alteration::Resize(_) | Alteration::Allocate { .. });
                if place.path.is_none() {
                    or_pass!(
                        self.open_file(
                            place.from,
                            if writes { Need::Writing } else { Need::Nothing }
                        )
                    );
                }
                let ino = or_pass!(self.resolve(place)?).ino?;
                self.alter(ino, alteration).and(MAKE)
            }
            Syscall::Look(place, look) => {
                let ino = or_pass!(self.resolve(place)?).ino?;
                self.look(ino, look).map(|()| Action::Pass)
            }
            Syscall::Stat { place, result, layout } => {
                let ino = or_pass!(self.resolve(place)?).ino?;
                let inode = Box::new(self.call()?.stat(ino)?);
                Ok(Action::Make(Sequel::Shows { ino, inode, result: (result, layout) }))
            }
            Syscall::List { fd, address, room, layout } => self.list(fd, (address, room), layout),
            Syscall::Execute(place) => {
                if let Some(target) = self.resolve(place)? {
                    self.look(target.ino?, Look::Body)?;
                }
                self.close_where(|tracee, fd| tracee.flags(fd) & libc::O_CLOEXEC != 0);
                Ok(Action::Pass)
            }
            Syscall::Statfs { place, result } => {
                or_pass!(self.resolve(place)?).ino?;
                let (size, free) = self.call()?.capacity();
                Ok(Action::Make(Sequel::Space { result, size, free }))
            }
            Syscall::Read { fd, buffers, offset } => self.read(fd, buffers, offset),
            Syscall::Write { fd, buffers, offset, flags } => self.write(fd, buffers, offset, flags),
            Syscall::Copy { from, from_offset, to, to_offset, len, len_index, waits } => {
                self.copy((from, from_offset), (to, to_offset), (len, len_index), waits)
            }
            Syscall::Close(fd) => Ok(self
                .close(&[fd])
                .map_or_else(|errno| Action::Make(Sequel::FailsAnyway(errno)), |()| Action::Pass)),
            Syscall::CloseRange(range) => {
                self.close_where(|_, fd| range.contains(&(fd as u32)));
                Ok(Action::Pass)
            }
            Syscall::Duplicate { from, onto } => {
                if from != onto && from >= 0 && self.tracee.link(from).is_symlink() {
                    let _ = self.close(&[onto]);
                }
                Ok(Action::Pass)
            }
            // The scratch folder need not be durable, so syncs end here.
            Syscall::Sync(fd, scope) => {
                let ino = or_pass!(self.open_file(fd, Need::Nothing));
                or_pass!((!matches!(self.live.disk().get(ino)?.node, Node::Special)).then_some(()));
                self.sync(ino, scope).map(|()| Action::Answer(0))
            }
            Syscall::SyncAll(None) => {
                self.take_all_stores();
                self.call()?.sync_all();
                Ok(Action::Answer(0))
            }
            Syscall::SyncAll(Some(fd)) => {
                or_pass!(self.open_file(fd, Need::Nothing));
                self.take_all_stores();
                self.call()?.syncfs().map(|()| Action::Answer(0))
            }
            Syscall::Map { fd, offset, len, shared } => {
                let ino = or_pass!(self.regular_file(fd, Need::Reading));
                self.enter(Pace::Step)?.read_unseen(ino, offset, len)?;
                if shared && self.tracee.flags(fd) & libc::O_ACCMODE == libc::O_RDWR {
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
                or_pass!(addresses.start.is_multiple_of(PAGE).then_some(()));
                let mapped = shared_within(&self.tracee.maps(), &addresses, &self.mirror.seen_as);
                for (real, ranges) in mapped {
                    let Some(ino) = self.mirror.ino(real) else { continue };
                    self.mirror.take_stores(self.live, self.actor, ino, Pace::Writeback);
                    if sync {
                        self.enter(Pace::Step)?.sync_ranges(ino, &ranges)?;
                    }
                }
                Ok(Action::Pass)
            }
            Syscall::Lock { fd, waits, kind } => {
                let ino = or_pass!(self.open_file(fd, Need::Nothing));
                let (actor, flags) = (self.actor, self.tracee.flags(fd));
                let (owner, handle, range, pid, reach) = Default::default();
                let lock = Lock { ino, actor, owner, handle, range, kind, pid, reach };
                Ok(match self.call()?.contend(&lock, flags)? {
                    Reach::Actor(_) => Action::Answer(0),
                    _ if waits => Action::Pass,
                    _ => Action::Make(Sequel::TriesLock),
                })
            }
        }
    }

    /// Resolves both places. The disk counts as a filesystem of its own, so crossing it gives
    /// `EXDEV`.
    fn both(&mut self, from: Place, to: Place) -> Result<Option<(Target, Target)>, Errno> {
        match (self.resolve(from)?, self.resolve(to)?) {
            (Some(from), Some(to)) => Ok(Some((from, to))),
            (None, None) => Ok(None),
            _ => Err(Errno::EXDEV),
        }
    }

    fn open(&mut self, place: Place, flags: i32, mode: u32) -> Result<Action, Errno> {
        let target = or_pass!(self.resolve(place)?);
        // `O_PATH` makes the kernel ignore the flags that would create or change a file.
        or_pass!((flags & libc::O_PATH == 0).then_some(()));
        let unnamed = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let entry = match target.ino {
            Err(_) if flags & libc::O_CREAT != 0 => target.entry,
            Ok(_) if unnamed => None,
            Ok(_) if flags & (libc::O_CREAT | libc::O_EXCL) == libc::O_CREAT | libc::O_EXCL => {
                return Err(Errno::EEXIST);
            }
            found => {
                let call = self.call()?;
                let is_file = call.disk().content(found?).is_ok();
                or_pass!((is_file && flags & libc::O_DIRECTORY == 0).then_some(()));
                let handle = call.open(found?, flags)?;
                call.release(handle);
                self.mirror.open_files.lock().note_open(found?);
                return MAKE;
            }
        };
        let seed = Seed::new(libc::S_IFREG | mode & 0o7777 & !self.tracee.umask());
        let ino = self.call()?.make(entry, seed)?;
        self.mirror.open_files.lock().note_open(ino);
        if unnamed {
            self.keep(ino)?;
        }
        Ok(Action::Make(Sequel::Opened(ino)))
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
        self.keep_if_open(&to)?;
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
            Look::Access(_) => call.access(ino, libc::F_OK)?,
            Look::Body => drop(call.link_target(ino)),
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
            Alteration::Allocate { offset, len, .. } if (offset as i64) < 0 || len as i64 <= 0 => {
                return Err(Errno::EINVAL);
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
