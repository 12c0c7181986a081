//! `junit.xml`: a suite for each scenario, and a case for each judged cell of its grid.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use savecheck_harness::report::{Finding, Pair, ScenarioReport, Standing, Status};
use savecheck_harness::text::visible;

use super::{SIGNATURE, clean, terminal, words};
use crate::stored::Report;

pub fn report(report: &Report) -> anyhow::Result<String> {
    let mut junit = quick_junit::Report::new("savecheck");
    junit.add_test_suites(report.scenarios.iter().map(judged));
    junit.add_test_suites(
        report.errors.iter().map(|error| suite(&error.name, [no_verdict(&error.message)])),
    );
    // The schema of Jenkins allows that count on a suite, but not on the root, which comes first.
    let xml = junit.to_string()?.replacen(&format!(" skipped=\"{}\"", junit.skipped), "", 1);
    // The declaration must stay first.
    Ok(xml.replacen("?>", &format!("?>\n<!-- {SIGNATURE} -->"), 1))
}

fn suite(name: &str, cases: impl IntoIterator<Item = TestCase>) -> TestSuite {
    let mut suite = TestSuite::new(clean(name));
    for mut case in cases {
        case.set_classname(clean(name));
        suite.add_test_case(case);
    }
    suite
}

fn judged(report: &ScenarioReport) -> TestSuite {
    let mut cases = Vec::new();
    for family in &report.families {
        for (&guarantee, status) in &family.guarantees {
            let pair = Pair { guarantee, fault: family.fault };
            let status = match status {
                Status::Held => TestCaseStatus::success(),
                Status::Broken => broken(report, pair),
                Status::Untested => continue,
            };
            cases.push(TestCase::new(pair.to_string(), status));
        }
        if let Some(reason) = &family.untested {
            let mut status = TestCaseStatus::skipped();
            status.set_message(format!("untested: {}", clean(reason)));
            cases.push(TestCase::new(family.fault.to_string(), status));
        }
    }
    cases.extend((!report.reasons.is_empty()).then(|| no_verdict(&report.reasons.join("\n"))));
    let mut suite = suite(&report.name, cases);
    suite.set_time(Duration::try_from_secs_f64(report.seconds).unwrap_or_default());
    suite
}

/// Whole and unwrapped, since a CI page is where people search for them.
fn messages(finding: &Finding) -> String {
    let said =
        words::roles(finding).into_iter().zip([&finding.save_message, &finding.load_message]);
    let whole = |(role, message): (&str, &String)| {
        format!("\nThe {role} said:\n{}\n", Vec::from_iter(message.lines().map(clean)).join("\n"))
    };
    said.filter(|(_, message)| !message.is_empty()).map(whole).collect()
}

/// A failure only if it fails the run, so that a CI page agrees with the exit status.
fn broken(report: &ScenarioReport, pair: Pair) -> TestCaseStatus {
    let findings: Vec<_> = report.findings.iter().filter(|found| found.pair() == pair).collect();
    let summaries: Vec<_> = findings.iter().map(|finding| clean(&finding.summary)).collect();
    let standing = findings.iter().map(|finding| report.standing_of(finding)).min();
    let (mut status, prefix) = match standing.unwrap_or(report.standing(pair)) {
        Standing::Fails => (TestCaseStatus::non_success(NonSuccessKind::Failure), String::new()),
        excused => (TestCaseStatus::skipped(), format!("broken, but {excused}: ")),
    };
    let details = findings.iter().map(|finding| {
        terminal::cause(finding)
            + "\n"
            + &terminal::symptom(&[finding], &report.required)
            + &messages(finding)
    });
    status.set_message(prefix + &summaries.join("; "));
    status.set_description(terminal::plain(&details.collect::<Vec<_>>().join("\n")));
    if let Some(first) = findings.first() {
        status.set_type(first.cause.to_string());
    }
    status
}

fn no_verdict(why: &str) -> TestCase {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_message(clean(why.lines().next().unwrap_or_default()));
    status.set_description(visible(why.as_bytes(), true));
    TestCase::new("verdict", status)
}
