//! One operation in words.

use super::{Evidence, Masks};
use crate::disk::{Change, InquiryKind, Op, Paths, ROOT, SyncScope, keys};
use crate::text::{counted, visible};

pub(super) fn phrase(op: &Op, paths: &Paths, masks: &Masks) -> String {
    let name = |ino| {
        if ino != ROOT && paths.ancestry(ino).next().is_none() {
            "an unnamed file".into()
        } else {
            masks.path(&paths.of(ino))
        }
    };
    let entry = |entry| masks.path(&paths.of_entry(entry));
    let file = name(op.ino());
    match op {
        Op::Failed(op, errno) => {
            format!("{} fails with {}", phrase(op, paths, masks), masks.error(*errno))
        }
        _ if masks.of_a_bucket => format!(
            "{} {}",
            verb_of_a_request(op),
            match op {
                Op::Change(Change::Create { entry: Some(at), .. }) => entry(at),
                _ => file,
            }
        ),
        Op::Change(Change::Create { entry: None, .. }) => "create an unnamed file".into(),
        Op::Change(Change::Create { entry: Some(at), seed, .. }) => match &seed.target {
            Some(target) => format!(
                "symlink {} -> {}",
                entry(at),
                visible(
                    std::path::Path::new(target).file_name().unwrap_or(target).as_encoded_bytes(),
                    false
                )
            ),
            None => format!(
                "{} {}",
                if seed.mode & libc::S_IFMT == libc::S_IFDIR { "mkdir" } else { "create" },
                entry(at)
            ),
        },
        Op::Change(Change::Link { entry: at, .. }) => format!("link {file} as {}", entry(at)),
        Op::Change(Change::Unlink { entry: at, .. }) => format!("remove {}", entry(at)),
        Op::Change(Change::Rename { from, to, exchange, .. }) => {
            format!("rename {} {} {}", entry(from), if *exchange { "<->" } else { "->" }, entry(to))
        }
        Op::Change(Change::Write(_)) => format!("write {file}"),
        Op::Change(Change::Resize { len, .. }) => {
            format!("truncate {file} to {}", counted(*len, "byte"))
        }
        Op::Change(Change::Allocate { .. }) => format!("fallocate {file}"),
        Op::Change(Change::SetAttributes { .. } | Change::SetXattr { .. }) => {
            format!("set attributes of {file}")
        }
        Op::Open { .. } => format!("open {file}"),
        Op::Read { .. } => format!("read {file}"),
        Op::Close { .. } => format!("close {file}"),
        Op::Sync { scope, .. } => {
            format!("{} {file}", if *scope == SyncScope::Data { "fdatasync" } else { "fsync" })
        }
        Op::Inquire { kind, .. } => match kind {
            InquiryKind::Lookup => format!("look up {file}"),
            InquiryKind::Stat => format!("stat {file}"),
            InquiryKind::List => format!("list {file}"),
            InquiryKind::Syncfs => "syncfs".into(),
        },
        Op::SyncAll => "sync".into(),
    }
}

fn verb_of_a_request(op: &Op) -> &'static str {
    match op {
        Op::Change(Change::Rename { to, .. }) if keys::is_unsent(&to.name) => "abort",
        Op::Change(Change::Rename { to, .. })
            if to.name.to_string_lossy().starts_with(keys::UPLOAD) =>
        {
            "begin"
        }
        Op::Change(Change::Rename { .. }) => "put",
        Op::Change(Change::Unlink { .. }) if op.is_a_request() => "delete",
        Op::Change(Change::Unlink { .. }) => "end",
        Op::Open { .. } | Op::Read { .. } => "get",
        Op::Inquire { kind: InquiryKind::List, .. } => "list",
        Op::Inquire { .. } => "head",
        _ => "send",
    }
}

pub(super) fn event_phrase(evidence: &Evidence, event: usize) -> String {
    phrase_at(evidence, event, &evidence.trace.events[event].op)
}

/// With the names as they are at `event`.
pub(super) fn phrase_at(evidence: &Evidence, event: usize, op: &Op) -> String {
    phrase(op, &evidence.paths_after(event), &evidence.masks)
}
