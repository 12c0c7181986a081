//! The files that savecheck reads back, and how it writes them.

use crate::support::stored::*;
use crate::support::*;

#[test]
fn files_of_format_1_still_work() {
    let lab = samples();
    lab.savecheck(&["run", "scenario.toml"]).exits(1);
    lab.savecheck(&["run", "scenario.toml", "--baseline", "report.json"]).exits(0);
    lab.savecheck(&["replay", "finding.json"]).exits(1).says("The failure is still there");
    lab.savecheck(&["merge", "shard-1.json", "shard-2.json"]).exits(1);
    lab.savecheck(&["diff", "report.json", "savecheck-out"]).exits(0).says("no guarantee changed");
}

#[test]
fn a_bad_file_gets_an_error_that_says_what_is_wrong_with_it() {
    let lab = samples();
    let readers: [(&str, &[&str]); 4] = [
        ("report.json", &["run", "scenario.toml", "--baseline", "bad.json"]),
        ("report.json", &["diff", "report.json", "bad.json"]),
        ("shard-2.json", &["merge", "shard-1.json", "bad.json"]),
        ("finding.json", &["replay", "bad.json"]),
    ];
    for (sample, args) in readers {
        let good = std::fs::read_to_string(lab.path(sample)).unwrap();
        let other = if sample == "finding.json" { "report.json" } else { "finding.json" };
        for (content, complaint) in [
            (good[..good.len() / 2].into(), "is truncated"),
            (Vec::new(), "is truncated"),
            (b"\x89PNG\xff\0".into(), "it is not JSON"),
            ("[".repeat(100_000).into(), "it is not JSON"),
            (b"{\"name\": \"left-pad\"}".into(), "is not a savecheck"),
            (std::fs::read(lab.path(other)).unwrap(), "is not a savecheck"),
            (good.replacen("\"format\": 1", "\"format\": 2", 1).into(), "upgrade savecheck"),
            (good.replace("\"workload\"", "\"lost\"").into(), "missing field `workload`"),
        ] {
            lab.write("bad.json", content);
            lab.savecheck(args).exits(2).says("bad.json").says(complaint);
        }
        std::fs::remove_file(lab.path("bad.json")).unwrap();
        lab.savecheck(args).exits(2).says("cannot read").says("bad.json");
    }
    assert!(!lab.path("savecheck-out").exists(), "a refused call wrote results");
}

#[test]
fn only_what_savecheck_wrote_is_replaced_or_removed() {
    let lab = samples();
    for file in ["report.json", "report.html", "junit.xml", "summary.md"] {
        let path = format!("savecheck-out/{file}");
        lab.write(&path, "mine");
        lab.savecheck(&["run", "scenario.toml"]).exits(2).says("not written by savecheck");
        assert_eq!(lab.shell(&format!("cat {path}; rm {path}")).stdout, "mine");
    }
    lab.savecheck(&["run", "scenario.toml"]).exits(1);
    lab.shell("cp finding.json savecheck-out/findings/kept.json").exits(0);
    lab.run(RENAME, CAT, "--faults kill").exits(0);
    assert_eq!(lab.shell("ls savecheck-out/findings").stdout, "kept.json\n");
}
