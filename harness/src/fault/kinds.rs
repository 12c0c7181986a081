//! One fault: what is injected into a running save, and what is derived from its trace.

use nix::errno::Errno;

use super::damage::Damage;
use super::family::{Family, Race, Signal};
use super::site::Site;
use crate::crash::{Crash, Moment};
use crate::scheduler::Schedule;

/// One attempt to save, and what goes wrong with it. The default is the control.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fault {
    /// This signal comes first, and `injected` then strikes what its handler does.
    pub warning: Option<Warning>,
    /// The program can react to this, so the save is run under it.
    pub injected: Option<Injection>,
    /// The program cannot react to this, so its state is computed from the save's trace.
    pub derived: Option<Derivation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warning {
    pub site: Site,
    pub signal: Signal,
}

/// Where a stretch of work begins, in which the program may make no call on the disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cue {
    /// The first time that it comes to the disk.
    Start,
    Call(Site),
    /// It has reported so many steps.
    Step(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Injection {
    /// Space runs out at `site`, which the control reached after `bytes`. A new name costs one
    /// byte.
    NoSpace {
        bytes: u64,
        freed_space: FreedSpace,
        hits_mappings: bool,
        site: Option<Site>,
    },
    Error {
        site: Site,
        error: Failure,
        span: Span,
    },
    /// The write at `site` stops there.
    ShortWrite {
        site: Site,
    },
    /// Kills the rank at `site`, or all ranks.
    Kill {
        site: Site,
        all_ranks: bool,
    },
    /// Signals every process, just before the call at `site`.
    Signal {
        site: Site,
        signal: Signal,
    },
    /// Signals every process, this far into the work that follows `cue`.
    SignalInWork {
        cue: Cue,
        percent: u8,
        signal: Signal,
    },
    /// The call at `site` is slow to return.
    Stall {
        site: Site,
    },
    /// Cuts the power to the node of the rank at `site`, while the other nodes run on.
    PowerOff {
        site: Site,
    },
    Race {
        race: Race,
        schedule: Schedule,
        anchor: Option<Anchor>,
    },
}

/// Ends a schedule's last turn `steps` steps after the call at `site`, overriding the turn's count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Anchor {
    pub site: Site,
    pub steps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FreedSpace {
    ComesBack,
    IsTaken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Failure {
    Eio,
    Edquot,
    Eacces,
    Eintr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Span {
    Once,
    FromThenOn,
    /// Once, although the operation took effect, as when an NFS reply is lost.
    DespiteSuccess,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Derivation {
    Kill(Moment),
    Power(Crash),
    Torn(Crash),
    Damage(Damage),
    /// The process ends just after it has acknowledged a version, so that no later save hides what
    /// an error did to that one.
    Stop(Moment),
    /// The save is good, and this call of one rank of the load fails once.
    LoadError(Site),
}

impl Failure {
    pub fn errno(self) -> Errno {
        match self {
            Self::Eio => Errno::EIO,
            Self::Edquot => Errno::EDQUOT,
            Self::Eacces => Errno::EACCES,
            Self::Eintr => Errno::EINTR,
        }
    }
}

impl Injection {
    pub fn race(race: Race, schedule: Schedule) -> Self {
        Self::Race { race, schedule, anchor: None }
    }

    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::NoSpace { site, .. } => site.as_ref(),
            Self::Error { site, .. }
            | Self::ShortWrite { site }
            | Self::Kill { site, .. }
            | Self::Signal { site, .. }
            | Self::Stall { site }
            | Self::SignalInWork { cue: Cue::Call(site), .. }
            | Self::PowerOff { site } => Some(site),
            Self::Race { .. } | Self::SignalInWork { .. } => None,
        }
    }

    pub fn signal(&self) -> Option<Signal> {
        match self {
            Self::Signal { signal, .. } | Self::SignalInWork { signal, .. } => Some(*signal),
            _ => None,
        }
    }

    pub fn anchor(&self) -> Option<&Anchor> {
        match self {
            Self::Race { anchor, .. } => anchor.as_ref(),
            _ => None,
        }
    }

    /// This injection, aimed at another site.
    pub fn moved_to(mut self, other: Site) -> Self {
        match &mut self {
            Self::NoSpace { site, .. } => *site = Some(other),
            Self::Error { site, .. }
            | Self::ShortWrite { site }
            | Self::Kill { site, .. }
            | Self::Signal { site, .. }
            | Self::Stall { site }
            | Self::SignalInWork { cue: Cue::Call(site), .. }
            | Self::PowerOff { site } => *site = other,
            Self::Race { .. } | Self::SignalInWork { .. } => {}
        }
        self
    }
}

impl From<Injection> for Fault {
    fn from(injection: Injection) -> Self {
        Self { injected: Some(injection), ..Self::default() }
    }
}

impl From<Derivation> for Fault {
    fn from(derivation: Derivation) -> Self {
        Self { derived: Some(derivation), ..Self::default() }
    }
}

impl Fault {
    pub fn family(&self) -> Family {
        match (&self.derived, &self.injected) {
            (Some(Derivation::Kill(_)), _) | (None, Some(Injection::Kill { .. })) => Family::Kill,
            (Some(Derivation::Power(_)), _) | (None, Some(Injection::PowerOff { .. })) => {
                Family::Power
            }
            (Some(Derivation::Torn(_)), _) => Family::Torn,
            (Some(Derivation::Damage(damage)), _) => damage.harm.family(),
            (Some(Derivation::LoadError(_)), _) => Family::Error,
            (Some(Derivation::Stop(_)), _) => Self { derived: None, ..self.clone() }.family(),
            (None, Some(Injection::Signal { .. } | Injection::SignalInWork { .. })) => {
                Family::Signal
            }
            (None, Some(Injection::Stall { .. })) => Family::Stall,
            (None, Some(Injection::NoSpace { .. })) => Family::Enospc,
            (None, Some(Injection::Error { .. })) => Family::Error,
            (None, Some(Injection::ShortWrite { .. })) => Family::ShortWrite,
            (None, Some(Injection::Race { .. })) => Family::Concurrent,
            (None, None) => Family::Control,
        }
    }

    /// The signal that the run gets, alone or before something else.
    pub fn signal(&self) -> Option<Signal> {
        let warning = self.warning.as_ref().map(|warning| warning.signal);
        warning.or(self.injected.as_ref().and_then(Injection::signal))
    }

    /// Whether two things go wrong with one run. A power cut after a failed sync is not counted,
    /// since neither does any harm alone.
    pub fn is_twofold(&self) -> bool {
        let is_cut_off = matches!(self.derived, Some(Derivation::Kill(_)))
            || self.crash().is_some() && self.signal().is_some();
        self.warning.is_some() || self.injected.is_some() && is_cut_off
    }

    pub fn race(&self) -> Option<Race> {
        match self.injected {
            Some(Injection::Race { race, .. }) => Some(race),
            _ => None,
        }
    }

    /// Where a derived fault cuts the save off.
    pub fn moment(&self) -> Option<Moment> {
        match &self.derived {
            Some(Derivation::Kill(moment) | Derivation::Stop(moment)) => Some(*moment),
            _ => self.crash().map(|crash| crash.at),
        }
    }

    pub fn crash(&self) -> Option<&Crash> {
        match &self.derived {
            Some(Derivation::Power(crash) | Derivation::Torn(crash)) => Some(crash),
            _ => None,
        }
    }

    /// Whether it strikes a checkpoint that is complete, and not its save.
    pub fn strikes_afterwards(&self) -> bool {
        matches!(self.derived, Some(Derivation::Damage(_) | Derivation::LoadError(_)))
    }

    /// This fault, renumbered for a trace that lacks the first `events` events.
    pub fn rebased(&self, events: usize) -> Self {
        let moved = |moment| match moment {
            Moment::During { event, bytes } => {
                Moment::During { event: event.saturating_sub(events), bytes }
            }
            Moment::End => Moment::End,
        };
        let mut fault = self.clone();
        match &mut fault.derived {
            Some(Derivation::Kill(at) | Derivation::Stop(at)) => *at = moved(*at),
            Some(Derivation::Power(crash) | Derivation::Torn(crash)) => {
                crash.at = moved(crash.at);
                crash.lost =
                    crash.lost.iter().filter_map(|unit| unit.checked_sub(events)).collect();
                crash.torn.retain(|tear| tear.unit >= events);
                crash.torn.iter_mut().for_each(|tear| tear.unit -= events);
            }
            _ => {}
        }
        fault
    }

    /// The same power cut with everything stored. `None` if this fault loses and tears nothing.
    pub fn without_losses(&self) -> Option<Self> {
        let mut fault = self.clone();
        if let Some(Derivation::Power(crash) | Derivation::Torn(crash)) = &mut fault.derived {
            *crash = Crash::lossless(crash.at);
        }
        (fault != *self).then_some(fault)
    }

    /// Variants of this fault in which less goes wrong, the greatest simplification first.
    pub fn simplifications(&self) -> Vec<Self> {
        let without = |len: usize| {
            (0..len.min(16)).map(move |dropped| (0..len).filter(move |index| *index != dropped))
        };
        let mut simpler = Vec::new();
        if let Some(Derivation::Power(crash)) =
            self.derived.as_ref().filter(|_| self.crash().is_some_and(|crash| crash.lost.len() > 1))
        {
            let (front, back) = crash.lost.split_at(crash.lost.len() / 2);
            let sets = [front.to_vec(), back.to_vec()].into_iter().chain(
                without(crash.lost.len()).map(|kept| kept.map(|index| crash.lost[index]).collect()),
            );
            simpler.extend(sets.map(|lost| Self {
                derived: Some(Derivation::Power(Crash { lost, ..crash.clone() })),
                ..self.clone()
            }));
        }
        if let Some(Injection::Race { race, schedule, .. }) = &self.injected {
            let shorter = schedule.turns.split_last().map(|(last, turns)| Schedule {
                turns: turns.into(),
                then: last.actor,
                ..*schedule
            });
            simpler.extend(shorter.map(|schedule| Injection::race(*race, schedule).into()));
        }
        simpler
    }

    /// How much has to go wrong. A finding shows the lightest trial with its cause.
    pub fn weight(&self) -> usize {
        let injected = match &self.injected {
            None => 0,
            Some(Injection::Race { schedule, .. }) => {
                100 + schedule.turns.len() + usize::from(schedule.stale != 0) * 50
            }
            Some(
                Injection::Error { span: Span::Once, .. }
                | Injection::NoSpace { freed_space: FreedSpace::ComesBack, .. },
            ) => 100,
            // It is timed, and so less sure to strike in the same place again.
            Some(Injection::SignalInWork { .. }) => 102,
            Some(_) => 101,
        };
        injected
            + usize::from(self.is_twofold()) * 500
            + self.crash().map_or(0, |crash| {
                crash.lost.len().min(50)
                    + crash.torn.iter().map(|tear| tear.missing.len()).sum::<usize>()
            })
    }
}

/// Whether only one thing goes wrong in this row of faults.
pub fn is_single(faults: &[Fault]) -> bool {
    matches!(faults, [only] if !only.is_twofold())
}
