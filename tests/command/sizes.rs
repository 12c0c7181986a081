//! Saves of many calls or many files get the verdicts of small ones, and past a limit are refused.

use crate::support::*;

#[test]
fn kills_inside_staged_files_are_sampled_and_those_inside_visible_ones_are_not() {
    // A time limit of 0 leaves the whole plan to go, and the reason says how large it is.
    let planned = |folder: &str| -> usize {
        let parts = format!("for n in $(seq 200); do echo $SAVECHECK_VERSION > {folder}/$n; done");
        let save = format!("mkdir -p new step; {parts}; test {folder} = step || mv -T new step");
        let flags = "--faults kill --depth quick --history 0 --time-limit 0";
        let done = run(&save, "cat step/*", flags).exits(3);
        let reason = done.scenario()["reasons"][0].as_str().unwrap();
        reason.split(' ').find_map(|word| word.parse().ok()).unwrap()
    };
    assert!((32..100).contains(&planned("new")));
    assert!(planned("step") > 200);
}

#[test]
fn folders_that_nest_without_end_are_refused() {
    for save in ["while mkdir a; do cd a; done", "mkdir a; while mkdir b; do mv a b; mv b a; done"]
    {
        run(save, CAT, "").exits(2).says("nests its folders more than 256 deep");
    }
    let deepest = "p=$(printf 'a/%.0s' $(seq 256))";
    run(&format!("{deepest}; mkdir -p $p; {RENAME}"), CAT, "--faults kill --max-trials 2").exits(0);
}
