//! Names a place in a save so that it can be found again when the save is rerun.
//!
//! Request numbers and temp names differ between runs. Files in order of creation, and the bytes
//! and calls that each has seen, do not.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Derivation, Fault, FreedSpace, Injection};
use crate::disk::{Change, Ino, Op, SyncScope, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    Create,
    Link,
    Unlink,
    Rename,
    Write,
    Resize,
    Allocate,
    SetAttributes,
    OpenToRead,
    OpenToWrite,
    Read,
    Close,
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub rank: usize,
    pub file: Ino,
    pub call: Call,
    /// How many such calls the rank made on the file before; for reads and writes, how many bytes.
    pub after: u64,
}

impl Call {
    /// The call behind `op`, and how far it moves the count. `None` if nothing can go wrong with it.
    pub fn of(op: &Op) -> Option<(Self, u64)> {
        let call = match op {
            Op::Change(Change::Write(write)) => return Some((Self::Write, write.data.size())),
            Op::Read { len, .. } => return Some((Self::Read, *len)),
            Op::Change(Change::Create { .. }) => Self::Create,
            Op::Change(Change::Link { .. }) => Self::Link,
            Op::Change(Change::Unlink { .. }) => Self::Unlink,
            Op::Change(Change::Rename { .. }) => Self::Rename,
            Op::Change(Change::Resize { .. }) => Self::Resize,
            Op::Change(Change::Allocate { .. }) => Self::Allocate,
            Op::Change(Change::SetAttributes { .. } | Change::SetXattr { .. }) => {
                Self::SetAttributes
            }
            Op::Open { write: false, .. } => Self::OpenToRead,
            Op::Open { write: true, .. } => Self::OpenToWrite,
            Op::Close { .. } => Self::Close,
            Op::Sync { scope: SyncScope::LastWrite, .. } | Op::SyncAll | Op::Failed(..) => {
                return None;
            }
            Op::Sync { .. } => Self::Sync,
        };
        Some((call, 1))
    }
}

#[derive(Default)]
pub(super) struct Counts(HashMap<(usize, Ino, Call), u64>);

impl Counts {
    pub fn next(&self, rank: usize, file: Ino, call: Call) -> Site {
        Site { rank, file, call, after: self.0.get(&(rank, file, call)).copied().unwrap_or(0) }
    }

    pub fn advance(&mut self, site: Site, by: u64) {
        self.0.insert((site.rank, site.file, site.call), site.after + by);
    }
}

/// The site at which each event starts.
pub(super) fn sites(trace: &Trace) -> Vec<Option<Site>> {
    let mut counts = Counts::default();
    let sites = trace.events.iter().map(|event| {
        let (call, len) = Call::of(&event.op)?;
        let site = counts.next(event.actor, event.op.ino(), call);
        counts.advance(site, len);
        Some(site)
    });
    sites.collect()
}

/// Finds the event of a recorded save at which a fault strikes.
pub struct Locator<'a> {
    trace: &'a Trace,
    sites: Vec<Option<Site>>,
}

impl<'a> Locator<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, sites: sites(trace) }
    }

    /// The length of the trace for a fault after the save; `None` for one without a single place.
    pub fn event(&self, fault: &Fault) -> Option<usize> {
        match (&fault.injected, &fault.derived) {
            (Some(Injection::NoSpace { bytes, freed_space, .. }), None) => {
                self.trace.events.iter().position(|event| {
                    let returned = if *freed_space == FreedSpace::ComesBack {
                        event.space.freed_before
                    } else {
                        0
                    };
                    event.space.taken_before + event.space.cost > bytes + returned
                })
            }
            (
                Some(
                    Injection::Error { site, .. }
                    | Injection::ShortWrite { site }
                    | Injection::Kill { site, .. },
                ),
                None,
            ) => self.sites.iter().rposition(|start| {
                start.is_some_and(|start| {
                    start.after <= site.after && Site { after: site.after, ..start } == *site
                })
            }),
            (None, Some(Derivation::Kill(moment))) => Some(moment.completed(self.trace)),
            (None, Some(Derivation::Power(crash) | Derivation::Torn(crash))) => {
                Some(crash.at.completed(self.trace))
            }
            (None, Some(Derivation::Damage(_))) => Some(self.trace.events.len()),
            _ => None,
        }
    }
}
