//! How an operation reaches the disk. Faults strike here, and the trace is written here.

use nix::errno::Errno;

use super::observe::Aspect;
use super::{Call, Fate};
use crate::disk::{Change, Chunk, Event, Ino, Op, SECTOR, Space, SyncScope, Write};
use crate::error::Error;
use crate::fault::{self, Decision, Request};
use crate::scheduler::{Access, Resource};

#[derive(Clone, Copy, Debug, Default)]
pub struct WriteMode {
    pub append: bool,
    /// `O_SYNC` or `O_DSYNC`.
    pub sync: bool,
    pub mapped: bool,
}

impl WriteMode {
    pub fn from_flags(flags: i32) -> Self {
        Self {
            append: flags & libc::O_APPEND != 0,
            sync: flags & libc::O_DSYNC != 0,
            mapped: false,
        }
    }
}

/// What `O_DIRECT` demands of a transfer, on a device with the smallest sectors that there are.
pub fn check_alignment(flags: i32, offset: u64, len: u64) -> Result<(), Errno> {
    let is_aligned =
        flags & libc::O_DIRECT == 0 || len == 0 || (offset | len).is_multiple_of(SECTOR);
    if is_aligned { Ok(()) } else { Err(Errno::EINVAL) }
}

impl Call<'_> {
    pub(super) fn request(&self, file: Ino, call: fault::OpKind, len: u64, cost: u64) -> Request {
        let on_folder = self.disk().folder(file).is_ok();
        Request {
            rank: self.actor,
            file,
            kind: call,
            len,
            cost,
            taken: self.state.space.taken,
            freed: self.state.space.freed,
            on_folder,
            mapped: false,
            continues: self.continues,
        }
    }

    /// Performs any operation but a write, unless a fault strikes it.
    pub(super) fn perform(&mut self, op: Op) -> Result<(), Errno> {
        let Some((call, len)) = fault::OpKind::of(&op) else { return Ok(()) };
        let ino = op.ino();
        let cost = op.change().map_or(0, |change| self.state.cost(change));
        let manual = self.strike(&op, cost)?;
        if let Op::Change(creation @ Change::Create { .. }) = &op {
            self.state.injector.follow(creation);
        }
        let mut request = self.request(ino, call, len, cost);
        request.on_folder |=
            matches!(&op, Op::Change(Change::Create { seed, .. }) if !seed.is_file());
        let model = self.state.storage.model;
        let is_sync = call == fault::OpKind::Sync;
        let flushes = is_sync || call == fault::OpKind::Close && model.capabilities().has_clients;
        let faultless = call == fault::OpKind::Close && !flushes
            || self.state.actors[self.actor].fate != Fate::Alive;
        let decision = if faultless { Decision::Proceed } else { self.decide(&request) };
        let deferred = self.state.writeback.deferred.get(&ino).copied().filter(|_| flushes);
        // A close reports a lost write, but only a sync takes the error away.
        if is_sync {
            self.state.writeback.deferred.remove(&ino);
        }
        let outcome = match (manual.unwrap_or(decision), deferred) {
            (Decision::Kill { victims, .. }, _) => return Err(self.die(victims)),
            (Decision::Fail(errno), _) | (_, Some(errno)) => {
                // A bucket mount keeps or drops a whole upload by itself.
                if flushes
                    && errno != Errno::EINTR
                    && deferred.is_none()
                    && !model.capabilities().is_bucket
                {
                    self.doom_dirty(ino);
                    if !is_sync && model.capabilities().defers_write_errors {
                        self.state.writeback.deferred.insert(ino, errno);
                    }
                }
                return Err(self.fail(op, errno));
            }
            _ if self.state.space_left().is_some_and(|left| cost > left) => {
                return Err(self.fail(op, Errno::ENOSPC));
            }
            (Decision::ProceedButFail(_), _) if model.capabilities().has_url => {
                Err(Errno::ECONNRESET)
            }
            (Decision::ProceedButFail(errno), _) => Err(errno),
            _ => Ok(()),
        };
        self.state.injector.done(&request, len);
        let stores = is_sync || flushes && model.capabilities().is_bucket;
        if stores && !matches!(op, Op::Sync { scope: SyncScope::Range, .. }) {
            self.state.writeback.dirty.remove(&ino);
        }
        if matches!(op, Op::Change(Change::Resize { len: 0, .. }))
            && ino < self.state.trace.base.next_ino()
        {
            let is_read = self.open_on_node(ino).any(|(_, open)| {
                open.actor == self.actor && open.flags & libc::O_ACCMODE == libc::O_RDONLY
            });
            self.state.actors[self.actor].cut_its_source |= is_read;
        }
        self.record(op.clone(), cost);
        outcome.map_err(|errno| self.fail(op, errno))
    }

    /// Marks the file's dirty writes as lost. After a failed writeback, the kernel never retries
    /// them.
    pub(super) fn doom_dirty(&mut self, ino: Ino) {
        for event in self.state.writeback.dirty.remove(&ino).unwrap_or_default() {
            self.state.trace.events[event].doomed = true;
        }
    }

    pub(super) fn fail(&mut self, op: Op, errno: Errno) -> Errno {
        self.state.injector.fired = true;
        self.state.gate.end_call(self.actor);
        self.record(Op::Failed(Box::new(op), errno), 0);
        errno
    }

    pub(super) fn write_to_disk(
        &mut self,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize, Errno> {
        let whole = data.len() as u64;
        let manual = if mode.mapped { None } else { self.strike_write(ino, offset, whole)? };
        let end = self.disk().content(ino)?.len();
        let offset = if mode.append { end } else { offset };
        let (_, cost) = self.state.fit(ino, offset..offset + whole, u64::MAX);
        // A ranged `msync` stores bytes that have their space already.
        let cost = if mode.mapped && mode.sync { 0 } else { cost };
        let request =
            Request { mapped: mode.mapped, ..self.request(ino, fault::OpKind::Write, whole, cost) };
        if mode.mapped && self.state.actors[self.actor].faulted {
            return Ok(data.len());
        }
        let decision = manual.unwrap_or_else(|| self.decide(&request));
        let (mut len, mut error) = match decision {
            Decision::Shorten(len) => (len, None),
            Decision::Fail(errno) | Decision::ProceedButFail(errno) => (0, Some(errno)),
            Decision::Kill { after, .. } if !mode.mapped => (after, None),
            _ => (whole, None),
        };
        if let Some(left) = self
            .state
            .space_left()
            .filter(|left| cost > *left && (!mode.mapped || self.state.injector.hits_mappings()))
        {
            self.state.injector.fired = true;
            self.count_refusal(cost);
            (len, error) =
                (self.state.fit(ino, offset..offset + whole, left).0, Some(Errno::ENOSPC));
        }
        let part = |range: std::ops::Range<u64>| {
            (offset + range.start, &data[range.start as usize..range.end as usize])
        };
        self.store(&request, part(0..len), mode, false)?;
        if let Decision::Kill { victims, .. } = decision {
            let errno = self.die(victims);
            return if mode.mapped { Ok(data.len()) } else { Err(errno) };
        }
        match error {
            Some(errno)
                if errno != Errno::EINTR
                    && self.state.storage.model.capabilities().defers_write_errors
                    && !mode.sync =>
            {
                self.store(&request, part(len..whole), mode, true)?;
                self.state.writeback.deferred.insert(ino, errno);
                Ok(data.len())
            }
            // A store into a mapping cannot fail: the process gets SIGBUS.
            Some(_) if mode.mapped => {
                self.state.actors[self.actor].faulted = true;
                self.die(fault::Victims::Rank);
                Ok(data.len())
            }
            Some(errno) if len == 0 => {
                let attempt = self.write_op(ino, (offset, &[]), mode)?;
                Err(self.fail(attempt, errno))
            }
            _ => {
                if len < whole {
                    self.state.gate.end_call(self.actor);
                }
                Ok(len as usize)
            }
        }
    }

    pub(super) fn write_op(
        &mut self,
        ino: Ino,
        (offset, bytes): (u64, &[u8]),
        mode: WriteMode,
    ) -> Result<Op, Errno> {
        let data =
            Chunk::new(bytes).map_err(|cause| self.give_up(Error::scratch_is_full(&cause)))?;
        let (mapped, continues) = (mode.mapped, self.continues);
        Ok(Op::Change(Change::Write(Write { mapped, continues, ..Write::new(ino, offset, data) })))
    }

    fn store(
        &mut self,
        request: &Request,
        (offset, bytes): (u64, &[u8]),
        mode: WriteMode,
        doomed: bool,
    ) -> Result<(), Errno> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (ino, len) = (request.file, bytes.len() as u64);
        let cost = if len == request.len {
            request.cost
        } else {
            self.state.fit(ino, offset..offset + len, u64::MAX).1
        };
        let op = self.write_op(ino, (offset, bytes), mode)?;
        self.state.injector.done(request, len);
        self.state.join_older_writes();
        let index = self.state.trace.events.len();
        self.record(op, cost);
        let state = &mut *self.state;
        state.actors[self.actor].unclosed.insert(ino);
        if mode.mapped {
            state.writeback.mapped.insert((self.actor, ino));
        }
        let Some(event) = state.trace.events.get_mut(index) else { return Ok(()) };
        event.doomed = doomed;
        if mode.sync || mode.mapped && state.actors[self.actor].syncing {
            self.record(Op::Sync { ino, scope: SyncScope::LastWrite }, 0);
        } else {
            state.writeback.dirty.entry(ino).or_default().push(index);
        }
        Ok(())
    }

    pub(super) fn record(&mut self, op: Op, cost: u64) {
        self.state.take_receipts();
        if self.state.injector.fired {
            let events = self.state.trace.events.len();
            self.state.injector.fired_at.get_or_insert(events);
        }
        let time = self.disk().now();
        let space = Space {
            taken_before: self.state.space.taken,
            freed_before: self.state.space.freed,
            cost,
        };
        self.state.space.taken += cost;
        if let Some(change) = op.change() {
            self.apply(change, time);
        }
        if !self.state.recording || self.state.is_idle_on_manual_mount(&op) {
            return;
        }
        let actor = self.actor;
        let events = &mut self.state.trace.events;
        if let (
            Some(Event { op: Op::Read { ino, len }, actor: reader, .. }),
            Op::Read { ino: next, len: more },
        ) = (events.last_mut(), &op)
            && (*ino, *reader) == (*next, actor)
        {
            *len += more;
        } else if let Err(refusal) = self.state.check_limits(&op) {
            self.give_up(refusal);
        } else {
            let source = self.state.actors[actor].source_line();
            self.state.trace.events.push(Event { op, actor, time, space, doomed: false, source });
        }
    }

    fn apply(&mut self, change: &Change, time: i64) {
        let ino = change.ino();
        for entry in change.entries() {
            self.touch(|| Resource::Name(entry.clone()), Access::Write);
            self.touch(|| Resource::Listing(entry.folder), Access::Add);
        }
        if change.entries().next().is_none() {
            self.touch(|| Resource::File(ino), Access::Write);
        }
        self.state.injector.follow(change);
        let end = self.disk().content(ino).map(|content| content.len());
        match (change, &mut self.state.observer) {
            (Change::Write(write), Some(observer))
                if end == Ok(write.offset) && observer.appends_to(ino) => {}
            (Change::Resize { len: 0, .. }, Some(observer)) => observer.wipe(ino),
            (_, Some(observer)) if change.alters_content() => observer.see(ino, Aspect::Body),
            _ => {}
        }
        let state = &mut *self.state;
        let allocated =
            |state: &super::State| state.disk.get(ino).map_or(0, |inode| inode.allocated());
        let before = allocated(state);
        state.disk.apply(change, time);
        state.space.freed += before.saturating_sub(allocated(state));
        if matches!(change, Change::Create { .. } | Change::Resize { len: 0, .. }) {
            state.space.rewritten.insert(ino);
        }
        if let Some(removed) = change.removed() {
            state.reclaim(removed);
        }
    }
}
