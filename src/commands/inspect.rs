//! `savecheck inspect`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use console::style;
use savecheck_formats::Format;
use savecheck_harness::text::{counted, visible};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::inspect::{Checkpoint, Inspection, Remark, Status, inspect};
use crate::render::{clean, listed, print};

pub const EXIT_HELP: &str = "\
Exit status:
  0  all that was checked is whole
  1  a file is damaged or missing
  2  there is nothing to check, or a file cannot be read";

/// The version of what `--json` prints.
const FORMAT: u64 = 1;
const MOST_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a checkpoint, or a folder of them
    path: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let path = &args.path;
    ensure!(
        path.exists() || !path.to_string_lossy().contains("://"),
        "{} is a URL, and inspect reads only files: copy or mount it first",
        path.display()
    );
    let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(found.is_dir() || found.is_file(), "{} is not a file or a folder", path.display());
    // `.` and `..` have no name, and a folder's name says what it is.
    let path = if path.file_name().is_none() { path.canonicalize()? } else { path.clone() };
    let inspection = inspect(&path);
    let has = |status| inspection.checkpoints.iter().any(|it| it.status() == status);
    let status =
        [Status::Damaged, Status::Unreadable, Status::Whole].into_iter().find(|it| has(*it));
    let status = status.unwrap_or(Status::Unchecked);
    print(&match args.json {
        true => format!("{:#}\n", as_json(&inspection, status)),
        false => as_text(&inspection, status, &path),
    });
    Ok(match status {
        Status::Whole => Exit::Held,
        Status::Damaged => Exit::Broken,
        Status::Unreadable | Status::Unchecked => Exit::Misuse,
    }
    .into())
}

fn shown(path: &Path) -> String {
    visible(path.as_os_str().as_encoded_bytes(), false)
}

/// What the formats and layouts give no way to check.
fn limits(inspection: &Inspection) -> Vec<String> {
    let all = || inspection.checkpoints.iter().filter(|it| it.status() == Status::Whole);
    let formats = BTreeSet::from_iter(all().flat_map(|it| &it.without_checksums));
    let of_formats = (!formats.is_empty()).then(|| {
        let name = |format: &&Format| match format {
            Format::Torch => "torch files that were saved without them".into(),
            Format::LegacyTorch => "torch's older format".into(),
            Format::Json => "JSON".into(),
            other => other.to_string(),
        };
        format!(
            "a changed byte need not show without checksums, and there are none in: {}",
            listed(formats.iter().map(name))
        )
    });
    let of_layouts = BTreeSet::from_iter(all().filter_map(|it| it.caveat));
    of_formats.into_iter().chain(of_layouts.into_iter().map(String::from)).collect()
}

fn as_json(inspection: &Inspection, status: Status) -> Value {
    let text = |path: &PathBuf| path.to_str().map_or_else(|| shown(path), String::from);
    let remarks = |remarks: &[Remark]| {
        Value::from_iter(
            remarks.iter().map(|it| json!({"file": text(&it.file), "problem": it.text})),
        )
    };
    let checkpoint = |it: &Checkpoint| {
        json!({
            "path": text(&it.path),
            "kind": it.kind,
            "status": it.status().to_string(),
            "manifest": it.has_a_manifest,
            "damage": remarks(&it.damage),
            "errors": remarks(&it.errors),
            "unchecked": remarks(&it.unchecked),
        })
    };
    json!({
        "format": FORMAT,
        "status": status.to_string(),
        "newest": inspection.newest.first().map(text),
        "checkpoints": Value::from_iter(inspection.checkpoints.iter().map(checkpoint)),
        "leftovers": Value::from_iter(inspection.leftovers.iter().map(text)),
        "limits": limits(inspection),
    })
}

fn as_text(inspection: &Inspection, status: Status, path: &Path) -> String {
    let Inspection { checkpoints, newest, leftovers, others } = inspection;
    let mut lines = Vec::new();
    let (whole, rest): (Vec<_>, Vec<_>) =
        checkpoints.iter().partition(|it| it.status() == Status::Whole);
    // Of very many that are whole, the last few are the ones to know of.
    let skipped = whole.len().saturating_sub(MOST_LISTED);
    lines.extend(
        (skipped > 0).then(|| format!("{skipped} that are whole are not listed; --json has all")),
    );
    whole[skipped..].iter().chain(&rest).for_each(|it| lines.extend(described(it)));
    let mut notes = limits(inspection);
    notes.extend(
        (*others > 0)
            .then(|| format!("{} of another format", counted(*others, "file")) + " not checked"),
    );
    notes.extend((!leftovers.is_empty()).then(|| {
        let names = listed(leftovers.iter().take(MOST_LISTED).map(|path| shown(path)));
        format!("not checked, since they are named as temporary: {names}")
    }));
    lines.extend((!lines.is_empty()).then(String::new));
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    lines.extend(
        newest
            .iter()
            .take(MOST_LISTED)
            .map(|it| format!("{} {}", style("Resume from").bold(), shown(it))),
    );
    lines.extend(match status {
        Status::Unchecked => Some(format!(
            "Nothing to check in {}: inspect reads torch, safetensors, npy, npz and JSON files, and manifests.",
            shown(path)
        )),
        Status::Damaged if newest.is_empty() => Some("Nothing here is whole to resume from.".into()),
        _ => None,
    });
    lines.join("\n") + "\n"
}

fn described(checkpoint: &Checkpoint) -> Vec<String> {
    let status = match checkpoint.status() {
        Status::Whole => style("whole").green(),
        Status::Damaged => style("DAMAGED").red().bold(),
        Status::Unchecked => style("not checked").yellow(),
        Status::Unreadable => style("cannot be read").yellow(),
    };
    let by = if checkpoint.has_a_manifest { ", by its manifest" } else { "" };
    let mut lines =
        vec![format!("{}: {status} ({}{by})", shown(&checkpoint.path), checkpoint.kind)];
    let groups = [
        (&checkpoint.damage, "", usize::MAX),
        (&checkpoint.errors, "", usize::MAX),
        (&checkpoint.unchecked, "not checked: ", 3),
    ];
    for (remarks, label, most) in groups {
        lines.extend(remarks.iter().take(most).map(|Remark { file, text }| {
            let inside = file.strip_prefix(&checkpoint.path).unwrap_or(file);
            let name = if inside == Path::new("") { String::new() } else { shown(inside) + ": " };
            format!("  {name}{label}{}", clean(text))
        }));
        let more = remarks.len().saturating_sub(most);
        lines.extend((more > 0).then(|| format!("  {} not checked", counted(more, "more file"))));
    }
    lines
}
