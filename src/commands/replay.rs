//! `savecheck replay`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use savecheck_harness::backend::Backend;
use savecheck_harness::disk::Disk;
use savecheck_harness::explore::{self, Replayed};
use savecheck_harness::scenario::Execution;
use savecheck_harness::secrets;
use savecheck_harness::text::visible;
use savecheck_harness::wording::Wording;
use savecheck_harness::workload::FOLDER;
use strum::VariantArray;

use super::run::say_what_is_allowed;
use crate::exit::Exit;
use crate::progress::Meter;
use crate::render::{print, terminal};
use crate::settings::{MOST_JOBS, one_of};
use crate::stored::FindingFile;

#[derive(clap::Args)]
pub struct Args {
    /// A file from the `findings` folder of a run
    finding: PathBuf,
    /// Write the damaged checkpoint folder to DIR, which must be new or empty
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
    /// How to get between the workload and its files
    #[arg(long, default_value = "auto", value_parser = one_of(Backend::VARIANTS))]
    backend: Backend,
    /// Really write at and below this path, besides those that the finding asks for; repeatable
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<String>,
    /// Whether the workload has the host's network [default: as the finding asks]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    network: Option<bool>,
    /// Trials at a time, up to 1,024 [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MOST_JOBS))]
    jobs: Option<u64>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let FindingFile { scenario, finding, .. } = FindingFile::read(&args.finding)?;
    // An earlier release stored secrets as they were.
    secrets::learn(&serde_json::to_string(&(&scenario.workload, &scenario.options.setup))?);
    let mut scenario = secrets::unmasked(&scenario)?;
    if let Some(network) = args.network {
        scenario.set_network(network);
    }
    say_what_is_allowed(&args.finding, &scenario);
    scenario.options.allow_write.extend(args.allow_write.iter().cloned());
    if let Some(target) = args.extract.as_ref().filter(|target| {
        target.symlink_metadata().is_ok()
            && !fs::read_dir(target).is_ok_and(|mut items| items.next().is_none())
    }) {
        bail!("--extract needs a new or empty folder, and {} is not one", target.display());
    }
    // A finding from a CI job is replayed in a checkout somewhere else.
    if !scenario.folder.is_dir() {
        scenario.folder = std::env::current_dir()?;
    }
    let meter = Meter::new(&scenario.name);
    let default = Execution::default();
    let jobs = args.jobs.map_or(default.jobs, |jobs| jobs as usize);
    let replayed = explore::replay(
        &scenario,
        &finding,
        &Execution { backend: args.backend, jobs, ..default },
        Wording::Command,
        &|progress| meter.show(progress),
    )?;
    drop(meter);
    let pair = format!("{} under {}", finding.guarantee, finding.fault);
    let exit = match replayed {
        Replayed::Failing { finding: mut again, disk, moved } => {
            again.replay = finding.replay;
            print(&format!(
                "\n{}\n{}\n",
                terminal::cause(&again),
                terminal::symptom(&[&again], &[again.guarantee])
            ));
            print(if moved {
                "The save has changed, and another trial shows the same failure.\n"
            } else {
                "The failure is still there.\n"
            });
            match (&args.extract, disk) {
                (Some(target), Some(disk)) => extract(&disk, target)?,
                (Some(_), None) => {
                    print("It did not come a third time, so there is no folder to extract.\n")
                }
                (None, _) => {}
            }
            Exit::Broken
        }
        Replayed::Gone { others } => {
            print(&format!("The failure is gone: no trial breaks {pair} in that way.\n"));
            for summary in BTreeSet::from_iter(others.iter().map(|other| &other.summary)) {
                print(&format!(
                    "It still breaks in another way, which `savecheck run` shows: {summary}\n"
                ));
            }
            print(if args.extract.is_some() {
                "There is no damaged folder to extract.\n"
            } else {
                ""
            });
            Exit::Held
        }
        Replayed::Untested(reason) => {
            print(&format!("No verdict on {pair}: {reason}\n"));
            Exit::NoVerdict
        }
    };
    Ok(exit.into())
}

fn extract(disk: &Disk, target: &Path) -> anyhow::Result<()> {
    let written = fs::create_dir_all(target)
        .and_then(|()| disk.find(FOLDER).map_or(Ok(()), |folder| disk.export(folder, target)));
    written.with_context(|| format!("cannot extract to {}", target.display()))?;
    print(&format!(
        "The damaged folder is in {}\n",
        visible(target.as_os_str().as_encoded_bytes(), false)
    ));
    Ok(())
}
