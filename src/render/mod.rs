//! Turns reports into text, one file for each format.

pub mod causes;
pub mod html;
pub mod junit;
pub mod losses;
pub mod markdown;
pub mod preview;
pub mod shell;
pub mod standing;
pub mod terminal;
pub mod words;

use std::io::Write;

use savecheck_harness::secrets;
use savecheck_harness::text::visible;

/// Near the start of each rendered file, so that a later run knows that it may replace it.
pub const SIGNATURE: &str = "written by savecheck";

/// Reports can come from files, so even what was clean when it was written is cleaned again.
pub fn clean(text: &str) -> String {
    visible(text.as_bytes(), false)
}

/// Left to itself, `console` lets `CLICOLOR_FORCE` win.
pub fn obey_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

/// A closed pipe must neither panic nor change the exit status.
pub fn print(text: &str) {
    let _ = std::io::stdout().write_all(secrets::mask(text).as_bytes());
}

pub fn eprint(text: &str) {
    let _ = std::io::stderr().write_all(secrets::mask(text).as_bytes());
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
