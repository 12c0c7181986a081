//! `savecheck init`.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::ArgMatches;
use savecheck_harness::secrets;

use super::job;
use crate::render::print;
use crate::render::shell::quoted;
use crate::scenario_file;
use crate::settings::Settings;

const DEFAULT: &str = "workload.py";

#[derive(clap::Args)]
#[command(mut_args(|arg| {
    let is_listed = arg.get_help_heading().is_none_or(|heading| heading == "Job") && arg.get_id() != "job";
    arg.hide(!is_listed)
}))]
pub struct Args {
    /// A new Python file (*.py), or a scenario file (*.toml) [default: workload.py; for a job, its script's name]
    file: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// A job to try out and to write a scenario file for, which keeps any option of `savecheck job`
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: &Args, flags: &ArgMatches) -> anyhow::Result<ExitCode> {
    let is_a_job = !args.command.is_empty();
    let name =
        if is_a_job { format!("{}.toml", job::name_of(&args.command)) } else { DEFAULT.into() };
    let file = args
        .file
        .clone()
        .map_or(name.clone().into(), |it| if it.is_dir() { it.join(name) } else { it });
    if is_a_job {
        return for_a_job(args, flags, &file);
    }
    ensure!(
        scenario_file::given(flags).is_empty(),
        "options are for a job, whose command goes after --"
    );
    let starter = match file.extension().and_then(|extension| extension.to_str()) {
        Some("py") => include_str!("../starters/workload.py"),
        Some(end) if end.eq_ignore_ascii_case("toml") => include_str!("../starters/scenario.toml"),
        _ => bail!("{} must end in .py or .toml, which says what to write", file.display()),
    };
    create_new(&file, starter)?;
    let word = quoted(file.as_os_str());
    print(&format!(
        "Wrote {word}, a saver that passes. Put your own save and load into it, and run:\n\n  savecheck run {word}\n"
    ));
    Ok(ExitCode::SUCCESS)
}

fn for_a_job(args: &Args, flags: &ArgMatches, file: &Path) -> anyhow::Result<ExitCode> {
    ensure!(
        scenario_file::is_toml(file),
        "{} must end in .toml, since it is for a job",
        file.display()
    );
    ensure!(file.symlink_metadata().is_err(), already_there(file));
    let words = args
        .command
        .iter()
        .map(|word| word.to_str().context("a scenario file cannot hold a word that is not UTF-8"));
    let command = shlex::try_join(words.collect::<anyhow::Result<Vec<_>>>()?)?;
    ensure!(
        secrets::mask(&command) == command,
        "the command has a secret in it, which a file must not keep: pass that by a variable"
    );
    let preview =
        job::dry_run(&Settings { job_words: args.command.clone(), ..args.settings.clone() })?;
    let mut keys = vec![("job".to_owned(), command.into())];
    keys.extend(scenario_file::given(flags));
    let working = preview.resume_args.as_ref().filter(|(_, works)| *works);
    keys.extend(working.map(|(words, _)| ("resume-args".into(), words.as_str().into())));
    let result = preview.would_serve.first().filter(|_| preview.result.is_none());
    keys.extend(result.map(|name| ("result".into(), glob::Pattern::escape(name).into())));
    let lines =
        keys.iter().map(|(key, value): &(String, toml::Value)| format!("{key} = {value}\n"));
    create_new(
        file,
        &format!(
            "# The keys are the flags in `savecheck job --help`. A list looks like [\"a.pt\", \"b.pt\"].\n{}",
            String::from_iter(lines)
        ),
    )?;
    let word = quoted(file.as_os_str());
    print(&format!(
        "\nWrote {word}. Check the job from this folder with:\n\n  savecheck run {word}\n"
    ));
    Ok(ExitCode::SUCCESS)
}

fn already_there(file: &Path) -> String {
    format!("{} is already there, and init replaces nothing: name another file", file.display())
}

fn create_new(file: &Path, text: &str) -> anyhow::Result<()> {
    match create(file, text) {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && file.symlink_metadata().is_ok() =>
        {
            bail!(already_there(file))
        }
        created => created.with_context(|| format!("cannot write {}", file.display())),
    }
}

fn create(file: &Path, text: &str) -> std::io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    std::fs::create_dir_all(folder)?;
    let mut temp = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?;
    temp.write_all(text.as_bytes())?;
    temp.as_file().sync_all()?;
    temp.persist_noclobber(&file)?;
    Ok(())
}
