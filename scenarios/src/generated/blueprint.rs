//! What a generated saver is made of.

use savecheck_harness::explain::Cause;
use savecheck_harness::fault::Family;
use savecheck_harness::judge::Guarantee;
use savecheck_harness::sample::Rng;
use strum::VariantArray;

use super::noise::Noise;

/// One in this many savers has hundreds of files. Each of those costs as much as a hundred others.
const CROWDED: u64 = 83;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One file, replaced by a rename.
    File,
    /// A folder of parts for each version. The load takes the highest.
    Folders,
    /// The same, with a small file that names the current folder.
    Pointer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Flaw {
    WritesInPlace,
    RemovesFirst,
    MovesAside,
    RecoveryRemovesCheckpoint,
    ReplacesPartsInTurn,
    FinalNameFirst,
    PrunesFirst,
    PointsFirst,
    SkipsFileSync,
    SkipsFolderSync,
    SwallowsWriteError,
    SwallowsSyncError,
    IgnoresShortWrite,
    SharesTempName,
    PrunesUnderReader,
    SkipsChecksum,
    StartsAfresh,
    TripsOverItsTemp,
    // These show only in a later save.
    SkipsExistingParts,
    PrunesByText,
    CountsFailedSaves,
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub shape: Shape,
    /// Its twin has this too, but not `planted`.
    pub flaw: Flaw,
    pub planted: bool,
    pub parts: usize,
    /// Where a flaw can be in one part alone, this is the part.
    pub flawed_part: usize,
    pub size: usize,
    pub random_temp: bool,
    pub noise: Noise,
}

impl Flaw {
    /// What it breaks, and why.
    pub fn shows_as(self) -> (Guarantee, Family, Cause) {
        use {Cause::*, Family::*, Guarantee::*};
        match self {
            Self::WritesInPlace => (Atomic, Kill, OverwrittenInPlace),
            Self::RemovesFirst
            | Self::MovesAside
            | Self::PrunesFirst
            | Self::CountsFailedSaves
            | Self::RecoveryRemovesCheckpoint => (Atomic, Kill, DeletedBeforeSaving),
            Self::ReplacesPartsInTurn => (Atomic, Kill, NotCommittedTogether),
            Self::PrunesByText => (Atomic, Kill, PrunedWrongCheckpoint),
            Self::FinalNameFirst | Self::SkipsExistingParts => {
                (Atomic, Kill, VisibleBeforeComplete)
            }
            Self::PointsFirst => (Atomic, Kill, PointerBeforeData),
            Self::SkipsFileSync => (Atomic, Power, NoFileSync),
            Self::SkipsFolderSync => (Durable, Power, NoFolderSync),
            // A disk that stays full fails the next part too, and so the save.
            Self::SwallowsWriteError | Self::SwallowsSyncError => (Honest, Error, SwallowedError),
            Self::IgnoresShortWrite => (Honest, ShortWrite, IgnoredShortWrite),
            Self::SharesTempName => (Atomic, Concurrent, SharedTempName),
            Self::PrunesUnderReader => (Atomic, Concurrent, PrunedUnderReader),
            Self::SkipsChecksum => (Verified, Corrupt, NoChecksum),
            Self::StartsAfresh => (Detectable, Truncate, SwallowedDamage),
            Self::TripsOverItsTemp => (Recoverable, Kill, BlockedByLitter),
        }
    }

    fn shapes(self) -> &'static [Shape] {
        use Flaw::*;
        match self {
            WritesInPlace
            | RemovesFirst
            | MovesAside
            | RecoveryRemovesCheckpoint
            | ReplacesPartsInTurn
            | SharesTempName => &[Shape::File],
            FinalNameFirst | CountsFailedSaves => &[Shape::Folders],
            PointsFirst | SkipsExistingParts | PrunesByText => &[Shape::Pointer],
            PrunesFirst | PrunesUnderReader => &[Shape::Folders, Shape::Pointer],
            _ => &[Shape::File, Shape::Folders, Shape::Pointer],
        }
    }
}

impl Blueprint {
    /// An even number has a flaw. The odd one after it is the same saver with that flaw mended.
    pub fn numbered(number: u64) -> Self {
        let (pair, planted) = (number / 2, number.is_multiple_of(2));
        let rng = &mut Rng::with_seed(pair);
        let flaw = Flaw::VARIANTS[pair as usize % Flaw::VARIANTS.len()];
        let shape = flaw.shapes()[rng.usize(..flaw.shapes().len())];
        let crowd = if pair % CROWDED == CROWDED - 1 { rng.usize(200..220) } else { 0 };
        // A crowd is either part of the checkpoint, or lies beside it and is never read.
        let is_read = shape != Shape::File && rng.bool();
        let parts = match shape {
            Shape::File => 1 + usize::from(planted && flaw == Flaw::ReplacesPartsInTurn),
            _ => rng.usize(1..3) + if is_read { crowd } else { 0 },
        };
        let needs_fixed_temp = matches!(flaw, Flaw::SharesTempName | Flaw::TripsOverItsTemp);
        Self {
            noise: Noise::drawn(rng, if is_read { 0 } else { crowd }),
            size: [16, 700, 5000, 20_000][rng.usize(..4)].max(parts * 8),
            random_temp: rng.bool() && !needs_fixed_temp || flaw == Flaw::CountsFailedSaves,
            flawed_part: rng.usize(..parts),
            shape,
            flaw,
            planted,
            parts,
        }
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.planted && self.flaw == flaw
    }

    pub fn is_crowded(&self) -> bool {
        self.parts + self.noise.unread_files >= 200
    }
}
