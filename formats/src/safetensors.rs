//! A length, a header in JSON, and the data of each tensor.

use std::io::{BufReader, Read};

use ::safetensors::Dtype;
use ::safetensors::tensor::Metadata;

use crate::array::{Array, ElementType, Encoding, row_major};
use crate::problem::{Problem, Result, cut_short, damaged};
use crate::source::Span;
use crate::value::{Named, Sink, Value};

/// The library reads none that is longer.
const LONGEST_HEADER: u64 = 100_000_000;

pub fn read(file: &Span, sink: Sink) -> Result<()> {
    let mut length = [0; 8];
    file.clone().read_exact(&mut length)?;
    let (length, size) = (u64::from_le_bytes(length), file.size());
    if length > LONGEST_HEADER {
        return damaged(format!("it claims a header of {length} bytes"));
    }
    let Ok(text) = file.part(8, length) else { return cut_short(size, "more") };
    let header: Metadata =
        serde_json::from_reader(BufReader::new(text)).map_err(|error| match error.is_io() {
            true => Problem::from(std::io::Error::from(error)),
            false => Problem::Damaged(format!("its header is broken ({error})")),
        })?;
    match (8 + length).saturating_add(header.data_len() as u64) {
        stated if size < stated => return cut_short(size, stated),
        stated if size > stated => {
            return damaged(format!("too long ({size} bytes, and its header says {stated})"));
        }
        _ => {}
    }
    for (name, tensor) in header.tensors() {
        let (start, end) = (tensor.data_offsets.0 as u64, tensor.data_offsets.1 as u64);
        let data = file.part(8 + length + start, end - start)?;
        let (label, bits) = (tensor.dtype.to_string(), tensor.dtype.bitsize() as u64);
        let (element, shape) = if bits.is_multiple_of(8) {
            let shape = tensor.shape.iter().map(|len| *len as u64).collect();
            (ElementType::new(label, bits / 8, encoding(tensor.dtype)), shape)
        } else {
            let packed = format!("{label} {:?}", tensor.shape);
            (ElementType::new(packed, 1, Encoding::Exact), vec![end - start])
        };
        let array = Array::new(element, shape.clone(), row_major(&shape), data)?;
        sink(Named { name: &name, value: Value::Array(array.into()), decides: true })?;
    }
    header.metadata().iter().flatten().try_for_each(|(key, text)| {
        sink(Named {
            name: &format!("__metadata__.{key}"),
            value: Value::text(text),
            decides: true,
        })
    })
}

fn encoding(dtype: Dtype) -> Encoding {
    match dtype {
        Dtype::F16 => Encoding::Float16,
        Dtype::BF16 => Encoding::BFloat16,
        Dtype::F32 | Dtype::C64 => Encoding::Float32,
        Dtype::F64 => Encoding::Float64,
        _ => Encoding::Exact,
    }
}
