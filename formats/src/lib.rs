//! Reads torch, safetensors, npy, npz and JSON files, to check that one is whole or that two hold
//! the same values. Nothing in a file is run, and its data is read in pieces.

mod archive;
mod array;
mod check;
mod compare;
pub mod dcp;
mod format;
mod json;
mod npy;
mod pickle;
mod problem;
mod safetensors;
mod source;
mod torch;
mod value;

pub use check::{Checked, check};
pub use compare::{Comparison, compare};
pub use format::Format;
pub use problem::Problem;
pub use source::{Source, Span};
