//! What `savecheck inject` prints.

use bytesize::ByteSize;
use savecheck_harness::live::manual::{Aftermath, Armed, Effect, Standing};
use savecheck_harness::text::{counted, visible};

use super::{clean, terminal};

pub fn listing(standing: &Standing) -> String {
    let heading = ["rule", "on", "fault", "when", "matched", "fired"].map(String::from).into();
    let rows: Vec<_> = [heading].into_iter().chain(standing.rules.iter().map(row)).collect();
    let mut text = if rows.len() > 1 { terminal::table("  ", &rows) } else { "No rules.\n".into() };
    if let Some(space) = &standing.space {
        let (left, refusals) = (ByteSize(space.left), counted(space.refusals, "call"));
        text += &format!("Space is limited: {left} left, and {refusals} did not fit.\n");
    }
    let cuts = counted(standing.cuts, "power cut");
    text + &format!("Model {}, {cuts} so far.\n", standing.model)
}

fn row(armed: &Armed) -> Vec<String> {
    let rule = &armed.rule;
    let fault = match rule.effect {
        Effect::Error(errno) => format!("{errno:?}"),
        Effect::ShortWrite => "short write".into(),
        Effect::Delay(delay) => format!("delay {} s", delay.as_secs_f64()),
    };
    let limits = [
        rule.times.map(|_| "once".into()),
        (rule.after > 0).then(|| format!("after {}", rule.after)),
        rule.chance
            .map(|chance| format!("probability {} seed {}", chance.probability, chance.seed)),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    let when = if limits.is_empty() { "always".into() } else { limits.join(", ") };
    let [number, matched, fired] =
        [armed.number, armed.matched, armed.fired].map(|count| count.to_string());
    vec![number, clean(&rule.on.to_string()), fault, when, matched, fired]
}

pub fn aftermath(aftermath: &Aftermath, was_torn: bool) -> String {
    let Aftermath { lost_bytes, lost_changes, torn, written_back, .. } = aftermath;
    let mut text = if !was_torn {
        let (bytes, changes) = (ByteSize(*lost_bytes), counted(*lost_changes, "other change"));
        format!("The power cut lost {bytes} of unsynced writes, and {changes}.\n")
    } else if torn.is_empty() {
        "The power cut tore nothing: the model can tear none of the unsynced writes.\n".into()
    } else {
        let line = |path: &std::path::PathBuf| {
            format!("  {}\n", visible(path.as_os_str().as_encoded_bytes(), false))
        };
        format!("The power cut tore:\n{}", torn.iter().map(line).collect::<String>())
    };
    if *written_back > 0 {
        let changes = counted(*written_back, "unsynced change");
        text += &format!("It spared {changes} from long ago, which had been written back.\n");
    }
    text
}
