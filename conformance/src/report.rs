//! Writes the verdicts as Markdown.

use std::ops::Range;

use anyhow::Result;
use nix::sys::utsname::uname;

use crate::judge::Overlap;
use crate::mutants::Flaw;
use crate::verdict::Verdict;

const METHOD: &str = "\
## Method

Each filesystem is made with its defaults on a 320 MiB image in memory, and mounted with its defaults through a loop device whose block writes are logged. After a run, the log is cut after every write, and within file data after every 4 KiB. Each cut is mounted, so that the filesystem recovers, and its names, hard links and bytes are read.

The runs are the litmus saves below, each under up to four timings, and sequences of up to 19 steps from proptest: create, mkdir, write, append, overwrite, truncate, rename within and across folders, link, unlink, rmdir, close, `fsync` of files and folders, `fdatasync`, `O_SYNC`, `O_DSYNC` and `syncfs`. Between calls, a run may force a commit or the writeback of some pages, and some runs delay each write of data by 8 or 150 ms. The model is told of none of this.

A state is allowed if the model's own code builds it, byte for byte, from a crash at the moment of the cut. For the disk as it was when a call returned, that is the moment after the call. The kernel's timing varies, so the counts do too.

Not covered: a device that reorders writes between flushes or tears a block, `fallocate`, attributes, symbolic links, `RENAME_EXCHANGE`, mappings, and failed syncs. The models of shared storage have [a report of their own](storage.md).
";

pub fn report(
    verdicts: &[Verdict],
    seeds: &Range<u64>,
    (unseen, unseen_seeds): (&[Verdict], &Range<u64>),
) -> Result<String> {
    let host = uname()?;
    let release = host.release().to_string_lossy();
    let version = release.split('-').next().unwrap_or_default();
    let machine = host.machine().to_string_lossy();
    let sections = [
        format!(
            "# The crash models against the kernel\n\n\
             Written by `savecheck-conformance full` on Linux {version} ({machine}), with the \
             seeds {seeds:?}. [Its page](../conformance/README.md) says how to run it.\n"
        ),
        counts(
            "Does the model allow what the kernel leaves?",
            "Most block writes change nothing that a program can see. Distinct states are counted once for each save or sequence.",
            verdicts,
        ),
        counts(
            "The same, on sequences that no model was tuned on",
            &format!("The seeds {unseen_seeds:?}, and the litmus saves once more."),
            unseen,
        ),
        overlaps(verdicts),
        guarantees(verdicts),
        mutants(verdicts),
        METHOD.into(),
    ];
    Ok(sections.join("\n"))
}

fn section(
    title: &str,
    text: &str,
    header: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    let rule = "---|".repeat(header.len());
    format!("## {title}\n\n{text}\n\n| {} |\n|{rule}\n{rows}", header.join(" | "))
}

fn counts(title: &str, text: &str, verdicts: &[Verdict]) -> String {
    let row = |name: String, verdicts: &[Verdict]| {
        let columns: [fn(&Verdict) -> usize; 5] = [
            |one| one.runs,
            |one| one.cuts,
            Verdict::distinct_states,
            |one| one.forbidden[0].len(),
            |one| one.forbidden[1].len(),
        ];
        let sums = columns.map(|column| verdicts.iter().map(column).sum::<usize>().to_string());
        [name].into_iter().chain(sums).collect()
    };
    let each = verdicts.chunks(1).map(|one| row(one[0].filesystem.to_string(), one));
    section(
        title,
        text,
        &[
            "Filesystem",
            "Runs",
            "Cuts mounted",
            "Distinct states",
            "Forbidden by its model",
            "Forbidden by `posix`",
        ],
        each.chain([row("all".into(), verdicts)]),
    )
}

fn overlaps(verdicts: &[Verdict]) -> String {
    let share = |part, whole: usize| format!("{part} of {whole} ({}%)", 100 * part / whole.max(1));
    let row = |verdict: &Verdict, runs: &str, overlap: &Overlap| {
        let Overlap { in_kernel, planned, in_both } = *overlap;
        vec![
            verdict.filesystem.to_string(),
            runs.into(),
            share(in_both, planned),
            share(in_both, in_kernel),
        ]
    };
    section(
        "Does the kernel leave what the model plans?",
        "The model's states are those that `power` and `torn` plan with 12 samples and 400 trials. A run shows one timing of many, and no cut tears a block, so most are not seen. A plan tears one write at a time, at sampled places, so it lacks some states that the model allows.",
        &["Filesystem", "Runs", "Model's states seen in the kernel", "Kernel's states in the plan"],
        verdicts.iter().flat_map(|one| {
            [row(one, "litmus", &one.litmus), row(one, "generated", &one.generated)]
        }),
    )
}

fn guarantees(verdicts: &[Verdict]) -> String {
    let names: Vec<_> = verdicts.iter().map(|one| one.filesystem.to_string()).collect();
    let header: Vec<_> = ["Save"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let row = |index: usize| {
        let cells = verdicts.iter().map(|one| &one.comparisons[index]).map(|one| {
            if one.kernel == one.model {
                one.kernel.to_string()
            } else {
                format!("**kernel: {}; model: {}**", one.kernel, one.model)
            }
        });
        [verdicts[0].comparisons[index].save.name.into()].into_iter().chain(cells).collect()
    };
    section(
        "Guarantees of the litmus saves",
        "What holds for a loader that checks only the checkpoint's length. A cell is bold if the kernel and the model's plan disagree.",
        &header,
        (0..verdicts[0].comparisons.len()).map(row),
    )
}

fn mutants(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().flat_map(|one| {
        one.mutants.iter().map(|(mutant, caught)| {
            let flaw = if mutant.flaw == Flaw::TooStrict { "too strict" } else { "too loose" };
            let caught = caught.as_deref().unwrap_or("**not caught**");
            [&one.filesystem.to_string(), mutant.claim, flaw, caught].map(String::from).into()
        })
    });
    section(
        "Models that are wrong on purpose",
        "`O`, `N` and `Z` are runs of old, new and zero bytes.",
        &["Filesystem", "The mutant claims that", "Flaw", "Caught because"],
        rows,
    )
}
