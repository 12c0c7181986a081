//! Decides, call by call, what an injected fault does to a running save.

use nix::errno::Errno;

use super::site::Counts;
use super::{Call, Failure, FreedSpace, Injection, Site, Span};
use crate::disk::Ino;

/// A call that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub rank: usize,
    pub file: Ino,
    pub call: Call,
    /// Bytes for a read or write, else 1.
    pub len: u64,
    /// The space that it needs.
    pub cost: u64,
    pub on_folder: bool,
    pub mapped: bool,
    pub continues: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Proceed,
    /// Take only this many bytes.
    Shorten(u64),
    Fail(Errno),
    ProceedButFail(Errno),
    /// Take this many bytes, then die.
    Kill {
        after: u64,
        all_ranks: bool,
    },
}

#[derive(Default)]
pub struct Injector {
    injection: Option<Injection>,
    counts: Counts,
    /// The error has been returned where the program can see it.
    delivered: bool,
    pub fired: bool,
}

impl Failure {
    /// Whether a real system can answer `request` with this error.
    pub(super) fn can_hit(self, request: &Request) -> bool {
        use Call::*;
        let call = request.call;
        let stores_data = matches!(call, Sync | Close) && !request.on_folder;
        !request.mapped
            && match self {
                Self::Eio => true,
                Self::Edquot => request.cost > 0 || stores_data || call == Rename,
                Self::Eacces => matches!(call, Create | Link | Unlink | Rename | OpenToWrite),
                Self::Eintr => {
                    matches!(call, Write | Sync | OpenToWrite | Allocate) && !request.continues
                        || call == Create && !request.on_folder
                }
            }
    }
}

impl Injector {
    pub fn new(injection: Option<Injection>) -> Self {
        Self { injection, ..Self::default() }
    }

    /// The space left once `taken` bytes were taken and `freed` given up, if it is limited.
    pub fn space_left(&self, taken: u64, freed: u64) -> Option<u64> {
        let Some(Injection::NoSpace { bytes, freed_space, .. }) = self.injection else {
            return None;
        };
        Some(match freed_space {
            FreedSpace::ComesBack => (bytes + freed).saturating_sub(taken),
            FreedSpace::IsTaken if self.fired => 0,
            FreedSpace::IsTaken => bytes.saturating_sub(taken),
        })
    }

    /// Whether `statfs` can warn of it. A neighbour who fills the disk gives no warning.
    pub fn shortage_shows(&self) -> bool {
        self.fired
            || matches!(
                self.injection,
                Some(Injection::NoSpace { freed_space: FreedSpace::ComesBack, .. })
            )
    }

    pub fn hits_mappings(&self) -> bool {
        matches!(self.injection, Some(Injection::NoSpace { hits_mappings: true, .. }))
    }

    pub fn decide(&mut self, request: &Request) -> Decision {
        let here = self.counts.next(request.rank, request.file, request.call);
        // How far into this request the site lies.
        let reach = |site: &Site| {
            let same = Site { after: site.after, ..here } == *site;
            site.after.checked_sub(here.after).filter(|into| same && *into < request.len)
        };
        let decision = match self.injection {
            Some(Injection::Error { site, error, span }) if error.can_hit(request) => {
                match reach(&site) {
                    Some(into @ 1..) if request.call == Call::Write && !self.delivered => {
                        Decision::Shorten(into)
                    }
                    Some(_) if !self.delivered => {
                        // On a later piece of one write(), the kernel turns an error into a short count.
                        self.delivered = !request.continues;
                        match span {
                            Span::DespiteSuccess => Decision::ProceedButFail(error.errno()),
                            _ => Decision::Fail(error.errno()),
                        }
                    }
                    _ if self.delivered
                        && span == Span::FromThenOn
                        && site.rank == request.rank
                        && lasts(&site, request) =>
                    {
                        Decision::Fail(error.errno())
                    }
                    _ => Decision::Proceed,
                }
            }
            Some(Injection::ShortWrite { site }) if !self.fired && !request.mapped => {
                match reach(&site) {
                    Some(into @ 1..) => Decision::Shorten(into),
                    Some(0) if request.continues => Decision::Shorten(1),
                    _ => Decision::Proceed,
                }
            }
            Some(Injection::Kill { site, all_ranks }) if !self.fired => {
                reach(&site).map_or(Decision::Proceed, |after| Decision::Kill { after, all_ranks })
            }
            _ => Decision::Proceed,
        };
        self.fired |= decision != Decision::Proceed;
        decision
    }

    /// Counts a call, or `len` bytes of a read or write, as done.
    pub fn done(&mut self, request: &Request, len: u64) {
        if self.injection.is_some() {
            self.counts.advance(self.counts.next(request.rank, request.file, request.call), len);
        }
    }
}

/// A disk that has stopped taking writes still serves reads from its cache.
fn lasts(site: &Site, request: &Request) -> bool {
    let reads = |call| matches!(call, Call::Read | Call::OpenToRead);
    reads(site.call) == reads(request.call)
}
