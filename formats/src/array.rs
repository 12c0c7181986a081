//! A tensor or an array in a file, and whether two hold the same elements.

use std::io::{self, Read};

use half::{bf16, f16};

use crate::problem::{Result, damaged, past_limit};
use crate::source::Span;

const BYTES_AT_ONCE: u64 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElementType {
    pub name: String,
    pub size: u64,
    pub encoding: Encoding,
    pub is_big_endian: bool,
}

/// A complex number is two floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Float16,
    BFloat16,
    Float32,
    Float64,
    /// Equal only in all its bits.
    Exact,
}

#[derive(Clone)]
pub struct Array {
    element: ElementType,
    shape: Vec<u64>,
    /// In elements, from the start of `data`.
    strides: Vec<u64>,
    data: Span,
}

pub fn is_close(own: f64, right: f64, tolerance: f64) -> bool {
    own == right
        || own.is_nan() && right.is_nan()
        || right.is_finite() && (own - right).abs() <= tolerance * (1.0 + right.abs())
}

/// The strides of an array whose last index changes fastest.
pub fn row_major(shape: &[u64]) -> Vec<u64> {
    let mut strides = column_major(&Vec::from_iter(shape.iter().rev().copied()));
    strides.reverse();
    strides
}

pub fn column_major(shape: &[u64]) -> Vec<u64> {
    let next =
        |stride: &mut u64, len: &u64| Some(std::mem::replace(stride, stride.saturating_mul(*len)));
    shape.iter().scan(1, next).collect()
}

impl ElementType {
    pub fn new(name: impl Into<String>, size: u64, encoding: Encoding) -> Self {
        Self { name: name.into(), size, encoding, is_big_endian: false }
    }

    fn lane(&self) -> usize {
        match self.encoding {
            Encoding::Float16 | Encoding::BFloat16 => 2,
            Encoding::Float32 => 4,
            Encoding::Float64 => 8,
            Encoding::Exact => 1,
        }
    }

    fn float(&self, bytes: &[u8]) -> f64 {
        let add = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = match self.is_big_endian {
            true => bytes.iter().fold(0, add),
            false => bytes.iter().rfold(0, add),
        };
        match self.encoding {
            Encoding::Float16 => f16::from_bits(bits as u16).into(),
            Encoding::BFloat16 => bf16::from_bits(bits as u16).into(),
            Encoding::Float32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    fn difference(&self, own: &[u8], right: &[u8], tolerance: f64) -> Option<String> {
        if own == right {
            return None;
        } else if self.encoding == Encoding::Exact {
            return Some("has other values".into());
        }
        let lanes = own.chunks_exact(self.lane()).zip(right.chunks_exact(self.lane()));
        let mut floats = lanes.map(|(own, right)| (self.float(own), self.float(right)));
        let (own, right) = floats.find(|(own, right)| !is_close(*own, *right, tolerance))?;
        Some(match self.encoding {
            Encoding::Float64 => format!("has {own:?} in place of {right:?}"),
            _ => format!("has {:?} in place of {:?}", own as f32, right as f32),
        })
    }
}

impl Array {
    pub fn new(
        element: ElementType,
        shape: Vec<u64>,
        strides: Vec<u64>,
        data: Span,
    ) -> Result<Self> {
        let reach = |end: u64, (len, stride): (&u64, &u64)| {
            end.checked_add((len - 1).checked_mul(*stride)?)
        };
        let elements = if shape.contains(&0) {
            Some(0)
        } else {
            shape.iter().zip(&strides).try_fold(1, reach)
        };
        match elements.and_then(|elements| elements.checked_mul(element.size)) {
            Some(bytes) if bytes <= data.size() && shape.len() == strides.len() => {
                Ok(Self { element, shape, strides, data })
            }
            _ => damaged("a tensor reaches past the end of its data"),
        }
    }

    /// How it differs from `right`, as the rest of a sentence about it.
    pub fn difference(&self, right: &Self, tolerance: f64) -> Result<Option<String>> {
        if self.element != right.element {
            return Ok(Some(format!(
                "is {} in place of {}",
                self.element.name, right.element.name
            )));
        } else if self.shape != right.shape {
            return Ok(Some(format!(
                "has the shape {:?} in place of {:?}",
                self.shape, right.shape
            )));
        } else if self.shape.contains(&0) || self.element.size == 0 {
            return Ok(None);
        }
        let strides = self.strides.iter().zip(&right.strides).map(|(own, right)| [*own, *right]);
        let mut axes = Vec::from_iter(self.shape.iter().copied().zip(strides));
        axes.retain(|(len, strides)| *len > 1 && *strides != [0, 0]);
        let count = axes.iter().fold(1, |count, (len, _)| len.saturating_mul(count));
        if count > self.data.size().max(right.data.size()) {
            return past_limit("a tensor's elements overlap");
        }
        // Elements that lie side by side in both are read together.
        axes.sort_by_key(|(_, strides)| std::cmp::Reverse(*strides));
        let mut run = 1;
        while let Some((len, _)) = axes.pop_if(|(_, strides)| *strides == [run, run]) {
            run *= len;
        }
        for number in 0..count / run {
            let (mut rest, mut starts) = (number, [0, 0]);
            for (len, strides) in axes.iter().rev() {
                starts = [0, 1].map(|side| starts[side] + rest % len * strides[side]);
                rest /= len;
            }
            if let Some(difference) = self.run_difference(right, starts, run, tolerance)? {
                return Ok(Some(difference));
            }
        }
        Ok(None)
    }

    fn run_difference(
        &self,
        right: &Self,
        starts: [u64; 2],
        elements: u64,
        tolerance: f64,
    ) -> io::Result<Option<String>> {
        let (size, mut left) = (self.element.size, elements * self.element.size);
        let mut own = self.data.part(starts[0] * size, left)?;
        let mut other = right.data.part(starts[1] * size, left)?;
        let mut buffers = [(); 2].map(|()| vec![0; left.min(BYTES_AT_ONCE) as usize]);
        while left > 0 {
            let [ours, theirs] =
                buffers.each_mut().map(|it| &mut it[..left.min(BYTES_AT_ONCE) as usize]);
            own.read_exact(ours)?;
            other.read_exact(theirs)?;
            if let Some(difference) = self.element.difference(ours, theirs, tolerance) {
                return Ok(Some(difference));
            }
            left -= ours.len() as u64;
        }
        Ok(None)
    }
}
