//! The named values that a file holds.

use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_128;

use crate::array::{Array, is_close};
use crate::problem::{Result, past_limit};

pub const DEEPEST: usize = 100;
const LONGEST_SHOWN: usize = 60;
const LONGEST_KEY: usize = 200;

#[derive(Clone)]
pub enum Value {
    Array(Box<Array>),
    Integer(i64),
    Float(f64),
    /// Anything that is equal only to its like, such as a text.
    Exact {
        digest: u128,
        shown: String,
    },
}

pub struct Named<'a> {
    pub name: &'a str,
    pub value: Value,
    /// False for what a torch file holds beside its tensors.
    pub decides: bool,
}

/// Receives each value as it is read.
pub type Sink<'a> = &'a mut dyn FnMut(Named) -> Result<()>;

pub fn too_deep<T>() -> Result<T> {
    past_limit(format!("it is nested more than {DEEPEST} levels deep"))
}

/// Adds a key to a name as in `model.bias` or `model["0.weight"]`.
pub fn push_key(name: &mut String, key: &str) {
    let is_plain = !key.is_empty() && key.chars().all(|it| it.is_alphanumeric() || it == '_');
    _ = match () {
        () if key.len() > LONGEST_KEY => write!(name, "[#{:x}]", xxh3_128(key.as_bytes())),
        () if is_plain && name.is_empty() => write!(name, "{key}"),
        () if is_plain => write!(name, ".{key}"),
        () => write!(name, "[{key:?}]"),
    };
}

impl Value {
    pub fn exact(text: &str) -> Self {
        let shown = match text.char_indices().nth(LONGEST_SHOWN) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into(),
        };
        Self::Exact { digest: xxh3_128(text.as_bytes()), shown }
    }

    pub fn text(text: &str) -> Self {
        Self::exact(&format!("{text:?}"))
    }

    /// How it differs from `right`, as the rest of a sentence about it.
    pub fn difference(&self, right: &Self, tolerance: f64) -> Result<Option<String>> {
        let is_same = match (self, right) {
            (Self::Array(own), Self::Array(right)) => return own.difference(right, tolerance),
            (Self::Integer(own), Self::Integer(right)) => own == right,
            (Self::Exact { digest: own, .. }, Self::Exact { digest: right, .. }) => own == right,
            _ => self.float().zip(right.float()).is_some_and(|it| is_close(it.0, it.1, tolerance)),
        };
        Ok((!is_same).then(|| format!("is {} in place of {}", self.shown(), right.shown())))
    }

    fn float(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    fn shown(&self) -> String {
        match self {
            Self::Array(_) => "a tensor".into(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => format!("{number:?}"),
            Self::Exact { shown, .. } => shown.clone(),
        }
    }
}
