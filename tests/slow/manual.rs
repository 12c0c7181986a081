//! Runs the examples of the README and the manual.
//!
//! A fenced block after `<!-- file: NAME -->` is written to that file, and one after
//! `<!-- run: exit N -->` is run and must exit so. Each page has a folder of its own.

use std::path::Path;

use crate::support::*;

/// Says how many examples it ran.
fn run_examples(page: &Path) -> usize {
    let (lab, text) = (Lab::new(), std::fs::read_to_string(page).unwrap());
    let path = format!(
        "{}:{}",
        Path::new(SAVECHECK).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut ran = 0;
    for marked in text.split("<!-- ").skip(1) {
        let (marker, rest) = marked.split_once(" -->").unwrap();
        let block = || {
            rest.trim_start()
                .strip_prefix("```")
                .and_then(|block| block.split_once('\n')?.1.split("```").next())
                .expect("a marker is followed by a block")
        };
        if let Some(name) = marker.strip_prefix("file: ") {
            lab.write(name, block());
        } else if let Some(code) = marker.strip_prefix("run: exit ") {
            let done = lab.finish(lab.command("sh").args(["-ec", block()]).env("PATH", &path));
            assert_eq!(
                done.code,
                code.parse().ok(),
                "{}:\n{}\n{}{}",
                page.display(),
                block(),
                done.stdout,
                done.stderr
            );
            ran += 1;
        }
    }
    ran
}

#[test]
fn the_examples_do_what_the_manual_says() {
    if !lacks_python() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let pages = std::fs::read_dir(root.join("docs"))
            .unwrap()
            .map(|page| page.unwrap().path())
            .filter(|page| page.extension() == Some("md".as_ref()));
        assert!(
            pages.chain([root.join("README.md")]).map(|page| run_examples(&page)).sum::<usize>()
                > 5
        );
    }
}
