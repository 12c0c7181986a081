//! What `torch.save` writes: a pickle, whose tensors point into storages that lie beside it.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek};

use crate::archive::Archive;
use crate::array::{Array, ElementType, Encoding};
use crate::pickle::{Id, Node, Object, Pickle};
use crate::problem::{Result, cut_short, damaged, past_limit};
use crate::source::Span;
use crate::value::{DEEPEST, Named, Sink, Value, push_key, too_deep};

/// The pickle of a magic number, under the usual protocol.
pub const LEGACY_START: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// A node can be reached by many names, and each counts.
const MOST_VISITS: usize = 20_000_000;

pub fn is_legacy(head: &[u8]) -> bool {
    let number = &LEGACY_START[2..];
    head.starts_with(&LEGACY_START[..1]) && head.windows(number.len()).any(|it| it == number)
}

/// The folder in the archive that has the pickle, if this is a torch file.
pub fn folder_in(archive: &Archive) -> Option<String> {
    let mut folders = archive.names.iter().filter_map(|name| name.strip_suffix("/data.pkl"));
    folders.find(|folder| !folder.contains('/')).map(Into::into)
}

/// The pickles in `folder`, each by its name without the suffix. TorchScript has a second one.
fn pickles(archive: &mut Archive, folder: &str) -> Result<Vec<(String, Pickle)>> {
    let mut found = Vec::new();
    for stem in ["data", "constants"].map(|stem| format!("{folder}/{stem}")) {
        let name = format!("{stem}.pkl");
        if archive.names.contains(&name) {
            found.push((stem, Pickle::read(BufReader::new(archive.stream(&name)?))?));
        }
    }
    Ok(found)
}

pub fn read(archive: &mut Archive, folder: &str, sink: Sink) -> Result<()> {
    for (index, (stem, pickle)) in pickles(archive, folder)?.into_iter().enumerate() {
        let mut storages = HashMap::new();
        for storage in storages_of(&pickle) {
            if !storages.contains_key(storage.key) {
                storages.insert(storage.key, archive.entry(&format!("{stem}/{}", storage.key))?);
            }
        }
        walk(&pickle, &storages, if index == 0 { "" } else { "(constants)" }, sink)?;
    }
    Ok(())
}

/// Makes sure that each storage is there, and gives the main pickle. Nothing is unpacked.
pub fn check(archive: &mut Archive, folder: &str) -> Result<Pickle> {
    let mut pickles = pickles(archive, folder)?;
    for (stem, pickle) in &pickles {
        for storage in storages_of(pickle) {
            let name = format!("{stem}/{}", storage.key);
            if archive.size_of(&name)? < storage.count.saturating_mul(storage.element.size) {
                return damaged(format!("`{name}` in it is cut short"));
            }
        }
    }
    Ok(pickles.swap_remove(0).1)
}

/// Three pickles about the format, the main one, one of keys, and then each key's storage.
pub fn read_legacy(file: &Span, sink: Sink) -> Result<Pickle> {
    let mut input = BufReader::new(file.clone());
    (0..3).try_for_each(|_| Pickle::read(&mut input).map(drop))?;
    let (pickle, keys) = (Pickle::read(&mut input)?, Pickle::read(&mut input)?);
    let sizes =
        HashMap::<_, _>::from_iter(storages_of(&pickle).map(|it| (it.key, it.element.size)));
    let (mut at, mut storages) = (input.stream_position()?, HashMap::new());
    for key in keys.items(keys.root).unwrap_or_default().iter().filter_map(|key| keys.text(*key)) {
        let Some(size) = sizes.get(key) else { return past_limit("it has a rare kind of storage") };
        let mut count = [0; 8];
        file.part(at, 8)?.read_exact(&mut count)?;
        let bytes = u64::from_le_bytes(count).saturating_mul(*size);
        let Ok(data) = file.part(at + 8, bytes) else { return cut_short(file.size(), "more") };
        storages.insert(key, data);
        at += 8 + bytes;
    }
    if at < file.size() {
        return past_limit("something else follows its tensors");
    }
    walk(&pickle, &storages, "", sink)?;
    Ok(pickle)
}

struct Storage<'a> {
    key: &'a str,
    element: ElementType,
    count: u64,
}

fn storage(pickle: &Pickle, id: Id) -> Option<Storage<'_>> {
    let Node::Persistent(key) = pickle.nodes[id] else { return None };
    let [tag, class, key, _device, count, ..] = *pickle.items(key)? else { return None };
    let class = pickle.text(class).filter(|_| pickle.text(tag) == Some("storage"))?;
    let element = element(class.rsplit('.').next()?.strip_suffix("Storage")?)?;
    Some(Storage { key: pickle.text(key)?, element, count: pickle.count(count)? })
}

fn storages_of(pickle: &Pickle) -> impl Iterator<Item = Storage<'_>> {
    (0..pickle.nodes.len()).filter_map(|id| storage(pickle, id))
}

/// By the name of a storage's class, or of a `dtype` that has no such class.
fn element(name: &str) -> Option<ElementType> {
    use Encoding::*;
    let (shown, size, encoding) = match name {
        "Half" => ("float16", 2, Float16),
        "BFloat16" => ("bfloat16", 2, BFloat16),
        "Float" => ("float32", 4, Float32),
        "Double" => ("float64", 8, Float64),
        "ComplexFloat" => ("complex64", 8, Float32),
        "ComplexDouble" => ("complex128", 16, Float64),
        "complex32" => (name, 4, Float16),
        "Bool" | "Byte" | "Char" | "Untyped" | "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => {
            (name, 1, Exact)
        }
        "Short" | "uint16" => (name, 2, Exact),
        "Int" | "QInt32" | "uint32" => (name, 4, Exact),
        "Long" | "uint64" => (name, 8, Exact),
        _ if name.starts_with("float8") => (name, 1, Exact),
        _ => return None,
    };
    Some(ElementType::new(shown, size, encoding))
}

fn walk(pickle: &Pickle, storages: &HashMap<&str, Span>, name: &str, sink: Sink) -> Result<()> {
    let mut walk = Walk { pickle, storages, sink, name: name.into(), path: Vec::new(), visits: 0 };
    walk.visit(pickle.root, "", false)
}

struct Walk<'a> {
    pickle: &'a Pickle,
    storages: &'a HashMap<&'a str, Span>,
    sink: Sink<'a>,
    name: String,
    /// The nodes above the one that is visited.
    path: Vec<Id>,
    visits: usize,
}

impl Walk<'_> {
    fn give(&mut self, value: Value, decides: bool) -> Result<()> {
        (self.sink)(Named { name: &self.name, value, decides })
    }

    /// Under the present name and `suffix`. `decides` within what makes up a tensor.
    fn visit(&mut self, id: Id, suffix: &str, decides: bool) -> Result<()> {
        self.visits += 1;
        if self.path.len() > DEEPEST {
            return too_deep();
        } else if self.visits > MOST_VISITS {
            return past_limit(format!("it has more than {MOST_VISITS} values"));
        } else if self.path.contains(&id) {
            return Ok(());
        }
        let own = self.name.len();
        self.name += suffix;
        self.path.push(id);
        match &self.pickle.nodes[id] {
            Node::None => self.give(Value::exact("None"), decides),
            Node::Bool(flag) => {
                self.give(Value::exact(if *flag { "True" } else { "False" }), decides)
            }
            Node::Integer(number) => self.give(Value::Integer(*number), decides),
            Node::Float(number) => self.give(Value::Float(*number), decides),
            Node::Text(text) | Node::Global(text) => self.give(Value::text(text), decides),
            Node::Digest(digest) => {
                self.give(Value::Exact { digest: *digest, shown: "some bytes".into() }, decides)
            }
            Node::Persistent(key) => self.persistent(id, *key),
            Node::Object(object) => self.object(object, decides),
        }?;
        self.path.pop();
        self.name.truncate(own);
        Ok(())
    }

    fn data(&self, storage: &Storage) -> Result<&Span> {
        self.storages.get(storage.key).map_or_else(|| damaged("it lacks the data of a tensor"), Ok)
    }

    /// A storage outside any tensor that is known here counts whole.
    fn persistent(&mut self, id: Id, key: Id) -> Result<()> {
        let Some(storage) = storage(self.pickle, id) else {
            let tag = self.pickle.items(key).and_then(|items| self.pickle.text(*items.first()?));
            return match tag {
                Some("module") => Ok(()),
                _ => past_limit("it has a rare kind of storage"),
            };
        };
        let data = self.data(&storage)?.clone();
        let array = Array::new(storage.element, vec![storage.count], vec![1], data)?;
        self.give(Value::Array(array.into()), true)
    }

    fn object(&mut self, object: &Object, decides: bool) -> Result<()> {
        if let Some((function, arguments)) = object.call {
            self.call(function, arguments, decides)?;
        }
        for (index, item) in object.items.iter().enumerate() {
            self.visit(*item, &format!("[{index}]"), decides)?;
        }
        for (index, (key, value)) in object.entries.iter().enumerate() {
            let own = self.name.len();
            match &self.pickle.nodes[*key] {
                Node::Text(key) => push_key(&mut self.name, key),
                Node::Integer(key) => self.name += &format!("[{key}]"),
                _ => {
                    self.name += &format!("(entry {index})");
                    self.visit(*key, "(key)", decides)?;
                }
            }
            self.visit(*value, "", decides)?;
            self.name.truncate(own);
        }
        object.state.map_or(Ok(()), |state| self.visit(state, "", decides))
    }

    fn call(&mut self, function: Id, arguments: Id, decides: bool) -> Result<()> {
        let name = self.pickle.text(function).unwrap_or_default();
        let rebuilt = name.split_once("._rebuild_").filter(|it| it.0.starts_with("torch."));
        let Some(((_, what), items)) = rebuilt.zip(self.pickle.items(arguments)) else {
            return self.visit(arguments, "", decides);
        };
        match (what, items) {
            ("parameter" | "parameter_with_state", [tensor, ..]) => self.visit(*tensor, "", true),
            ("from_type_v2", [inner, _class, inner_arguments, state]) => {
                if self.path.len() > DEEPEST {
                    return too_deep();
                }
                self.path.push(arguments);
                self.call(*inner, *inner_arguments, true)?;
                self.path.pop();
                self.visit(*state, "", false)
            }
            ("tensor" | "tensor_v2" | "tensor_v3" | "qtensor", _) => {
                let Some(array) = self.tensor(what, items)? else {
                    return self.visit(arguments, "", true);
                };
                self.give(Value::Array(array.into()), true)?;
                // A quantised tensor's scale, or the marks of a negated or conjugate one.
                let more = match what {
                    "qtensor" => items.get(4),
                    "tensor_v2" => items.get(6),
                    _ => items.get(7),
                };
                more.map_or(Ok(()), |more| self.visit(*more, "(form)", true))
            }
            _ => self.visit(arguments, "", true),
        }
    }

    fn tensor(&self, what: &str, items: &[Id]) -> Result<Option<Array>> {
        let pickle = self.pickle;
        let counts =
            |id| pickle.items(id)?.iter().map(|it| pickle.count(*it)).collect::<Option<_>>();
        let parts = || {
            let [id, offset, shape, strides, ..] = *items else { return None };
            let mut storage = storage(pickle, id)?;
            if what == "tensor_v3" {
                storage.element = element(pickle.text(*items.get(6)?)?.strip_prefix("torch.")?)?;
            }
            // Several elements of these share a byte.
            let is_packed = storage.element.name.ends_with(['2', '4']) && storage.element.size == 1;
            (!is_packed).then_some((
                storage,
                pickle.count(offset)?,
                counts(shape)?,
                counts(strides)?,
            ))
        };
        let Some((storage, offset, shape, strides)) = parts() else { return Ok(None) };
        let data = self.data(&storage)?;
        let start = offset.saturating_mul(storage.element.size).min(data.size());
        Array::new(storage.element, shape, strides, data.part(start, data.size() - start)?)
            .map(Some)
    }
}
