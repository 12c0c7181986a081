//! Known savers get their known verdicts.

use crate::support::*;

#[test]
fn the_same_seed_gives_the_same_report_with_any_number_of_jobs() {
    let (lab, save) = (Lab::new(), "t=$(mktemp -p .) && data > $t && mv $t model");
    let report = |flags| lab.run(save, CAT, &format!("--depth quick {flags}")).timeless();
    let first = report("--seed 5 --jobs 1");
    assert_eq!(first, report("--seed 5 --jobs 3"));
    assert_ne!(first["findings"], report("--seed 6")["findings"]);
}

#[test]
fn the_demo_runs_each_strategy() {
    let done = Lab::new().savecheck(&["demo"]).exits(0);
    let row = |name| {
        done.stdout
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|row| row.first() == Some(&name))
            .unwrap()[2..]
            .join(" ")
    };
    assert_eq!(row("in-place"), "held BROKEN BROKEN BROKEN BROKEN held");
    assert_eq!(row("fsync-rename"), "held BROKEN held BROKEN BROKEN held");
    assert_eq!(row("checksummed"), "held held held held held held");
}

#[test]
fn kills_races_and_damage_are_the_same_under_every_model() {
    let families = |model| {
        let flags =
            format!("--faults kill,concurrent,truncate,corrupt --depth quick --model {model}");
        let done = run("data > a && sync a && data > new && mv new b", "cat a b", &flags).exits(1);
        done.scenario()["families"].clone()
    };
    let posix = families("posix");
    for model in ["ext4", "xfs", "btrfs", "nfs"] {
        assert_eq!(families(model), posix, "{model}");
    }
}
