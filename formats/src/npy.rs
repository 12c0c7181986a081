//! numpy's arrays: a header that is a Python literal, and then the elements.

use std::io::Read;

use crate::array::{Array, ElementType, Encoding, column_major, row_major};
use crate::problem::{Result, cut_short, damaged, past_limit};
use crate::source::Span;
use crate::value::{DEEPEST, Named, Sink, Value};

pub const SIGNATURE: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: u64 = 1 << 20;

#[derive(Debug)]
enum Literal {
    Text(String),
    /// A number, `True` or `False`.
    Word(String),
    /// A dict is its keys and values in turn.
    Items(Vec<Literal>),
}

/// Several arrays may follow one another.
pub fn read(file: &Span, name: &str, sink: Sink) -> Result<()> {
    let mut at = 0;
    for nth in 1u64.. {
        let (array, end) = array_at(file, at)?;
        let name = if nth == 1 { name.into() } else { format!("{name}(array {nth})") };
        sink(Named { name: &name, value: Value::Array(array.into()), decides: true })?;
        at = end;
        match file.bytes_at(at, SIGNATURE.len() as u64)? {
            rest if rest.is_empty() => break,
            rest if SIGNATURE.starts_with(&rest) => {}
            _ => return past_limit("something else follows its array"),
        }
    }
    Ok(())
}

/// Also gives where it ends.
fn array_at(file: &Span, at: u64) -> Result<(Array, u64)> {
    let (mut rest, mut start, mut length) = (file.part(at, file.size() - at)?, [0; 8], [0; 8]);
    rest.read_exact(&mut start)?;
    if !start.starts_with(SIGNATURE) {
        return damaged("it does not start as an npy file does");
    }
    let width = if start[6] == 1 { 2 } else { 4 };
    rest.read_exact(&mut length[..width])?;
    let (text_at, length) = (at + 8 + width as u64, u64::from_le_bytes(length));
    let text = file.part(text_at, length)?;
    if length > LONGEST_HEADER {
        return past_limit(format!("its header has more than {LONGEST_HEADER} bytes"));
    }
    let text = text.bytes_at(0, length)?;
    let Some((kind, shape, is_fortran)) = header(&String::from_utf8_lossy(&text)) else {
        return damaged("its header is broken");
    };
    let Some(element) = element(&kind) else { return past_limit("it holds pickled objects") };
    let bytes = shape.iter().fold(element.size, |bytes, len| bytes.saturating_mul(*len));
    let end = (text_at + length).saturating_add(bytes);
    let Ok(data) = file.part(text_at + length, bytes) else { return cut_short(file.size(), end) };
    let strides = if is_fortran { column_major(&shape) } else { row_major(&shape) };
    Ok((Array::new(element, shape, strides, data)?, end))
}

fn header(mut text: &str) -> Option<(Literal, Vec<u64>, bool)> {
    let Literal::Items(mut items) = literal(&mut text, 0)? else { return None };
    let mut take = |key: &str| {
        let is_key = |pair: &[Literal]| matches!(&pair[0], Literal::Text(own) if own == key);
        let place = items.chunks_exact(2).position(is_key)?;
        items.drain(2 * place..2 * place + 2).next_back()
    };
    let is_fortran = matches!(take("fortran_order")?, Literal::Word(word) if word == "True");
    Some((take("descr")?, lengths(&take("shape")?)?, is_fortran))
}

fn literal(text: &mut &str, depth: usize) -> Option<Literal> {
    let first = text.chars().next().filter(|_| depth < DEEPEST)?;
    if "([{".contains(first) {
        let mut items = Vec::new();
        *text = &text[1..];
        loop {
            *text = text.trim_start_matches([' ', ',', ':']);
            if let Some(rest) = text.strip_prefix([')', ']', '}']) {
                *text = rest;
                return Some(Literal::Items(items));
            }
            items.push(literal(text, depth + 1)?);
        }
    } else if "'\"".contains(first) {
        let mut is_escaped = false;
        let end = 1 + text[1..].find(|it| {
            let was_escaped = is_escaped;
            is_escaped = it == '\\' && !was_escaped;
            it == first && !was_escaped
        })?;
        let own = text[1..end].into();
        *text = &text[end + 1..];
        Some(Literal::Text(own))
    } else {
        let word;
        (word, *text) = text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric())?);
        (!word.is_empty()).then(|| Literal::Word(word.into()))
    }
}

fn lengths(shape: &Literal) -> Option<Vec<u64>> {
    let Literal::Items(items) = shape else { return None };
    let length = |item: &Literal| match item {
        // Python 2 wrote a suffix.
        Literal::Word(word) => word.trim_end_matches('L').parse().ok(),
        _ => None,
    };
    items.iter().map(length).collect()
}

/// `None` for a type without a size.
fn element(kind: &Literal) -> Option<ElementType> {
    let name = match kind {
        Literal::Text(name) => name,
        Literal::Word(_) => return None,
        Literal::Items(fields) => {
            let add = |sum: u64, field: &Literal| {
                let Literal::Items(parts) = field else { return None };
                let shape = parts.get(2).map_or(Some(Vec::new()), lengths)?;
                let size = element(parts.get(1)?)?.size;
                sum.checked_add(shape.into_iter().try_fold(size, u64::checked_mul)?)
            };
            let size = fields.iter().try_fold(0, add)?;
            let digest = xxhash_rust::xxh3::xxh3_64(format!("{kind:?}").as_bytes());
            return Some(ElementType::new(format!("record {digest:x}"), size, Encoding::Exact));
        }
    };
    let code = name.trim_start_matches(['<', '>', '|', '=']).split('[').next()?;
    let count: u64 = code.get(1..)?.parse().ok().filter(|_| !code.starts_with('O'))?;
    let size = count.checked_mul(if code.starts_with('U') { 4 } else { 1 })?;
    let encoding = match code {
        "f2" => Encoding::Float16,
        "f4" | "c8" => Encoding::Float32,
        "f8" | "c16" => Encoding::Float64,
        _ => Encoding::Exact,
    };
    Some(ElementType {
        is_big_endian: name.starts_with('>'),
        ..ElementType::new(name, size, encoding)
    })
}
