//! Secrets in a command, in the environment and in what a workload prints. All are made up.

use super::*;

/// The names of the files below `savecheck-out` that have `text`, and "terminal" if that has.
fn places(lab: &Lab, done: &Done, text: &str) -> String {
    let shown =
        if done.stdout.contains(text) || done.stderr.contains(text) { "terminal" } else { "" };
    lab.finish(lab.command("grep").args(["-rlF", "--", text, "savecheck-out"])).stdout + shown
}

#[test]
fn no_output_has_a_secret_and_a_replay_asks_for_what_it_lacks() {
    let lab = Lab::new();
    let save = r#"echo "$HF_TOKEN $1 $2 ${DATABASE_URL}" >&2; test "$2" = 'madeup<ARG>1' && seq $SAVECHECK_VERSION 99 > $SAVECHECK_DIR/m"#;
    let load = r#"echo "as $HF_TOKEN"; cat $SAVECHECK_DIR/m >&2 && test $(wc -l < $SAVECHECK_DIR/m) -gt 9 && cat $SAVECHECK_DIR/m || { echo "$HF_TOKEN $DATABASE_URL $1" >&2; exit 1; }"#;
    lab.write("save.sh", save);
    lab.write("load.sh", load);
    lab.write("s.toml", "save = \"sh save.sh --hub_token 'madeup<ARG>1' --tokenizer bert-base-cased\"\nload = 'sh load.sh madeupENV22'\nfaults = ['kill']\ndepth = 'standard'");
    // One variable holds a word of the report's own, which must stay what it is.
    let env = "export HF_TOKEN=madeupENV22 DATABASE_URL=db://me:madeupURL3@host SORT_KEY=standard;";
    let done =
        lab.shell(&format!("{env} $SAVECHECK run s.toml")).exits(1).says("{secret:HF_TOKEN}");
    assert_eq!(places(&lab, &done, "madeup"), "");
    assert!(places(&lab, &done, "bert-base-cased").contains("report.json"));
    assert_eq!(done.scenario()["scenario"]["options"]["depth"], "standard");

    let replay = done.finding("atomic/kill")["replay"].as_str().unwrap();
    lab.shell(replay).exits(2).says("variable HF_TOKEN, and in HUB_TOKEN");
    let again = lab.shell(&format!("{env} HUB_TOKEN='madeup<ARG>1' {replay}")).exits(1);
    assert_eq!(places(&lab, &again.says("still there"), "madeup"), "");
}

#[test]
fn nor_has_an_error_or_a_message_that_is_cut_short() {
    let lab = Lab::new();
    lab.write("s.toml", "job = ['sh', '--api-key', 'madeupTOML444'");
    let done = lab.savecheck(&["run", "s.toml"]).exits(2).says("{secret:API_KEY}");
    assert_eq!(places(&lab, &done, "madeup"), "");

    for padding in [60, 70, 290] {
        let load = format!("printf '%{padding}s%s' x $MY_SECRET; cat $SAVECHECK_DIR/m");
        let script = format!(
            "MY_SECRET=madeupLONG{} $SAVECHECK run --faults kill --load \"$0\" --save 'echo $SAVECHECK_VERSION > $SAVECHECK_DIR/m'",
            "5".repeat(40)
        );
        let done = lab.finish(lab.command("sh").args(["-c", &script, &load])).exits(1);
        assert_eq!(places(&lab, &done, "madeup"), "");
    }

    let done = lab
        .savecheck(&["job", "--", "sh", "-c", "echo $1 >&2; exit 1", "--password", "madeupARGV6"])
        .exits(2);
    assert_eq!(places(&lab, &done.says("{secret:PASSWORD}"), "madeup"), "");
}
