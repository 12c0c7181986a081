//! Decides, call by call, what an injected fault does to a running save.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::family::Signal;
use super::kinds::{Anchor, Cue, Failure, FreedSpace, Injection, Span, Warning};
use super::site::{OpKind, Site, StableWords, Tracker};
use crate::disk::{Change, Disk, Ino, Paths};

/// Even an idle host cannot aim a signal at work that is shorter.
pub const SHORTEST_WORK: Duration = Duration::from_millis(1);

/// An injection, with what it takes to find its site.
#[derive(Clone)]
pub struct Aim {
    pub injection: Injection,
    pub words: Arc<StableWords>,
    pub warning: Option<Warning>,
    /// For a signal during work: how long that work took in the control.
    pub work: Duration,
}

impl Aim {
    pub fn new(injection: Injection, words: &Arc<StableWords>) -> Self {
        Self { injection, words: words.clone(), warning: None, work: Duration::ZERO }
    }
}

/// A signal that is due some time after its cue.
pub struct Alarm {
    pub cue: Cue,
    pub delay: Duration,
    /// How much later than that it may come, if its work can be aimed at.
    pub leeway: Option<Duration>,
    pub signal: Signal,
}

/// How well an alarm's signal has hit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    AsAimed,
    /// It was on time, but the job had gone on to its next step.
    StepWasOver,
    /// The host sent it after its leeway, and so perhaps into another step.
    HeldUp,
}

/// A call that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub rank: usize,
    pub file: Ino,
    pub kind: OpKind,
    /// Bytes for a read or write, else 1.
    pub len: u64,
    /// The space that the call needs. `taken` and `freed` are the run's totals before the call.
    pub cost: u64,
    pub taken: u64,
    pub freed: u64,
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
    Signal(nix::sys::signal::Signal),
    Stall,
    /// Proceed, and lose the turn after this many more steps.
    EndTurnAfter(usize),
    /// Take this many bytes, then die.
    Kill {
        after: u64,
        victims: Victims,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victims {
    Rank,
    AllRanks,
    /// The ranks on one node, with all that it has not stored.
    Node,
}

#[derive(Default)]
pub struct Injector {
    injection: Option<Injection>,
    tracker: Option<Tracker>,
    /// It sends the signal that comes first. Until then nothing else is injected.
    warner: Option<Box<Injector>>,
    pub alarm: Option<Alarm>,
    pub has_passed_the_cue: bool,
    pub timing: Timing,
    /// The error has been returned where the program can see it.
    delivered: bool,
    /// The bytes after which space runs out, once that is settled. It is below zero if the save
    /// has freed more on its way to the site than the run that the site was planned from.
    room: Option<i128>,
    pub fired: bool,
    /// How many events came before it fired.
    pub fired_at: Option<usize>,
    /// The file at the site.
    pub struck: Option<Ino>,
}

impl Failure {
    /// Whether a real system can answer `request` with this error.
    pub(super) fn can_hit(self, request: &Request) -> bool {
        use OpKind::*;
        let kind = request.kind;
        let stores_data = matches!(kind, Sync | Close) && !request.on_folder;
        !request.mapped
            && match self {
                Self::Eio => true,
                Self::Edquot => request.cost > 0 || stores_data || kind == Rename,
                Self::Eacces => matches!(kind, Create | Link | Unlink | Rename | OpenToWrite),
                Self::Eintr => {
                    matches!(kind, Write | Sync | OpenToWrite | Allocate) && !request.continues
                        || kind == Create && !request.on_folder
                }
            }
    }
}

impl Injector {
    pub fn new(aim: Option<Aim>, disk: &Disk) -> Self {
        let Some(Aim { injection, words, warning, work }) = aim else { return Self::default() };
        let warner = warning.map(|Warning { site, signal }| {
            Box::new(Self::new(Some(Aim::new(Injection::Signal { site, signal }, &words)), disk))
        });
        let alarm = match injection.clone() {
            Injection::SignalInWork { cue, percent, signal } => {
                let leeway = (work >= SHORTEST_WORK).then(|| (work / 8).max(SHORTEST_WORK / 2));
                Some(Alarm { cue, delay: work * percent.into() / 100, leeway, signal })
            }
            _ => None,
        };
        let site = injection.site().or(injection.anchor().map(|anchor| &anchor.site));
        let tracker = site.map(|site| Tracker::for_site(site, Paths::new(disk), &words));
        let room = match injection {
            Injection::NoSpace { bytes, site: None, .. } => Some(bytes.into()),
            _ => None,
        };
        Self { injection: Some(injection), tracker, warner, alarm, room, ..Self::default() }
    }

    /// Keeps up with the names of files. A creation is followed before it is decided on.
    pub fn follow(&mut self, change: &Change) {
        self.tracker.iter_mut().for_each(|tracker| tracker.follow(change));
        self.warner.iter_mut().for_each(|warner| warner.follow(change));
    }

    /// The space left once `taken` bytes were taken and `freed` given up, if it is limited.
    pub fn space_left(&self, taken: u64, freed: u64) -> Option<u64> {
        let Some(Injection::NoSpace { freed_space, .. }) = self.injection else { return None };
        let left = match freed_space {
            FreedSpace::ComesBack => self.room? + i128::from(freed) - i128::from(taken),
            FreedSpace::IsTaken if self.fired => 0,
            FreedSpace::IsTaken => self.room? - i128::from(taken),
        };
        Some(left.clamp(0, u64::MAX.into()) as u64)
    }

    /// The free space that `statfs` shows, if it knows of the shortage: a neighbour who fills the
    /// disk gives no warning. Once a save has seen a figure, space runs out there and not at the
    /// site.
    pub fn space_shown(&mut self, taken: u64, freed: u64) -> Option<u64> {
        if let Some(Injection::NoSpace { bytes, freed_space: FreedSpace::ComesBack, .. }) =
            self.injection
        {
            self.room.get_or_insert(bytes.into());
            self.fired = true;
        }
        self.space_left(taken, freed).filter(|_| self.fired)
    }

    pub fn hits_mappings(&self) -> bool {
        matches!(self.injection, Some(Injection::NoSpace { hits_mappings: true, .. }))
    }

    pub fn decide(&mut self, request: &Request) -> Decision {
        let (Some(injection), Some(tracker)) = (&self.injection, &mut self.tracker) else {
            return Decision::Proceed;
        };
        if let Some(warner) = self.warner.as_mut().filter(|warner| !warner.fired) {
            // Files are counted in the order in which they are met.
            (!request.kind.is_inquiry())
                .then(|| tracker.next(request.rank, request.file, request.kind));
            return warner.decide(request);
        }
        if let Some(Anchor { site, steps }) = injection.anchor() {
            let Request { rank, file, kind, len, .. } = *request;
            let is_there =
                !kind.is_inquiry() && site.within(&tracker.next(rank, file, kind), len).is_some();
            return if is_there { Decision::EndTurnAfter(*steps) } else { Decision::Proceed };
        }
        if injection.site().is_some_and(|site| site.kind.is_inquiry() != request.kind.is_inquiry())
        {
            return Decision::Proceed;
        }
        let here = tracker.next(request.rank, request.file, request.kind);
        // How far into this request the site lies.
        let reach = injection.site().and_then(|site| site.within(&here, request.len));
        if matches!(injection, Injection::SignalInWork { .. }) {
            self.has_passed_the_cue |= reach.is_some();
            return Decision::Proceed;
        }
        self.struck = self.struck.or(reach.map(|_| request.file));
        let decision = match *injection {
            Injection::NoSpace { freed_space, .. } => {
                let returned = if freed_space == FreedSpace::ComesBack { request.freed } else { 0 };
                let fits = reach.map(|into| into.min(request.cost.saturating_sub(1)));
                let room = fits.map(|fits| i128::from(request.taken + fits) - i128::from(returned));
                self.room = self.room.or(room);
                Decision::Proceed
            }
            Injection::Error { ref site, error, span } if error.can_hit(request) => match reach {
                Some(into @ 1..) if request.kind == OpKind::Write && !self.delivered => {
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
                _ if self.delivered && span == Span::FromThenOn && lasts(site, request) => {
                    Decision::Fail(error.errno())
                }
                _ => Decision::Proceed,
            },
            Injection::ShortWrite { .. } if !self.fired && !request.mapped => match reach {
                Some(into @ 1..) => Decision::Shorten(into),
                // Writes that split elsewhere than in the control can begin at the site.
                Some(0) if request.continues || request.len > 1 => Decision::Shorten(1),
                _ => Decision::Proceed,
            },
            Injection::Kill { all_ranks, .. } if !self.fired => {
                let victims = if all_ranks { Victims::AllRanks } else { Victims::Rank };
                reach.map_or(Decision::Proceed, |after| Decision::Kill { after, victims })
            }
            Injection::Signal { signal, .. } if !self.fired && reach.is_some() => {
                Decision::Signal(signal.number())
            }
            Injection::Stall { .. } if !self.fired && reach.is_some() => Decision::Stall,
            Injection::PowerOff { .. } if !self.fired => reach.map_or(Decision::Proceed, |after| {
                Decision::Kill { after, victims: Victims::Node }
            }),
            _ => Decision::Proceed,
        };
        self.fired |= decision != Decision::Proceed;
        decision
    }

    /// Counts a call, or `len` bytes of a read or write, as done.
    pub fn done(&mut self, request: &Request, len: u64) {
        self.warner.iter_mut().for_each(|warner| warner.done(request, len));
        if let Some(tracker) = &mut self.tracker {
            tracker.advance(request.rank, request.file, request.kind, len);
        }
    }
}

/// Whether a lasting error at `site` also hits `request`. A disk that has stopped taking a rank's
/// writes still serves its reads from the cache.
fn lasts(site: &Site, request: &Request) -> bool {
    let reads = |kind| matches!(kind, OpKind::Read | OpKind::OpenToRead);
    site.rank == request.rank && reads(site.kind) == reads(request.kind)
}
