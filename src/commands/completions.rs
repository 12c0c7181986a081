//! `savecheck completions`.

use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args, command: &clap::Command) -> ExitCode {
    // The generators would offer hidden commands too.
    let shown = command.get_subcommands().filter(|each| !each.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("savecheck").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "savecheck", &mut script);
    crate::render::print(&String::from_utf8_lossy(&script));
    ExitCode::SUCCESS
}
