//! A fault as findings store it. These types are the format, so the engine's own can change.

use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::twins::{both_ways, each, twin};
use crate::{crash, fault, scheduler};

twin! {
    #[serde(rename_all = "kebab-case")]
    enum OpKind = fault::OpKind {
        Create, Link, Unlink, Rename, Write, Resize, Allocate, SetAttributes, OpenToRead,
        OpenToWrite, Read, Close, Sync, Lookup, Stat, List, Syncfs,
    }
}
twin! { #[serde(rename_all = "kebab-case")] enum Masking = fault::Masking { Random, Numbers } }
twin! { #[serde(rename_all = "kebab-case")] enum FreedSpace = fault::FreedSpace { ComesBack, IsTaken } }
twin! { #[serde(rename_all = "UPPERCASE")] enum Failure = fault::Failure { Eio, Edquot, Eacces, Eintr } }
twin! { #[serde(rename_all = "kebab-case")] enum Span = fault::Span { Once, FromThenOn, DespiteSuccess } }
twin! { #[serde(rename_all = "kebab-case")] enum Side = crash::Side { Source, Target } }
twin! {
    #[serde(rename_all = "kebab-case")]
    enum Moment = crash::Moment { During { event: usize, bytes: u64 }, End }
}
twin! {
    #[serde(rename_all = "kebab-case")]
    enum Harm = fault::Harm {
        Cut { len: u64 }, Removed, FlippedBit { at: u64, bit: u8 }, ZeroedBlock { at: u64 },
        StaleBlock { at: u64 }, StaleFile, Appended { len: u64 }, AppendedNewline, LineEndsToCrlf,
        LineEndsToLf,
    }
}

#[derive(Serialize, Deserialize)]
struct Fault {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warning: Option<Warning>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    injected: Option<Injection>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    derived: Option<Derivation>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Injection {
    NoSpace {
        bytes: u64,
        freed_space: FreedSpace,
        hits_mappings: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        site: Option<Site>,
    },
    Error {
        site: Site,
        error: Failure,
        span: Span,
    },
    ShortWrite {
        site: Site,
    },
    Kill {
        site: Site,
        all_ranks: bool,
    },
    Signal {
        site: Site,
        signal: fault::Signal,
    },
    SignalInWork {
        cue: Cue,
        percent: u8,
        signal: fault::Signal,
    },
    Stall {
        site: Site,
    },
    PowerOff {
        site: Site,
    },
    Race {
        race: fault::Race,
        schedule: Schedule,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        anchor: Option<Anchor>,
    },
}

#[derive(Serialize, Deserialize)]
struct Warning {
    site: Site,
    signal: fault::Signal,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Cue {
    Start,
    Call(Site),
    Step(usize),
}

#[derive(Serialize, Deserialize)]
struct Anchor {
    site: Site,
    steps: usize,
}

#[derive(Serialize, Deserialize)]
struct Site {
    rank: usize,
    file: File,
    call: OpKind,
    after: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum File {
    Numbered(u64),
    Named { path: String, nth: u64, masking: Masking },
}

#[derive(Serialize, Deserialize)]
struct Schedule {
    turns: Vec<Turn>,
    then: usize,
    #[serde(default)]
    patience: usize,
    #[serde(default)]
    stale: u64,
}

#[derive(Serialize, Deserialize)]
struct Turn {
    actor: usize,
    steps: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Derivation {
    Kill(Moment),
    Power(Crash),
    Torn(Crash),
    Damage { file: u64, harm: Harm },
    Stop(Moment),
    LoadError(Site),
}

#[derive(Serialize, Deserialize)]
struct Crash {
    at: Moment,
    lost: Vec<usize>,
    torn: Vec<Tear>,
}

#[derive(Serialize, Deserialize)]
struct Tear {
    unit: usize,
    size: u64,
    missing: Vec<Range<u64>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lingering: Vec<Side>,
}

/// For `#[serde(with)]` on a row of faults.
pub fn serialize<S: Serializer>(faults: &[fault::Fault], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(faults.iter().cloned().map(Fault::from))
}

pub fn deserialize<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<fault::Fault>, D::Error> {
    Vec::<Fault>::deserialize(stored).map(each)
}

both_ways!(Fault, fault::Fault, |fault: Source| {
    let Source { warning, injected, derived } = fault;
    let (warning, injected) = (warning.map(Into::into), injected.map(Into::into));
    Self { warning, injected, derived: derived.map(Into::into) }
});

both_ways!(Warning, fault::Warning, |warning: Source| {
    let Source { site, signal } = warning;
    Self { site: site.into(), signal }
});

both_ways!(Cue, fault::Cue, |cue: Source| match cue {
    Source::Start => Self::Start,
    Source::Call(site) => Self::Call(site.into()),
    Source::Step(count) => Self::Step(count),
});

both_ways!(Injection, fault::Injection, |injection: Source| match injection {
    Source::NoSpace { bytes, freed_space, hits_mappings, site } => {
        let (freed_space, site) = (freed_space.into(), site.map(Into::into));
        Self::NoSpace { bytes, freed_space, hits_mappings, site }
    }
    Source::Error { site, error, span } => {
        Self::Error { site: site.into(), error: error.into(), span: span.into() }
    }
    Source::ShortWrite { site } => Self::ShortWrite { site: site.into() },
    Source::Kill { site, all_ranks } => Self::Kill { site: site.into(), all_ranks },
    Source::Signal { site, signal } => Self::Signal { site: site.into(), signal },
    Source::SignalInWork { cue, percent, signal } => {
        Self::SignalInWork { cue: cue.into(), percent, signal }
    }
    Source::Stall { site } => Self::Stall { site: site.into() },
    Source::PowerOff { site } => Self::PowerOff { site: site.into() },
    Source::Race { race, schedule, anchor } => {
        Self::Race { race, schedule: schedule.into(), anchor: anchor.map(Into::into) }
    }
});

both_ways!(Anchor, fault::Anchor, |anchor: Source| {
    let Source { site, steps } = anchor;
    Self { site: site.into(), steps }
});

both_ways!(File, fault::FileId, |file: Source| match file {
    Source::Numbered(ino) => Self::Numbered(ino),
    Source::Named { path, nth, masking } => {
        Self::Named { path: (*path).into(), nth, masking: masking.into() }
    }
});

both_ways!(Schedule, scheduler::Schedule, |schedule: Source| {
    let Source { turns, then, patience, stale } = schedule;
    Self { turns: each(turns), then, patience, stale }
});

both_ways!(Turn, scheduler::Turn, |turn: Source| {
    let Source { actor, steps } = turn;
    Self { actor, steps }
});

both_ways!(Crash, crash::Crash, |crash: Source| {
    let Source { at, lost, torn } = crash;
    Self { at: at.into(), lost, torn: each(torn) }
});

both_ways!(Tear, crash::Tear, |tear: Source| {
    let Source { unit, size, missing, lingering } = tear;
    Self { unit, size, missing, lingering: each(lingering) }
});

impl From<fault::Site> for Site {
    fn from(fault::Site { rank, file, kind, after }: fault::Site) -> Self {
        Self { rank, file: file.into(), call: kind.into(), after }
    }
}

impl From<Site> for fault::Site {
    fn from(Site { rank, file, call, after }: Site) -> Self {
        Self { rank, file: file.into(), kind: call.into(), after }
    }
}

impl From<fault::Derivation> for Derivation {
    fn from(derivation: fault::Derivation) -> Self {
        match derivation {
            fault::Derivation::Kill(moment) => Self::Kill(moment.into()),
            fault::Derivation::Stop(moment) => Self::Stop(moment.into()),
            fault::Derivation::LoadError(site) => Self::LoadError(site.into()),
            fault::Derivation::Power(crash) => Self::Power(crash.into()),
            fault::Derivation::Torn(crash) => Self::Torn(crash.into()),
            fault::Derivation::Damage(fault::Damage { file, harm }) => {
                Self::Damage { file, harm: harm.into() }
            }
        }
    }
}

impl From<Derivation> for fault::Derivation {
    fn from(derivation: Derivation) -> Self {
        match derivation {
            Derivation::Kill(moment) => Self::Kill(moment.into()),
            Derivation::Stop(moment) => Self::Stop(moment.into()),
            Derivation::LoadError(site) => Self::LoadError(site.into()),
            Derivation::Power(crash) => Self::Power(crash.into()),
            Derivation::Torn(crash) => Self::Torn(crash.into()),
            Derivation::Damage { file, harm } => {
                Self::Damage(fault::Damage { file, harm: harm.into() })
            }
        }
    }
}
