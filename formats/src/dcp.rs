//! The `.metadata` of a `torch.distributed.checkpoint` folder.

use std::collections::BTreeMap;
use std::io::BufReader;

use crate::pickle::Pickle;
use crate::problem::Result;
use crate::source::Span;

/// The offset and the length of each piece of data, by the file that holds it.
pub type Pieces = BTreeMap<String, Vec<(u64, u64)>>;

pub fn pieces(metadata: &Span) -> Result<Pieces> {
    let (pickle, mut pieces) = (Pickle::read(BufReader::new(metadata.clone()))?, Pieces::new());
    let piece = |id| {
        let count = |key| pickle.count(pickle.get(id, key)?);
        Some((pickle.text(pickle.get(id, "relative_path")?)?, count("offset")?, count("length")?))
    };
    for (file, offset, length) in (0..pickle.nodes.len()).filter_map(piece) {
        pieces.entry(file.into()).or_default().push((offset, length));
    }
    Ok(pieces)
}
