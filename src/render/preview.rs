//! What a dry run has shown, and which option is missing.

use console::style;
use indicatif::HumanDuration;
use savecheck_harness::explore::{Preview, Resumption};
use savecheck_harness::report::Unit;
use savecheck_harness::text::counted;
use savecheck_harness::workload::headline;

use super::shell::quoted;
use super::{clean, listed, losses, terminal};

pub fn text(name: &str, preview: &Preview) -> String {
    let names = |names: &[String]| listed(names.iter().map(|name| format!("`{name}`")));
    let some = |all: &[String]| (!all.is_empty()).then(|| names(all));
    let progress = match preview.steps {
        Some((steps, Unit::PrintedStep)) => format!("{}, by --progress", counted(steps, "step")),
        Some((steps, _)) => format!("{} of its optimizer", counted(steps, "step")),
        None => "by what it writes; --progress gives steps".into(),
    };
    let restart = match &preview.restart {
        Resumption::Resumes(Some(steps)) => format!("resumes after step {steps}"),
        Resumption::Resumes(None) => "resumes".into(),
        Resumption::StartsAgain => "starts again from the first step".into(),
        Resumption::Fails(said) => format!("fails: {}", headline(said)),
        Resumption::NotTried => "not tried, since the job saves nothing twice".into(),
    };
    let result = match (&preview.result, some(&preview.would_serve)) {
        (Some(None), _) => "as you named it".into(),
        (Some(Some(difference)), _) => format!("after the restart, {difference}"),
        (None, Some(files)) => format!("none is named; these would serve as --result: {files}"),
        (None, None) => "none is named; give --result for the files that it must end with".into(),
    };
    let check = format!(
        "would take about {}; --faults and --depth shorten it",
        HumanDuration(preview.estimate)
    );
    let rows = [
        ("ranks", (preview.ranks > 1).then(|| preview.ranks.to_string())),
        ("checkpoints", some(&preview.checkpoints).or(Some("none was read".into()))),
        ("not read", some(&preview.unread)),
        ("progress", Some(progress)),
        ("state", preview.state.as_ref().map(losses::state)),
        ("restart", Some(restart)),
        ("result", Some(result)),
        ("a check", Some(check)),
    ];
    let rows = rows.into_iter().filter_map(|(label, text)| Some(vec![label.into(), clean(&text?)]));
    let notes =
        String::from_iter(preview.notes.iter().map(|note| format!("  note: {}\n", clean(note))));
    let facts = terminal::facts(&Vec::from_iter(rows));
    format!("\n{}\n\n{facts}{notes}\n{}\n", style(clean(name)).bold(), clean(&advice(preview)))
}

fn advice(preview: &Preview) -> String {
    match (&preview.restart, &preview.resume_args) {
        (_, Some((words, works))) => format!(
            "Its --help shows a flag to resume by. {} --resume-args {}",
            if *works { "A restart resumes with" } else { "It takes something other than" },
            quoted(words.as_ref())
        ),
        (Resumption::StartsAgain, _) => "If it resumes only by a flag, give that with --resume-args, as in '--resume {latest:*.pt}'.".into(),
        (Resumption::Fails(_), _) => "Mend what that error names. If a restart needs other words, give --resume-args or --resume.".into(),
        (Resumption::NotTried, _) => "Have it save every few steps. If it saves only when it is told to stop, check it with --faults signal.".into(),
        _ if preview.is_understood() => "No fault was tried, so this is no verdict. The job is ready for a check.".into(),
        _ => "If training is not deterministic, give --tolerance. Otherwise a check says what the restart has dropped.".into(),
    }
}
