//! Users' text in stored formats and messages.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

/// A string where it is UTF-8, else its bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<OsString> for Stored {
    fn from(string: OsString) -> Self {
        string.into_string().map_or_else(|raw| Self::Bytes(raw.into_vec()), Self::Text)
    }
}

impl From<Stored> for OsString {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Text(text) => text.into(),
            Stored::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

/// For `#[serde(with)]` on a path that need not be UTF-8.
pub mod path {
    use std::path::{Path, PathBuf};

    use super::*;

    pub fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::from(path.as_os_str().to_owned()).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<PathBuf, D::Error> {
        Ok(OsString::from(Stored::deserialize(deserializer)?).into())
    }
}

/// Likewise for several.
pub mod paths {
    use std::path::PathBuf;

    use super::*;

    pub fn serialize<S: serde::Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(paths.iter().map(|path| Stored::from(path.as_os_str().to_owned())))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        stored: D,
    ) -> Result<Vec<PathBuf>, D::Error> {
        Ok(os_strings::deserialize(stored)?.into_iter().map(Into::into).collect())
    }
}

/// Likewise for a command line.
pub mod os_strings {
    use super::*;

    pub fn serialize<S: serde::Serializer>(
        strings: &[OsString],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(strings.iter().cloned().map(Stored::from))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<OsString>, D::Error> {
        Ok(Vec::<Stored>::deserialize(deserializer)?.into_iter().map(Into::into).collect())
    }
}

/// Text that is safe to show anywhere: control characters, marks that reorder text and bytes that
/// are not UTF-8 become escapes. Line breaks stay if `multiline`.
pub fn visible(bytes: &[u8], multiline: bool) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' if multiline => text.push('\n'),
                '\u{202a}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}'
                | '\u{2028}'
                | '\u{2029}'
                | '\u{fffe}'
                | '\u{ffff}' => text.extend(character.escape_unicode()),
                '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                _ if character.is_control() => {
                    text.push_str(&format!("\\x{:02x}", character as u32))
                }
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// `1 trial`, `2 trials`, `1,000 trials`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_steer_a_terminal_is_escaped() {
        assert_eq!(
            visible(b"a\x1b[2J\xff\r\n\xe2\x80\xae\xc3\xa9", false),
            "a\\x1b[2J\\xff\\r\\n\\u{202e}é"
        );
    }
}
