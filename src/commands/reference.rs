//! `savecheck reference`, which prints `docs/options.md`.

use std::collections::HashSet;
use std::process::ExitCode;

use clap::{Arg, Command};

use crate::render::print;

const HEAD: &str = "# Commands and options

Made from `savecheck COMMAND --help` by `savecheck reference`. An option that several commands take
is listed only under the first. Those of `job` and `run` are also the keys of a
[scenario file](workloads.md#scenario-files).
";

pub fn run(command: &Command) -> ExitCode {
    let mut page = String::from(HEAD);
    add_commands(command, "", &mut HashSet::new(), &mut page);
    print(&page);
    ExitCode::SUCCESS
}

fn add_commands(parent: &Command, path: &str, listed: &mut HashSet<String>, page: &mut String) {
    for command in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = format!("{path}{}", command.get_name());
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let shown = command.get_arguments().filter(|it| !it.is_hide_set());
        let lines: String = shown.map(line).filter(|line| listed.insert(line.clone())).collect();
        *page += format!("\n## {name}\n\n{}.\n\n{lines}", as_text(&about)).trim_end();
        page.push('\n');
        add_commands(command, &format!("{name} "), listed, page);
    }
}

fn line(argument: &Arg) -> String {
    let choices = argument.get_possible_values();
    let choices = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
    let value = match argument.get_value_names() {
        _ if !argument.get_action().takes_values() || argument.is_require_equals_set() => None,
        _ if !choices.is_empty() => Some(choices.join("|")),
        Some(names) => Some(names.join(" ")),
        None => Some(argument.get_id().as_str().to_uppercase()),
    };
    let flag = argument.get_long().map(|long| format!("--{long}"));
    let usage = Vec::from_iter(flag.into_iter().chain(value)).join(" ");
    let help = argument.get_help().map(|help| format!(": {}", as_text(&help.to_string())));
    let default = argument.get_default_values().first();
    let default = default.map(|value| format!(" [default: {}]", value.display()));
    format!("- `{usage}`{}{}\n", help.unwrap_or_default(), default.unwrap_or_default())
}

/// Markdown would take a star for emphasis, and two dollar signs for a formula.
fn as_text(help: &str) -> String {
    help.replace('*', r"\*").replace('$', r"\$")
}
