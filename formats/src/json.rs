//! JSON as Python writes it, which has `NaN` and `Infinity` too.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use struson::reader::{JsonReader, JsonStreamReader, ReaderError, ReaderSettings, ValueType};

use crate::problem::{Problem, Result, damaged};
use crate::source::Span;
use crate::value::{DEEPEST, Named, Sink, Value, push_key, too_deep};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Numbers that no float has, to stand for Python's two words.
const NAN: &str = "0e99999";
const INFINITY: &str = "1e99999";

/// Turns those words into numbers, outside of strings.
struct WithoutWords {
    bytes: BufReader<Span>,
    pending: VecDeque<u8>,
    is_in_string: bool,
    is_escaped: bool,
}

impl Read for WithoutWords {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending.len() < buffer.len() {
            let Some(&byte) = self.bytes.fill_buf()?.first() else { break };
            if let (false, b'N' | b'I') = (self.is_in_string, byte) {
                let (word, number) =
                    if byte == b'N' { ("NaN", NAN) } else { ("Infinity", INFINITY) };
                let mut found = Vec::new();
                (&mut self.bytes).take(word.len() as u64).read_to_end(&mut found)?;
                self.pending.extend(if found == word.as_bytes() {
                    number.as_bytes()
                } else {
                    &found
                });
                continue;
            }
            self.is_in_string ^= byte == b'"' && !self.is_escaped;
            self.is_escaped = byte == b'\\' && !self.is_escaped;
            self.pending.push_back(byte);
            self.bytes.consume(1);
        }
        self.pending.read(buffer)
    }
}

impl From<ReaderError> for Problem {
    fn from(error: ReaderError) -> Self {
        match error {
            ReaderError::IoError { error, .. } => error.into(),
            ReaderError::SyntaxError(error) => {
                let at = error.location.line_pos.map(|at| format!(" in line {}", at.line + 1));
                Self::Damaged(format!("its JSON is cut short or broken{}", at.unwrap_or_default()))
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// A file with one value on each line is read as far as it goes.
pub fn read(file: &Span, sink: Sink) -> Result<()> {
    let start = if file.bytes_at(0, 3)? == BYTE_ORDER_MARK { 3 } else { 0 };
    if file.size() == start {
        return damaged("empty");
    }
    let bytes = BufReader::new(file.part(start, file.size() - start)?);
    let words =
        WithoutWords { bytes, pending: VecDeque::new(), is_in_string: false, is_escaped: false };
    let settings = ReaderSettings {
        allow_multiple_top_level: true,
        track_path: false,
        max_nesting_depth: None,
        restrict_number_values: false,
        ..ReaderSettings::default()
    };
    let mut reader = JsonStreamReader::new_custom(words, settings);
    walk(&mut reader, &mut String::new(), 0, sink)?;
    for line in 2u64.. {
        if !reader.has_next()? {
            break;
        }
        walk(&mut reader, &mut format!("(value {line})"), 0, sink)?;
    }
    Ok(())
}

fn walk(reader: &mut impl JsonReader, name: &mut String, depth: usize, sink: Sink) -> Result<()> {
    if depth > DEEPEST {
        return too_deep();
    }
    let (own, mut count) = (name.len(), 0);
    let value = match reader.peek()? {
        ValueType::Array => {
            reader.begin_array()?;
            while reader.has_next()? {
                *name += &format!("[{count}]");
                walk(reader, name, depth + 1, sink)?;
                name.truncate(own);
                count += 1;
            }
            reader.end_array().map(|()| Value::exact("[]"))?
        }
        ValueType::Object => {
            reader.begin_object()?;
            while reader.has_next()? {
                push_key(name, reader.next_name()?);
                walk(reader, name, depth + 1, sink)?;
                name.truncate(own);
                count += 1;
            }
            reader.end_object().map(|()| Value::exact("{}"))?
        }
        ValueType::String => Value::text(reader.next_str()?),
        ValueType::Number => number(reader.next_number_as_str()?),
        ValueType::Boolean => Value::exact(&reader.next_bool()?.to_string()),
        ValueType::Null => reader.next_null().map(|()| Value::exact("null"))?,
    };
    if count > 0 { Ok(()) } else { sink(Named { name, value, decides: true }) }
}

fn number(text: &str) -> Value {
    match (text.parse(), text.parse()) {
        _ if text == NAN => Value::Float(f64::NAN),
        (Ok(integer), _) => Value::Integer(integer),
        (_, Ok(float)) if text.contains(['.', 'e', 'E']) => Value::Float(float),
        // A float would round it, and it may be a generator's state.
        _ => Value::exact(text),
    }
}
