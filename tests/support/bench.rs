//! What the quick and the slow tests of bench share.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const WORKLOAD: &str = "
import os, time
def state(version): return {'weights': bytes([version]) * 50_000}
def save(state, dir): (dir / 'model').write_bytes(state['weights'])
def load(dir): return {'weights': (dir / 'model').read_bytes()}
";

/// A folder to run in, whose `disk` holds a file of the user's.
pub struct Place(pub TempDir);

impl Place {
    pub fn new() -> Self {
        let place = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(place.path("disk")).unwrap();
        fs::write(place.path("disk/mine"), "precious").unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a Python workload, whose `changes` come after the usual functions.
    pub fn workload(&self, name: &str, changes: &str) -> &Self {
        fs::write(self.path(name), format!("{WORKLOAD}{changes}")).unwrap();
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_savecheck"));
        command.current_dir(self.0.path()).arg("bench");
        command.args(arguments);
        for (flag, value) in [("--dir", "disk"), ("--size", "1MiB"), ("--repeats", "1")] {
            if !arguments.contains(&flag) {
                command.args([flag, value]);
            }
        }
        command
    }

    pub fn run(&self, arguments: &[&str], status: i32) -> String {
        let Output { status: ended, stdout, stderr } = self.command(arguments).output().unwrap();
        let text = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(ended.code(), Some(status), "{text}");
        self.assert_untouched();
        text
    }

    pub fn assert_untouched(&self) {
        assert_eq!(fs::read_dir(self.path("disk")).unwrap().count(), 1);
        assert_eq!(fs::read(self.path("disk/mine")).unwrap(), b"precious");
    }

    pub fn results(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("savecheck-out/bench.json")).unwrap()).unwrap()
    }
}
