//! Tells a file's format.

use std::path::Path;

use crate::problem::{Result, damaged};
use crate::source::Span;
use crate::{archive, npy, torch};

/// Enough for every signature.
const HEAD: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    Torch,
    /// What `torch.save` wrote before version 1.6.
    LegacyTorch,
    Safetensors,
    Npy,
    Npz,
    Json,
    /// Any other archive.
    Zip,
}

/// What the start of a file and its name say. Which kind an archive is shows only inside it.
pub fn of(file: &Span, name: &Path) -> Result<Option<Format>> {
    let head = file.bytes_at(0, HEAD)?;
    let suffix = name.extension().unwrap_or_default().to_ascii_lowercase();
    let signatures = [archive::SIGNATURE, npy::SIGNATURE, torch::LEGACY_START];
    let is_a_stump = head.iter().all(|byte| *byte == 0)
        || signatures.iter().any(|signature| signature.starts_with(&head));
    Ok(Some(match suffix.to_str().unwrap_or_default() {
        "json" => Format::Json,
        _ if head.starts_with(archive::SIGNATURE) => Format::Zip,
        _ if head.starts_with(npy::SIGNATURE) => Format::Npy,
        _ if torch::is_legacy(&head) => Format::LegacyTorch,
        _ if head.get(4..10) == Some(b"\0\0\0\0{\"") => Format::Safetensors,
        "safetensors" | "npy" | "npz" | "pt" | "pth" | "ckpt" | "pkl" | "keras" if is_a_stump => {
            return damaged(match &head[..] {
                [] => "empty",
                [0, ..] => "it starts with zeros",
                _ => "cut short",
            });
        }
        "safetensors" => Format::Safetensors,
        "npy" => Format::Npy,
        "npz" => Format::Zip,
        // Programs give the other suffixes to formats of their own.
        _ => return Ok(None),
    }))
}
