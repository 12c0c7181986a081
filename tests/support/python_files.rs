//! What the quick and the slow tests of python share.

use crate::support::*;

pub const JSON: &str = "
import json, os
def state(version): return {'step': version, 'rows': [[version, 0.5], ('a', None)], 'name': 'x' * 40}
def load(dir): return json.loads((dir / 'state').read_text())
";

pub const SAVE_BY_RENAME: &str = "
def save(state, dir):
    temp = dir / f'tmp{os.getpid()}'
    temp.write_text(json.dumps(state, sort_keys=True))
    temp.rename(dir / 'state')
";

pub fn python(source: &str, flags: &str) -> Done {
    Lab::new().python(source, &[], flags)
}
