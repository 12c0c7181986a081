//! The sentences that every format shares. They are plain text, for the format to escape.

use savecheck_harness::fault::Family;
use savecheck_harness::judge::{Guarantee, Outcome};
use savecheck_harness::report::{
    Coverage, FamilyReport, Finding, Pair, ScenarioReport, Standing, Status, Verdict,
};
use savecheck_harness::text::{counted, grouped};

use super::causes::pairs;
use super::listed;

const MOST_DIFFERENCES: usize = 5;

/// A shard that breaks nothing has not passed: only the merged whole can.
pub fn outcome(report: &ScenarioReport) -> &'static str {
    if report.verdict == Verdict::Pass && report.shard.is_some() {
        "PART"
    } else {
        verdict(report.verdict)
    }
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "PASS",
        Verdict::Fail => "FAIL",
        Verdict::Inconclusive => "NO VERDICT",
    }
}

/// What became of the required guarantees.
pub fn grounds(report: &ScenarioReport) -> String {
    let broken = report.broken_pairs();
    let stands = |guarantee: Guarantee, standing| {
        broken.iter().any(|pair| pair.guarantee == guarantee && report.standing(*pair) == standing)
    };
    let is = |guarantee, status| report.guarantees.get(&guarantee) == Some(&status);
    let clause = |label: &str, applies: &dyn Fn(Guarantee) -> bool| {
        let names = listed(report.required.iter().filter(|guarantee| applies(**guarantee)));
        (!names.is_empty()).then(|| format!("{label}: {names}"))
    };
    let passes = report.verdict == Verdict::Pass;
    let clauses = [
        clause("broken", &|guarantee| stands(guarantee, Standing::Fails)),
        clause("held", &|guarantee| passes && is(guarantee, Status::Held)),
        clause("broken as in the baseline", &|guarantee| {
            stands(guarantee, Standing::Known) && !stands(guarantee, Standing::Fails)
        }),
        clause("untested", &|guarantee| is(guarantee, Status::Untested)),
        passes.then(|| sampling(report.coverage)).flatten(),
        report.shard.as_ref().and_then(|part| part.shard).map(|shard| {
            format!("shard {}/{} only, so merge for the whole verdict", shard.index, shard.count)
        }),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// How much of what was possible a pass rests on, unless that is all of it.
fn sampling(Coverage { trials, left_out, commit_points_left_out, .. }: Coverage) -> Option<String> {
    let possible = grouped(left_out.saturating_add(trials as u64));
    let capped = match commit_points_left_out {
        0 => String::new(),
        points => format!(", and --max-trials left out {}", counted(points, "commit point")),
    };
    let trials = grouped(trials as u64);
    (left_out > 0)
        .then(|| format!("sampled: {trials} of at least {possible} possible trials{capped}"))
}

pub fn promise(guarantee: Guarantee) -> &'static str {
    match guarantee {
        Guarantee::Honest => "a save that reports success loads as itself",
        Guarantee::Detectable => "no load succeeds with the wrong content, and nothing hangs",
        Guarantee::Atomic => "the load gives the old version or the new one",
        Guarantee::Durable => "a save that reported success survives a power cut",
        Guarantee::Verified => "damaged bytes are never loaded",
        _ => "the next save works on whatever a failed one left",
    }
}

pub fn cell(report: &ScenarioReport, pair: Pair, status: Status) -> &'static str {
    match status {
        Status::Held => "held",
        Status::Broken if report.standing(pair) == Standing::Known => "known",
        Status::Broken => "BROKEN",
        Status::Untested => "-",
    }
}

pub fn heading(report: &ScenarioReport, guarantee: Guarantee) -> String {
    format!("{guarantee}{}", if report.required.contains(&guarantee) { "*" } else { "" })
}

pub fn coverage(report: &ScenarioReport) -> String {
    let (coverage, options) = (report.coverage, &report.scenario.options);
    format!(
        "{}, {}, {} in {:.1} s (model {}, depth {}, seed {}, backend {})",
        counted(coverage.trials, "trial"),
        counted(coverage.states, "state"),
        counted(coverage.loads, if report.job.is_some() { "restart" } else { "load" }),
        report.seconds,
        options.model,
        options.depth,
        options.seed,
        report.backend
    )
}

/// How each family was covered, and the notes.
pub fn remarks(report: &ScenarioReport) -> Vec<String> {
    let of_family = |family: &FamilyReport| {
        let noun = if family.fault == Family::Concurrent { "schedule" } else { "crash state" };
        let remarks = [
            family.enumeration.map(|how| format!("{}, {how}", counted(family.trials, noun))),
            family.untested.as_ref().map(|reason| format!("untested: {reason}")),
            refusal(report, family),
        ];
        remarks.map(|remark| remark.map(|remark| format!("{}: {remark}", family.fault)))
    };
    let notes = report.notes.iter().map(|note| format!("note: {note}"));
    let families = report.families.iter().flat_map(of_family).flatten();
    families.chain(how_to_test_honest(report)).chain(notes).collect()
}

/// A job's first gate often has `kill` alone, and a killed job reports nothing.
fn how_to_test_honest(report: &ScenarioReport) -> Option<String> {
    let lacks_errors = !report.scenario.options.faults.contains(&Family::Error);
    let is_untested = report.guarantees.get(&Guarantee::Honest) == Some(&Status::Untested);
    (report.job.is_some() && report.verdict == Verdict::Pass && is_untested && lacks_errors).then(
        || "honest: untested: it needs a fault that the job could ignore, as `error` is".into(),
    )
}

/// How a load detects damage, where that is the whole story.
fn refusal(report: &ScenarioReport, family: &FamilyReport) -> Option<String> {
    let commonest = family.outcomes.iter().find(|outcome| outcome.load == Outcome::Refused)?;
    let has_finding = report.findings.iter().any(|finding| finding.fault == family.fault);
    (!has_finding).then(|| format!("the load refuses, as it may, with: {}", commonest.load_message))
}

pub fn against_baseline(report: &ScenarioReport) -> Vec<String> {
    let Some(baseline) = &report.baseline else { return Vec::new() };
    if !baseline.matched {
        return vec!["The baseline has no scenario of this name, so it excuses nothing.".into()];
    }
    // A shard is not expected to test everything.
    let untested = if report.shard.is_some() { &[][..] } else { &baseline.untested };
    let is_older =
        |pair: &Pair| baseline.accepted.iter().any(|it| it.predates.contains(&pair.fault));
    let known: Vec<_> = baseline.known.iter().copied().filter(|pair| !is_older(pair)).collect();
    let lists = [
        ("New since the baseline", &baseline.new[..]),
        ("Known from the baseline", &known),
        ("Fixed since the baseline", &baseline.fixed),
        ("Broken in the baseline, and not tested in full here", untested),
    ];
    let predates = baseline.accepted.iter().flat_map(|accepted| &accepted.predates);
    let predates =
        listed(predates.filter(|family| report.scenario.options.faults.contains(family)));
    let predates = (!predates.is_empty()).then(|| {
        format!("The baseline is older than these families, so it excuses all that they break: {predates}")
    });
    lists
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(label, list)| format!("{label}: {}", pairs(list.iter().copied())))
        .chain(predates)
        .collect()
}

/// Whose outcomes a finding gives.
pub fn roles(finding: &Finding) -> [&'static str; 2] {
    if finding.of_a_job {
        ["job", "restart"]
    } else if finding.of_a_follow_up || finding.guarantee == Guarantee::Recoverable {
        ["next save", "its load"]
    } else {
        ["save", "load"]
    }
}

pub fn real_on(finding: &Finding) -> Option<String> {
    finding.reachable_on.as_ref().map(|models| {
        if models.is_empty() {
            "none of ext4, xfs and btrfs: POSIX allows it, so this is about portability".into()
        } else {
            listed(models)
        }
    })
}

/// The parts of a job's state that are dropped, or the keys of a Python state that loaded wrong.
/// The load's message names a lone key.
pub fn differences(finding: &Finding) -> Option<String> {
    if let Some(parts) = finding.parts.as_ref().filter(|parts| !parts.is_empty()) {
        let others = listed(&finding.other_parts);
        let also = if others.is_empty() {
            others
        } else {
            format!("; at other steps, or following from that: {others}")
        };
        return Some(listed(parts) + &also);
    }
    let all = &finding.differences;
    let shown = all.iter().take(MOST_DIFFERENCES).map(ToString::to_string);
    let rest = (all.len() > MOST_DIFFERENCES).then(|| "and more".to_owned());
    (all.len() > 1).then(|| listed(shown.chain(rest)))
}

/// Splits a sentence at its backquoted names: text, name, text and so on. A backquote in the
/// middle of a word is part of the word.
pub fn split_names(sentence: &str) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let ends_name =
        |at: usize| sentence[at + 1..].chars().next().is_none_or(|next| " ,.:;)".contains(next));
    for (at, _) in sentence.match_indices('`') {
        let in_name = parts.len() % 2 == 1;
        let opens = || {
            (at == 0 || sentence[..at].ends_with([' ', '(']))
                && sentence.match_indices('`').any(|(end, _)| end > at + 1 && ends_name(end))
        };
        if if in_name { at > start && ends_name(at) } else { opens() } {
            parts.push(&sentence[start..at]);
            start = at + 1;
        }
    }
    parts.push(&sentence[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::split_names;

    #[test]
    fn backquotes_inside_a_name_are_kept() {
        assert_eq!(split_names("`a` and `b`."), ["", "a", " and ", "b", "."]);
        assert_eq!(split_names("`a`id`b` is cut"), ["", "a`id`b", " is cut"]);
        assert_eq!(split_names("``` is cut"), ["", "`", " is cut"]);
        assert_eq!(split_names("a ` alone"), ["a ` alone"]);
    }
}
