//! `savecheck init`.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use crate::render::print;
use crate::render::shell::quoted;

const DEFAULT: &str = "workload.py";

#[derive(clap::Args)]
pub struct Args {
    /// A new Python file (*.py), or a scenario file of shell commands (*.toml)
    #[arg(default_value = DEFAULT)]
    file: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let file = if args.file.is_dir() { args.file.join(DEFAULT) } else { args.file.clone() };
    let starter = match file.extension().and_then(|extension| extension.to_str()) {
        Some("py") => include_str!("../starters/workload.py"),
        Some(end) if end.eq_ignore_ascii_case("toml") => include_str!("../starters/scenario.toml"),
        _ => bail!("{} must end in .py or .toml, which says what to write", file.display()),
    };
    match create(&file, starter) {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && file.symlink_metadata().is_ok() =>
        {
            bail!(
                "{} is already there, and init replaces nothing: name another file",
                file.display()
            )
        }
        created => created.with_context(|| format!("cannot write {}", file.display()))?,
    }
    let word = quoted(file.as_os_str());
    print(&format!(
        "Wrote {word}, a saver that passes. Put your own save and load into it, and run:\n\n  savecheck run {word}\n"
    ));
    Ok(ExitCode::SUCCESS)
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
