//! Baselines: the small file that `savecheck baseline` prints, or a whole report.

use std::path::Path;

use savecheck_harness::fault::Family;
use savecheck_harness::report::{Accepted, Flaw};
use serde::Deserialize;

use crate::stored::{self, FORMAT, Report};

/// It has no times, paths or counts, so it changes only when a cause comes or goes.
#[derive(Deserialize)]
struct Listed {
    baseline: Vec<Entry>,
    /// Those of the release that wrote it.
    families: Vec<Family>,
}

#[derive(Deserialize)]
struct Entry {
    scenario: String,
    known: Vec<Flaw>,
}

pub struct Baseline(Vec<(String, Accepted)>);

impl Baseline {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (file, kind) = (&stored::report_file(path), "baseline");
        let json = stored::parse(file, kind)?;
        if json.get(kind).is_some() {
            let Listed { baseline, families } = stored::decode(json, file, kind, kind)?;
            let accepted =
                |entry: Entry| (entry.scenario, Accepted::new(entry.known, true, &families));
            return Ok(Self(baseline.into_iter().map(accepted).collect()));
        }
        let scenarios =
            stored::decode::<Report>(json, file, kind, "scenarios")?.whole(path)?.scenarios;
        Ok(Self(
            scenarios.iter().map(|report| (report.name.clone(), report.as_baseline())).collect(),
        ))
    }

    /// `None` if it has no results for that scenario.
    pub fn of(&self, scenario: &str) -> Option<Accepted> {
        self.0.iter().find(|(name, _)| name == scenario).map(|(_, accepted)| accepted.clone())
    }
}

/// With a line for each cause, so that a change reads well in a review.
pub fn text(report: &Report) -> anyhow::Result<String> {
    let mut entries = Vec::new();
    for scenario in &report.scenarios {
        let flaws = scenario
            .flaws()
            .into_iter()
            .map(|flaw| Ok(format!("\n      {}", serde_json::to_string(&flaw)?)));
        let (name, flaws) =
            (serde_json::to_string(&scenario.name)?, flaws.collect::<anyhow::Result<Vec<_>>>()?);
        entries
            .push(format!("    {{\"scenario\": {name}, \"known\": [{}\n    ]}}", flaws.join(",")));
    }
    entries.sort();
    let families = report
        .scenarios
        .iter()
        .map(|scenario| &scenario.existing_families)
        .min_by_key(|it| it.len());
    Ok(format!(
        "{{\n  \"format\": {FORMAT},\n  \"families\": {},\n  \"baseline\": [\n{}\n  ]\n}}\n",
        serde_json::to_string(&families)?,
        entries.join(",\n")
    ))
}
