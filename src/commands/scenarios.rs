//! `savecheck scenarios`: the ready scenarios for real libraries, which the binary carries.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ArgMatches;
use savecheck_harness::disk::Hasher;

use super::run;
use crate::out::{self, Out};
use crate::render::shell::quoted;
use crate::render::{print, terminal};

/// A name and a text.
type Source = (&'static str, &'static str);

/// The file to run, and then those that it needs.
struct Ready(&'static [Source]);

macro_rules! ready {
    ($($file:literal),+) => { ready!(in "libraries": $($file),+) };
    (in $folder:literal: $($file:literal),+) => {
        Ready(&[$(($file, include_str!(concat!("../../scenarios/", $folder, "/", $file)))),+])
    };
}

const READY: &[Ready] = &[
    ready!("torch_save.py"),
    ready!("torch_legacy.py", "torch_save.py"),
    ready!("torch_jit.py"),
    ready!("safetensors_file.py"),
    ready!("transformers_single.py"),
    ready!("transformers_sharded.py", "transformers_single.py"),
    ready!("accelerate_state.py"),
    ready!("lightning_trainer.py"),
    ready!("lightning_tmpdir_inside.toml", "lightning_trainer.py"),
    ready!("dcp_ranks.toml", "dcp_ranks.py"),
    ready!("dcp_async.py", "dcp_ranks.py"),
    ready!("orbax_force.py"),
    ready!("orbax_manager.py", "orbax_force.py"),
    ready!("numpy_save.py"),
    ready!("onnx_save.py"),
    ready!("safe_saver.py", "torch_save.py"),
    ready!(in "jobs": "job_trainer.toml", "job_trainer.py"),
    ready!(in "jobs": "job_lightning.toml", "job_lightning.py"),
    ready!(in "jobs": "job_plain_loop.toml", "job_plain_loop.py"),
    ready!(in "jobs": "job_plain_loop_fixed.toml", "job_plain_loop_fixed.py"),
    ready!(in "jobs": "job_fsdp2.toml", "job_fsdp2.py"),
    ready!(in "jobs": "job_fsdp2_torchrun.toml", "job_fsdp2.py"),
    ready!(in "buckets": "s3_boto3.toml", "s3_boto3.py"),
    ready!(in "buckets": "s3_s3fs.toml", "s3_s3fs.py"),
    ready!(in "buckets": "s3_torchconnector.toml", "s3_torchconnector.py"),
    ready!(in "buckets": "s3_pyarrow_copy.toml", "s3_pyarrow_copy.py"),
    ready!(in "buckets": "s3_pyarrow_stream.toml", "s3_pyarrow_stream.py"),
    ready!(in "buckets": "s3_dcp.toml", "s3_dcp.py"),
    ready!(in "buckets": "s3_lightning.toml", "s3_lightning.py"),
    ready!(in "buckets": "s3_lightning_last.toml", "s3_lightning.py"),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Name and describe each one (the default)
    List,
    /// Judge some, with the flags of `savecheck run`
    #[command(mut_arg("files", |names| {
        names.value_name("NAME").required(true).help("Names from `savecheck scenarios list`")
    }))]
    Run(Box<run::Args>),
    /// Copy one to a folder, as a start for your own; replaces nothing
    Copy {
        /// A name from `savecheck scenarios list`
        name: PathBuf,
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
}

pub fn run(args: Args, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    match args.action.unwrap_or(Action::List) {
        Action::List => {
            let row = |ready: &Ready| vec![ready.name().into(), ready.summary().into()];
            print(&terminal::table("", &READY.iter().map(row).collect::<Vec<_>>()));
        }
        Action::Copy { name, folder } => {
            let file = Ready::named(&name)?.copy_to(&folder)?;
            print(&format!("Copied. Run it with: savecheck run {}\n", quoted(file.as_os_str())));
        }
        Action::Run(mut args) => {
            let out = args.settings.out.clone().unwrap_or(out::DEFAULT.into());
            Out::withdraw_pages(&out);
            let chosen = args.files.iter().map(|name| Ready::named(name));
            let chosen = chosen.collect::<anyhow::Result<Vec<_>>>()?;
            // The files stay beside the findings, which need them to replay.
            let kept = out.join("scenarios");
            let copy = |ready: &Ready| ready.copy_to(&kept.join(ready.edition()));
            args.files = chosen.into_iter().map(copy).collect::<anyhow::Result<_>>()?;
            return run::run(&args, matches.subcommand_matches("run").unwrap_or(matches));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Ready {
    fn named(name: &Path) -> anyhow::Result<&'static Self> {
        READY.iter().find(|ready| name == Path::new(ready.name())).with_context(|| {
            let names: Vec<_> = READY.iter().map(Self::name).collect();
            format!(
                "no ready scenario is named `{}`. They are: {}",
                name.display(),
                names.join(", ")
            )
        })
    }

    fn name(&self) -> &'static str {
        self.0[0].0.split('.').next().unwrap_or_default()
    }

    /// The first line of its docstring or comment.
    fn summary(&self) -> &'static str {
        self.0[0].1.lines().next().unwrap_or_default().trim_matches(['"', '#', ' '])
    }

    /// A folder name that changes with the text, so that releases can share an `--out`.
    fn edition(&self) -> String {
        format!("{}-{:08x}", self.name(), Hasher::of(self.0) as u32)
    }

    /// Gives the file to run. Writes nothing if another file is in the way of any.
    fn copy_to(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let mut missing = Vec::new();
        for (name, text) in self.0 {
            let path = folder.join(name);
            if path.symlink_metadata().is_err() {
                missing.push((path, text));
            } else if !(path.is_file() && fs::read(&path).is_ok_and(|own| own == text.as_bytes())) {
                bail!(
                    "{} exists with other content, and savecheck will not replace it; move it, or choose another folder",
                    path.display()
                );
            }
        }
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        for (path, text) in missing {
            create(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(folder.join(self.0[0].0))
    }
}

/// Part of a file would be in the way of the next try, so a failure leaves none.
fn create(path: &Path, text: &str) -> std::io::Result<()> {
    File::create_new(path)?.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_in_the_folder_is_carried() {
        let folders = ["libraries", "jobs", "buckets"]
            .map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios").join(it));
        let files = folders
            .iter()
            .flat_map(|it| fs::read_dir(it).unwrap())
            .flatten()
            .filter(|item| item.path().is_file());
        let found: BTreeSet<_> = files.map(|item| item.file_name()).collect();
        let carried = READY.iter().flat_map(|ready| ready.0).map(|(name, _)| name.into());
        assert_eq!(found, carried.collect());
    }

    #[test]
    fn each_carries_the_files_that_it_names() {
        for ready in READY {
            for (file, _) in READY.iter().flat_map(|other| other.0) {
                let import = format!("from {} import", file.trim_end_matches(".py"));
                let names = |text: &str| text.contains(&import) || text.contains(file);
                let needed = ready.0.iter().any(|(_, text)| names(text));
                let carried = ready.0.iter().any(|(name, _)| name == file);
                assert!(carried || !needed, "{} lacks {file}", ready.name());
            }
        }
    }

    #[test]
    fn a_copy_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let ready = Ready::named(Path::new("dcp_ranks")).unwrap();
        let (scenario, workload) =
            (folder.path().join("dcp_ranks.toml"), folder.path().join("dcp_ranks.py"));

        fs::write(&workload, "mine").unwrap();
        let refusal = ready.copy_to(folder.path()).unwrap_err();
        assert!(refusal.to_string().contains("dcp_ranks.py exists"));
        assert_eq!(fs::read_to_string(&workload).unwrap(), "mine");
        assert!(!scenario.exists());

        fs::remove_file(&workload).unwrap();
        for _ in 0..2 {
            assert_eq!(ready.copy_to(folder.path()).unwrap(), scenario);
        }
        assert_eq!(crate::scenario_file::read(&scenario).unwrap().workload, Some(workload));
    }
}
