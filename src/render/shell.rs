//! Words for a POSIX shell.

use std::ffi::OsStr;

use savecheck_harness::text::visible;

/// One word that is printable, whatever bytes it stands for.
pub fn quoted(word: &OsStr) -> String {
    let bytes = word.as_encoded_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+:@,".contains(byte);
    match word.to_str() {
        Some(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.into(),
        Some(text) if visible(bytes, false) == text => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let escaped: String = bytes
                .iter()
                .map(|byte| {
                    if is_plain(byte) && *byte != b'-' {
                        char::from(*byte).into()
                    } else {
                        format!("\\{byte:03o}")
                    }
                })
                .collect();
            format!("\"$(printf '{escaped}')\"")
        }
    }
}
