//! What a restart has not restored.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A part of a training job's state.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Weights,
    Buffers,
    Optimizer,
    LearningRate,
    /// A global generator that a step draws from.
    Random,
    /// A step's input.
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Generator {
    Python,
    #[strum(to_string = "numpy")]
    Numpy,
    #[strum(to_string = "torch")]
    Torch,
    #[strum(to_string = "CUDA")]
    Cuda,
}

/// One thing that differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The values are there if they are small.
    Value {
        part: Part,
        name: String,
        own: Option<String>,
        saved: Option<String>,
    },
    Missing {
        part: Part,
        name: String,
    },
    Generator(Generator),
    /// Those of the batches between the last step and the save.
    AccumulatedGradients,
    /// They differ by more than rounding, though all that is compared is the same.
    Gradients,
    /// The same gradients give other weights.
    Update,
    /// How many are left to take.
    Steps {
        own: usize,
        saved: usize,
    },
    /// Another optimizer takes the step.
    Turn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// The first step that differs, and the first after the resume, counted from 1.
    pub step: usize,
    pub first_step: usize,
    /// What differs at that step, without what only follows from it.
    pub details: Vec<Detail>,
    /// What differs too, but only later, elsewhere, or perhaps as a consequence.
    pub other_parts: BTreeSet<Part>,
}

impl Detail {
    pub fn part(&self) -> Part {
        match self {
            Self::Value { part, .. } | Self::Missing { part, .. } => *part,
            Self::Generator(_) => Part::Random,
            Self::AccumulatedGradients | Self::Update => Part::Optimizer,
            Self::Gradients => Part::Weights,
            Self::Steps { .. } | Self::Turn => Part::Data,
        }
    }

    pub fn name(&self) -> Option<&str> {
        let (Self::Value { name, .. } | Self::Missing { name, .. }) = self else { return None };
        Some(name)
    }
}

impl Dropped {
    pub fn parts(&self) -> BTreeSet<Part> {
        self.details.iter().map(Detail::part).collect()
    }

    pub fn all_parts(&self) -> BTreeSet<Part> {
        &self.parts() | &self.other_parts
    }

    /// Whether `known` leave nothing of it to explain. One tensor does not stand for another.
    pub fn is_among<'a>(&self, known: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let parts = BTreeSet::from_iter(known.clone().flat_map(Self::all_parts));
        let names = BTreeSet::from_iter(known.flat_map(|it| &it.details).map(Detail::name));
        let is_known =
            |detail: &Detail| detail.part() > Part::Optimizer || names.contains(&detail.name());
        self.all_parts().is_subset(&parts) && self.details.iter().all(is_known)
    }
}
