//! The files that savecheck reads back, and how it writes them.

use crate::support::stored::*;

/// `merge` writes what `run` does, and needs no sandbox inside the sandbox.
#[test]
fn writing_a_report_passes_savecheck() {
    let lab = samples();
    let save = r#"set -e
        for n in 1 2; do
            sed "s/\"name\": \"scenario\"/\"name\": \"v$SAVECHECK_VERSION\"/" shard-$n.json > "$TMPDIR/$n.$$"
        done
        "$SAVECHECK" merge "$TMPDIR"/?.$$ --out "$SAVECHECK_DIR/out" || [ $? = 1 ]"#;
    // `diff` reads the whole report, and prints its scenario's name.
    let load = r#"set -e
        cat "$SAVECHECK_DIR/out/report.json" > "$TMPDIR/report.$$"
        "$SAVECHECK" diff "$TMPDIR/report.$$" "$TMPDIR/report.$$"
        # A write that fails takes the pages away, and any that is there must be whole.
        for page in "$SAVECHECK_DIR/out/report.html" "$SAVECHECK_DIR/out/junit.xml"; do
            test ! -e "$page" || grep -qE '</(html|testsuites)>' "$page"
        done"#;
    let flags =
        "--depth quick --max-trials 16 --require honest,detectable,atomic,durable,recoverable
        --faults enospc,error,short-write,kill,power,torn,concurrent";
    let args = ["run", "--save", save, "--load", load].into_iter().chain(flags.split_whitespace());
    lab.savecheck(&Vec::from_iter(args)).exits(0).breaks("");
}
