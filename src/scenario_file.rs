//! Scenario files: TOML whose keys are the flags of `savecheck run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use savecheck_harness::secrets;
use toml::de::{DeTable, DeValue};

use crate::settings::Settings;

/// The newest format that this release reads. A file without a `format` key is format 1.
pub const FORMAT: u64 = 1;
const LARGEST: u64 = 1 << 20;

/// The flags, as a command of their own.
pub fn keys() -> Command {
    Settings::augment_args(Command::new("scenario").no_binary_name(true).disable_help_flag(true))
}

/// The flags that were given, as the keys and values of a file.
pub fn given(flags: &ArgMatches) -> Vec<(String, toml::Value)> {
    let entry = |flag: &Arg| {
        let words = flags.get_raw(flag.get_id().as_str())?.map(|word| word.to_string_lossy());
        let kind = flag.get_value_names().map_or("", |names| names[0].as_str());
        let value = |word: &str| match kind {
            "N" | "X" | "SECONDS" | "BOOL" => word.parse().unwrap_or_else(|_| word.into()),
            _ => toml::Value::from(word),
        };
        let mut values = Vec::from_iter(words.map(|word| value(&word)));
        Some((
            flag.get_long()?.into(),
            if values.len() == 1 { values.remove(0) } else { values.into() },
        ))
    };
    keys().get_arguments().filter_map(entry).collect()
}

pub fn read(path: &Path) -> anyhow::Result<Settings> {
    let text = text(path).with_context(|| format!("cannot read {}", path.display()))?;
    secrets::learn(&text);
    let line = |offset: usize| text[..offset.min(text.len())].matches('\n').count() + 1;
    let table = DeTable::parse(&text).map_err(|error| {
        let number = line(error.span().map_or(0, |span| span.start));
        anyhow!(
            "{}, line {number}: {}\n  {}",
            path.display(),
            error.message().trim_end(),
            text.lines().nth(number - 1).unwrap_or_default().trim()
        )
    })?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    // A newer format is the reason for any key that is not known.
    entries.sort_by_key(|(key, _)| (key.get_ref() != "format", key.span().start));
    let mut settings = Settings::default();
    for (key, value) in entries {
        set(&mut settings, key.get_ref(), value.get_ref())
            .with_context(|| format!("{}, line {}", path.display(), line(key.span().start)))?;
    }
    // A file is found beside the scenario, wherever savecheck is run from.
    let folder = path.parent().unwrap_or(Path::new(""));
    settings.workload = settings.workload.map(|file| folder.join(file));
    settings.job = settings.job.map(|job| with_script_beside(job, folder));
    settings.baseline = settings.baseline.map(|file| folder.join(file));
    settings.python = settings
        .python
        .map(|python| if python.components().count() > 1 { folder.join(python) } else { python });
    Ok(settings)
}

/// The value of the key `out`, even if the file has an error somewhere else.
pub fn out_of(path: &Path) -> Option<PathBuf> {
    let is_readable = is_toml(path) && path.metadata().ok()?.len() <= LARGEST;
    let bytes = is_readable.then(|| std::fs::read(path).ok())??;
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().find_map(|line| {
        let table = DeTable::parse(line).ok()?.into_inner();
        let (_, value) = table.into_iter().find(|(key, _)| key.get_ref() == "out")?;
        value.get_ref().as_str().map(Into::into)
    })
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}

/// Has a job's Python script found in `folder`, if it is there.
fn with_script_beside(job: String, folder: &Path) -> String {
    let Some(mut words) = shlex::split(&job) else { return job };
    if let Some(script) = words.iter_mut().find(|word| word.ends_with(".py")) {
        let beside = folder.join(&*script).to_str().map(String::from);
        *script = beside.filter(|it| Path::new(it).is_file()).unwrap_or(script.clone());
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or(job)
}

fn text(path: &Path) -> anyhow::Result<String> {
    if path.metadata()?.len() > LARGEST {
        bail!("it is larger than the {LARGEST} bytes that a scenario file can be");
    }
    let text = String::from_utf8(std::fs::read(path)?)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is not UTF-8 text; save it as UTF-8")?;
    // A carriage return inside a multi-line command would reach the shell.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn set(settings: &mut Settings, key: &str, value: &DeValue) -> anyhow::Result<()> {
    if key == "format" {
        return match scalar(value).and_then(|format| format.parse().ok()) {
            Some(1..=FORMAT) => Ok(()),
            Some(newer @ 1..) => bail!(
                "`format` is {newer}, and this savecheck reads scenario files up to format {FORMAT}: upgrade it"
            ),
            _ => bail!("`format` must be {FORMAT}"),
        };
    }
    let command = keys();
    let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(key)) else {
        let known = command.get_arguments().filter_map(Arg::get_long).chain(["format"]);
        let tables = if matches!(value, DeValue::Table(_)) {
            "; a scenario file has no sections"
        } else {
            ""
        };
        bail!(
            "unknown key `{key}`{}",
            nearest(key, known).map_or(
                format!("{tables}. The keys are the flags in `savecheck run --help`"),
                |near| format!(". Did you mean `{near}`?")
            )
        );
    };
    // Also as it is without the file's own quotes and escapes.
    value.as_str().into_iter().for_each(secrets::learn);
    if let (DeValue::Array(items), "result" | "checkpoints" | "job" | "allow-write") = (value, key)
    {
        let items = items.iter().map(|item| item.get_ref().as_str().map(String::from));
        let items: Vec<_> = items
            .collect::<Option<_>>()
            .with_context(|| format!("`{key}` takes a list of texts in quotes"))?;
        match key {
            "job" => settings.job = Some(shlex::try_join(items.iter().map(String::as_str))?),
            "result" => settings.result = items,
            "checkpoints" => settings.checkpoints = items,
            _ => settings.allow_write = items,
        }
        settings.job.iter().for_each(|job| secrets::learn(job));
        return Ok(());
    }
    let is_list = flag.get_value_delimiter().is_some();
    let is_text = flag.get_value_names().is_some_and(|names| names[0] == "CMD");
    let text = match value {
        DeValue::String(list) if is_list => {
            Some(list.split(',').map(str::trim).collect::<Vec<_>>().join(","))
        }
        DeValue::Array(items) if is_list => items
            .iter()
            .map(|item| scalar(item.get_ref()))
            .collect::<Option<Vec<_>>>()
            .map(|items| items.join(",")),
        DeValue::String(_) => scalar(value),
        _ => scalar(value).filter(|_| !is_text),
    };
    let wanted = if is_list {
        "a list of names"
    } else if is_text {
        "a command in quotes"
    } else {
        "a single value"
    };
    let text = text.with_context(|| {
        format!(
            "`{key}` takes {wanted}, not {} {}",
            if value.is_array() || value.is_integer() { "an" } else { "a" },
            value.type_str()
        )
    })?;
    let matches =
        command.clone().try_get_matches_from([format!("--{key}={text}")]).map_err(|error| {
            let given =
                error.get(ContextKind::InvalidValue).map_or(text.clone(), ToString::to_string);
            let choices: Vec<_> = flag
                .get_possible_values()
                .iter()
                .map(|choice| choice.get_name().to_owned())
                .collect();
            let advice = match (
                nearest(&given, choices.iter().map(String::as_str)),
                std::error::Error::source(&error),
            ) {
                (Some(near), _) => format!("Did you mean `{near}`?"),
                _ if error.kind() == ErrorKind::InvalidValue && !choices.is_empty() => {
                    format!("It takes: {}", choices.join(", "))
                }
                (None, Some(cause)) => format!(
                    "It takes {}: {cause}",
                    flag.get_value_names().map_or("another value", |names| if names[0] == "N" {
                        "a whole number"
                    } else {
                        names[0].as_str()
                    })
                ),
                (None, None) => "It needs a value".into(),
            };
            anyhow!("`{key}` cannot be `{given}`. {advice}")
        })?;
    Ok(settings.update_from_arg_matches(&matches)?)
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(|number| number.to_string()),
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known
        .map(|other| (strsim::jaro_winkler(&word.to_lowercase().replace('_', "-"), other), other));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| other)
}
