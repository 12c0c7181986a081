//! Turns reports into text, one file for each format.

pub mod shell;
pub mod terminal;

use std::io::Write;

/// A closed pipe must neither panic nor change the exit status.
pub fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

pub fn eprint(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
