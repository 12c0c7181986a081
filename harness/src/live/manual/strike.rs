//! Applies the rules to one call.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::{CallName, Effect, ManualFaults};
use crate::disk::{Change, Disk, Ino, InquiryKind, Op, PIECE, Paths, ROOT, SyncScope};
use crate::fault::Decision;
use crate::live::Call;

/// What the rules make of a call.
#[derive(Default)]
struct Ruling {
    decision: Option<Decision>,
    /// Each with the number of its rule.
    delays: Vec<(u64, Duration)>,
}

impl ManualFaults {
    /// Every delay that is due applies, and the first error or short write.
    fn rule_on(
        &mut self,
        names: &[CallName],
        paths: impl Fn(&Paths) -> Vec<PathBuf>,
        len: u64,
    ) -> Ruling {
        let mut ruling = Ruling::default();
        for armed in self.rules.iter_mut().filter(|armed| armed.rule.on.names_any(names)) {
            let is_possible = armed.rule.effect != Effect::ShortWrite || len > 1;
            let is_covered = paths(&self.paths).iter().any(|path| armed.rule.on.covers(path));
            if !(is_possible && is_covered && armed.is_due()) {
                continue;
            }
            match armed.rule.effect {
                Effect::Delay(delay) => ruling.delays.push((armed.number, delay)),
                _ if ruling.decision.is_some() => continue,
                Effect::Error(errno) => ruling.decision = Some(Decision::Fail(errno)),
                Effect::ShortWrite => ruling.decision = Some(Decision::Shorten(len / 2)),
            }
            armed.fired += 1;
        }
        ruling
    }
}

fn names_of(op: &Op, disk: &Disk) -> &'static [CallName] {
    use CallName::*;
    match op {
        Op::Change(Change::Create { seed, .. }) => match seed.mode & libc::S_IFMT {
            libc::S_IFREG => &[Open, Create],
            libc::S_IFDIR => &[Mkdir],
            libc::S_IFLNK => &[Symlink],
            _ => &[Create],
        },
        Op::Change(Change::Link { .. }) => &[Link],
        Op::Change(Change::Unlink { ino, .. }) if disk.folder(*ino).is_ok() => &[Rmdir],
        Op::Change(Change::Unlink { .. }) => &[Unlink],
        Op::Change(Change::Rename { .. }) => &[Rename],
        Op::Change(Change::Write(_)) => &[Write],
        Op::Change(Change::Resize { .. }) => &[Truncate],
        Op::Change(Change::Allocate { .. }) => &[Fallocate],
        Op::Change(Change::SetAttributes { .. } | Change::SetXattr { .. }) => &[Setattr],
        Op::Open { .. } => &[Open],
        Op::Read { .. } => &[Read],
        Op::Close { .. } => &[Close],
        Op::Sync { scope: SyncScope::LastWrite, .. } | Op::SyncAll | Op::Failed(..) => &[],
        Op::Inquire { .. } => &[],
        Op::Sync { .. } => &[Fsync],
    }
}

/// A rename has two.
fn paths_of(op: &Op, paths: &Paths) -> Vec<PathBuf> {
    let entries = op.change().into_iter().flat_map(Change::entries);
    let named: Vec<_> = entries.map(|entry| paths.of_entry(entry)).collect();
    if named.is_empty() { vec![paths.of(op.ino())] } else { named }
}

impl Call<'_> {
    /// For anything but a write. `cost` is the space that it needs.
    pub(in crate::live) fn strike(
        &mut self,
        op: &Op,
        cost: u64,
    ) -> Result<Option<Decision>, Errno> {
        if self.state.manual.is_none() {
            return Ok(None);
        }
        self.state.catch_up();
        let creation = op.change().filter(|change| matches!(change, Change::Create { .. }));
        if creation.is_none() {
            // A file that was open at a power cut is gone under that number.
            self.disk().get(op.ino())?;
        }
        if self.continues && matches!(op, Op::Read { .. }) {
            return Ok(None);
        }
        self.count_refusal(cost);
        let names = names_of(op, self.disk());
        let ruling = self.state.manual().rule_on(names, |paths| paths_of(op, paths), 1);
        if creation.is_some() {
            // No other call may take the number while this one is delayed.
            self.state.disk.reserve(op.ino());
        }
        self.obey(ruling)
    }

    /// For one piece of a `write()`. The rules count the call, and so only its first piece.
    pub(in crate::live) fn strike_write(
        &mut self,
        ino: Ino,
        offset: u64,
        len: u64,
    ) -> Result<Option<Decision>, Errno> {
        if self.state.manual.is_none() {
            return Ok(None);
        }
        self.state.catch_up();
        let manual = self.state.manual();
        let is_later_piece = manual.unfinished_writes.remove(&ino) == Some(offset);
        let ruling = match is_later_piece {
            true => Ruling::default(),
            false => manual.rule_on(&[CallName::Write], |paths| vec![paths.of(ino)], len),
        };
        if len == PIECE as u64 && ruling.decision.is_none() {
            manual.unfinished_writes.insert(ino, offset + len);
        }
        self.obey(ruling)
    }

    pub(in crate::live) fn strike_inquiry(
        &mut self,
        kind: InquiryKind,
        ino: Ino,
    ) -> Result<(), Errno> {
        let name = match kind {
            // Without the top folder's status, nobody could find the mount to clear the rule.
            InquiryKind::Stat if ino != ROOT => CallName::Stat,
            InquiryKind::List => CallName::Readdir,
            _ => return Ok(()),
        };
        self.state.catch_up();
        let ruling = self.state.manual().rule_on(&[name], |paths| vec![paths.of(ino)], 1);
        match self.obey(ruling)? {
            Some(Decision::Fail(errno)) => Err(errno),
            _ => Ok(()),
        }
    }

    pub(in crate::live) fn count_refusal(&mut self, cost: u64) {
        if self.state.manual_space_left().is_some_and(|left| cost > left) {
            self.state.manual().refusals += 1;
        }
    }

    /// Waits out the delays, while other calls go on. The call fails if the power does meanwhile.
    fn obey(&mut self, ruling: Ruling) -> Result<Option<Decision>, Errno> {
        let cuts = self.state.manual().cuts;
        for (number, delay) in ruling.delays {
            let lasts = |manual: &mut ManualFaults| {
                manual.cuts == cuts && manual.rules.iter().any(|rule| rule.number == number)
            };
            let end = Instant::now() + delay;
            self.live.changed.wait_while_until(&mut self.state, |state| lasts(state.manual()), end);
        }
        if self.state.manual().cuts == cuts { Ok(ruling.decision) } else { Err(Errno::EIO) }
    }
}
