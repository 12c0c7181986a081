//! `savecheck schema`.

use std::process::ExitCode;

use clap::Arg;
use serde_json::{Map, Value, json};

use crate::render::print;
use crate::scenario_file;
use crate::stored::{self, Report};

#[derive(clap::Args)]
pub struct Args {
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    /// report.json
    Report,
    /// A scenario file (*.toml)
    Scenario,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let schema = match args.file {
        File::Report => report(),
        File::Scenario => scenario(),
    };
    print(&format!("{schema:#}\n"));
    Ok(ExitCode::SUCCESS)
}

fn report() -> Value {
    let mut schema = schemars::schema_for!(Report).to_value();
    schema["title"] = "savecheck report".into();
    schema["properties"]["format"]["const"] = stored::FORMAT.into();
    schema
}

fn scenario() -> Value {
    let mut keys: Map<_, _> = scenario_file::keys()
        .get_arguments()
        .filter_map(|flag| Some((flag.get_long()?.to_owned(), key(flag))))
        .collect();
    keys.insert(
        "format".into(),
        json!({"description": "The version of this format", "const": scenario_file::FORMAT}),
    );
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "savecheck scenario",
        "description": "The keys are the flags of `savecheck run`.",
        "type": "object",
        "properties": keys,
        "additionalProperties": false,
    })
}

fn key(flag: &Arg) -> Value {
    let choices = flag.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    let mut schema = match flag.get_value_names().map(|names| names[0].as_str()) {
        _ if flag.get_value_delimiter().is_some() => {
            let name = format!(" *({}) *", choices.join("|"));
            json!({"anyOf": [
                {"type": "array", "items": {"enum": choices}, "minItems": 1},
                {"type": "string", "pattern": format!("^{name}(,{name})*$")},
            ]})
        }
        _ if matches!(flag.get_long(), Some("job" | "result" | "checkpoints" | "allow-write")) => {
            json!({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]})
        }
        Some("BOOL") => json!({"type": "boolean"}),
        _ if !choices.is_empty() => json!({"enum": choices}),
        Some("N") => json!({"type": "integer", "minimum": 0}),
        Some("SECONDS" | "X") => json!({"type": "number", "minimum": 0}),
        Some("K/N") => json!({"type": "string", "pattern": "^[0-9]+/[0-9]+$"}),
        _ => json!({"type": "string", "minLength": 1}),
    };
    schema["description"] = flag.get_help().map(ToString::to_string).unwrap_or_default().into();
    schema
}
