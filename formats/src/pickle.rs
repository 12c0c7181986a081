//! Reads a pickle into a graph of plain nodes. A call is noted, and never made.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use xxhash_rust::xxh3::Xxh3Default;

use crate::problem::{Result, damaged, past_limit};

/// Each takes at most a few hundred bytes of memory.
const MOST_OPERATIONS: usize = 8_000_000;
/// Of a longer text only a digest is kept.
const LONGEST_TEXT: u64 = 512;
const LONGEST_LINE: u64 = 1 << 20;

pub type Id = usize;

pub enum Node {
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// Bytes, a long text or a huge number.
    Digest(u128),
    /// A class or a function, with its module.
    Global(String),
    /// What the pickle leaves to its container, by this key.
    Persistent(Id),
    Object(Box<Object>),
}

/// A list, a tuple, a set, a dict, or the result of a call.
#[derive(Default)]
pub struct Object {
    /// What is called, and the tuple that it is called with.
    pub call: Option<(Id, Id)>,
    pub state: Option<Id>,
    pub items: Vec<Id>,
    pub entries: Vec<(Id, Id)>,
}

pub struct Pickle {
    pub nodes: Vec<Node>,
    pub root: Id,
}

impl Pickle {
    /// Reads up to the pickle's end, and no further.
    pub fn read(input: impl BufRead) -> Result<Self> {
        let (nodes, stack, marks, memo) = Default::default();
        let mut machine = Machine { input, nodes, stack, marks, memo };
        for _ in 0..MOST_OPERATIONS {
            match machine.number::<1>()? as u8 {
                b'.' => return Ok(Self { root: machine.pop()?, nodes: machine.nodes }),
                code => machine.perform(code)?,
            }
        }
        past_limit(format!("its pickle has more than {MOST_OPERATIONS} operations"))
    }

    pub fn object(&self, id: Id) -> Option<&Object> {
        let Node::Object(object) = &self.nodes[id] else { return None };
        Some(object)
    }

    pub fn items(&self, id: Id) -> Option<&[Id]> {
        Some(&self.object(id)?.items)
    }

    /// Of a text, or the name of a class or a function.
    pub fn text(&self, id: Id) -> Option<&str> {
        let (Node::Text(text) | Node::Global(text)) = &self.nodes[id] else { return None };
        Some(text)
    }

    pub fn count(&self, id: Id) -> Option<u64> {
        let Node::Integer(number) = self.nodes[id] else { return None };
        number.try_into().ok()
    }

    /// The value that a dict has for a key.
    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        let mut entries = self.object(dict)?.entries.iter();
        entries.find(|entry| self.text(entry.0) == Some(key)).map(|entry| entry.1)
    }
}

struct Machine<R> {
    input: R,
    nodes: Vec<Node>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn broken<T>() -> Result<T> {
    damaged("its pickle is broken")
}

impl<R: BufRead> Machine<R> {
    /// The codes are those that Python's `pickletools` describes.
    fn perform(&mut self, code: u8) -> Result<()> {
        let node = match code {
            b'N' => Node::None,
            0x88 | 0x89 => Node::Bool(code == 0x88),
            b'K' => Node::Integer(self.number::<1>()? as i64),
            b'M' => Node::Integer(self.number::<2>()? as i64),
            b'J' => Node::Integer((self.number::<4>()? as i32).into()),
            b'G' => Node::Float(f64::from_bits(self.number::<8>()?.swap_bytes())),
            0x8a => self.number::<1>().and_then(|len| self.long(len))?,
            0x8b => self.number::<4>().and_then(|len| self.long(len))?,
            b'I' | b'L' | b'F' | b'S' | b'V' => self.written_out(code)?,
            0x8c | b'U' => self.number::<1>().and_then(|len| self.text(len))?,
            b'X' | b'T' => self.number::<4>().and_then(|len| self.text(len))?,
            0x8d => self.number::<8>().and_then(|len| self.text(len))?,
            b'C' => self.number::<1>().and_then(|len| self.digest(len))?,
            b'B' => self.number::<4>().and_then(|len| self.digest(len))?,
            0x8e | 0x96 => self.number::<8>().and_then(|len| self.digest(len))?,
            b'c' => Node::Global(format!("{}.{}", self.line()?, self.line()?)),
            0x93 => self.global_from_the_stack()?,
            b'Q' => Node::Persistent(self.pop()?),
            b')' | b']' | b'}' | 0x8f => of_items(Vec::new()),
            0x85..=0x87 => of_items(self.last(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => of_items(self.since_mark()?),
            b'd' => {
                let entries = pairs(&self.since_mark()?);
                Node::Object(Object { entries, ..Object::default() }.into())
            }
            b'R' | 0x81 | 0x92 => {
                // Keyword arguments, if there are any, are kept as an item.
                let mut items = self.last(if code == 0x92 { 3 } else { 2 })?;
                let call = Some((items.remove(0), items.remove(0)));
                Node::Object(Object { call, items, ..Object::default() }.into())
            }
            b'P' | b'i' | b'o' | 0x82..=0x84 | 0x97 | 0x98 => {
                return past_limit(format!("its pickle has the rare operation {code:#x}"));
            }
            _ => return self.rearrange(code),
        };
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
        Ok(())
    }

    /// The operations that make no node.
    fn rearrange(&mut self, code: u8) -> Result<()> {
        match code {
            0x80 => _ = self.number::<1>()?,
            0x95 => _ = self.number::<8>()?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() == Some(&self.stack.len()) => _ = self.marks.pop(),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.since_mark()?,
            b'2' => self.pop().map(|top| self.stack.extend([top, top]))?,
            b'a' | b'e' | 0x90 => {
                let items = if code == b'a' { self.last(1) } else { self.since_mark() }?;
                self.top()?.items.extend(items);
            }
            b's' | b'u' => {
                let items = if code == b's' { self.last(2) } else { self.since_mark() }?;
                self.top()?.entries.extend(pairs(&items));
            }
            b'b' => {
                let state = self.pop()?;
                self.top()?.state = Some(state);
            }
            b'q' | b'r' | b'p' | 0x94 => {
                let key = if code == 0x94 { self.memo.len() as u64 } else { self.key(code)? };
                let Some(top) = self.stack.last() else { return broken() };
                self.memo.insert(key, *top);
            }
            b'h' | b'j' | b'g' => {
                let key = self.key(code)?;
                let Some(known) = self.memo.get(&key) else { return broken() };
                self.stack.push(*known);
            }
            _ => return broken(),
        }
        Ok(())
    }

    fn key(&mut self, code: u8) -> Result<u64> {
        match code {
            b'q' | b'h' => self.number::<1>(),
            b'r' | b'j' => self.number::<4>(),
            _ => self.line()?.parse().or_else(|_| broken()),
        }
    }

    fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..BYTES])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        match line.pop() {
            Some(b'\n') => Ok(String::from_utf8_lossy(&line).into_owned()),
            _ => broken(),
        }
    }

    /// A value of the first protocol, which is text.
    fn written_out(&mut self, code: u8) -> Result<Node> {
        let line = self.line()?;
        Ok(match (code, line.trim_end_matches('L').parse(), line.parse()) {
            (b'I' | b'L', Ok(integer), _) => Node::Integer(integer),
            (b'F', _, Ok(float)) => Node::Float(float),
            _ => Node::Text(line),
        })
    }

    fn long(&mut self, len: u64) -> Result<Node> {
        if !(1..=8).contains(&len) {
            return self.digest(len);
        }
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[8 - len as usize..])?;
        Ok(Node::Integer(i64::from_le_bytes(bytes) >> (64 - 8 * len)))
    }

    fn text(&mut self, len: u64) -> Result<Node> {
        if len > LONGEST_TEXT {
            return self.digest(len);
        }
        let mut bytes = vec![0; len as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(Node::Text(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn digest(&mut self, mut len: u64) -> Result<Node> {
        let mut hasher = Xxh3Default::new();
        while len > 0 {
            let piece = self.input.fill_buf()?;
            let taken = len.min(piece.len() as u64) as usize;
            if taken == 0 {
                return damaged("cut short");
            }
            hasher.update(&piece[..taken]);
            self.input.consume(taken);
            len -= taken as u64;
        }
        Ok(Node::Digest(hasher.digest128()))
    }

    fn global_from_the_stack(&mut self) -> Result<Node> {
        let ids = self.last(2)?;
        match (&self.nodes[ids[0]], &self.nodes[ids[1]]) {
            (Node::Text(module), Node::Text(name)) => Ok(Node::Global(format!("{module}.{name}"))),
            _ => broken(),
        }
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().map_or_else(broken, Ok)
    }

    fn last(&mut self, count: usize) -> Result<Vec<Id>> {
        self.stack.len().checked_sub(count).map_or_else(broken, |at| Ok(self.stack.split_off(at)))
    }

    fn since_mark(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        count.map_or_else(broken, |count| self.last(count))
    }

    fn top(&mut self) -> Result<&mut Object> {
        match self.stack.last().map(|id| &mut self.nodes[*id]) {
            Some(Node::Object(object)) => Ok(object),
            _ => broken(),
        }
    }
}

fn of_items(items: Vec<Id>) -> Node {
    Node::Object(Object { items, ..Object::default() }.into())
}

fn pairs(items: &[Id]) -> Vec<(Id, Id)> {
    items.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect()
}
