//! What the quick and the slow tests of causes share.

use serde_json::Value;

use crate::support::*;

/// A saver with one flaw.
pub struct Flaw<'a> {
    pub cause: &'a str,
    /// Where it shows, as `guarantee/family`.
    pub pairs: &'a str,
    pub flags: &'a str,
    pub summary: &'a str,
    pub fix: &'a str,
    /// The save and the load.
    pub flawed: [&'a str; 2],
    pub fixed: [&'a str; 2],
}

impl Flaw<'_> {
    /// Gives the first pair's finding.
    #[track_caller]
    pub fn check(&self) -> Value {
        let lab = Lab::new();
        let (guarantees, families): (Vec<_>, Vec<_>) =
            self.pairs.split(' ').map(|pair| pair.split_once('/').unwrap()).unzip();
        let flags = format!(
            "--depth quick --require {} --faults {} {}",
            guarantees.join(","),
            families.join(","),
            self.flags
        );
        // In files, so that a replay sees the fix.
        let run = |[save, load]: [&str; 2]| {
            lab.write("save.sh", save);
            lab.write("load.sh", load);
            lab.run(r#". "$OLDPWD/save.sh""#, r#". "$OLDPWD/load.sh""#, &flags)
        };
        let flawed = run(self.flawed).exits(1).says(self.summary).says(self.fix);
        for finding in flawed.scenario()["findings"].as_array().unwrap() {
            let pair = [&finding["guarantee"], &finding["fault"]].map(|one| one.as_str().unwrap());
            if self.pairs.split(' ').any(|listed| listed == pair.join("/")) {
                assert_eq!(finding["cause"], self.cause, "\n{}", flawed.stdout);
            }
        }
        let findings: Vec<_> = self.pairs.split(' ').map(|pair| flawed.finding(pair)).collect();
        let replay = findings[0]["replay"].as_str().unwrap();
        lab.shell(replay).exits(1);
        lab.shell("cp -r savecheck-out/findings kept").exits(0);

        run(self.fixed).holds(self.pairs);
        lab.shell(&replay.replace("savecheck-out/findings", "kept")).exits(0).says("is gone");
        findings[0].clone()
    }
}

/// Both files in a new folder, and one rename of a link to it.
pub const COMMIT_FOLDER: &str = "set -e; new=$(mktemp -d -p .); data > $new/a; data > $new/b
    sync $new/a $new/b $new .; ln -s $new $new.link; mv -T $new.link latest; sync .";

pub const LOAD_FOLDER: &str = "cd -P latest && cat a b";
