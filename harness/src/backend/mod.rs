//! How a process's calls reach the live disk: through FUSE, or through ptrace where there is none.

pub mod filter;
pub mod fuse;
#[cfg(target_arch = "x86_64")]
pub mod ptrace;
#[cfg(not(target_arch = "x86_64"))]
#[path = "ptrace/unsupported.rs"]
pub mod ptrace;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How savecheck gets between a program and its files.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Backend {
    /// FUSE where it works, else ptrace.
    #[default]
    Auto,
    /// A filesystem of savecheck's own.
    Fuse,
    /// A real scratch folder, with every call on it traced.
    Ptrace,
}
