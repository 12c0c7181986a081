//! What savecheck itself leaves, and its limits.

use std::time::Duration;

use super::*;

const PAGES: [&str; 3] = ["summary.md", "junit.xml", "report.html"];

#[test]
fn the_report_that_a_run_replaces_is_no_baseline() {
    let lab = Lab::new();
    lab.run(RENAME, CAT, "--faults kill --depth quick").exits(0);
    let passed = read(&lab, "savecheck-out/report.json");
    lab.shell("ln -s savecheck-out/report.json link").exits(0);
    for baseline in ["savecheck-out/report.json", "./savecheck-out", "link"] {
        let flags = format!("--faults kill --depth quick --baseline {baseline}");
        lab.run(IN_PLACE, CAT, &flags).exits(2).says("savecheck baseline");
        assert_eq!(read(&lab, "savecheck-out/report.json"), passed);
    }
}

#[test]
fn a_call_that_is_refused_leaves_no_page_of_an_earlier_pass() {
    let lab = Lab::new();
    lab.run(RENAME, CAT, "--faults kill --depth quick --out passed").exits(0);
    lab.write("broken.toml", "save = 'x\nout = 'own'");
    lab.write("unknown.toml", "colour = 1");
    for (call, folder) in [
        ("run broken.toml", "own"),
        ("run unknown.toml", "savecheck-out"),
        ("run missing.py --out other", "other"),
        ("run --no-such-flag --out=flagged", "flagged"),
        ("job --ranks 0 -- true", "savecheck-out"),
        ("scenarios run no_such_name", "savecheck-out"),
        ("merge missing.json", "savecheck-out"),
    ] {
        lab.shell(&format!("mkdir -p {folder}; cp passed/*.* {folder}; $SAVECHECK {call}"))
            .exits(2);
        let left = PAGES.map(|page| lab.path(folder).join(page).exists());
        assert_eq!(left, [false; 3], "{call}");
    }
}

#[test]
fn every_number_has_a_limit_that_the_help_states() {
    let lab = Lab::new();
    for command in ["run", "replay", "bench", "inject"] {
        let help = lab.shell(&format!("COLUMNS=999 $SAVECHECK {command} --help")).exits(0).stdout;
        let options =
            help.split("\n      --").map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
        for option in
            options.filter(|it| ["<N>", "<SECONDS>", "<SIZE>"].iter().any(|unit| it.contains(unit)))
        {
            let (flag, is_stated) = (
                option.split(' ').next().unwrap(),
                ["p to ", "elow ", "at most"].iter().any(|it| option.contains(it)),
            );
            assert!(is_stated, "{command} --{option}");
            if command == "run" && flag != "seed" {
                lab.run(RENAME, CAT, &format!("--faults kill --{flag} 4294967296"))
                    .exits(2)
                    .says(flag);
            }
        }
    }
}

#[test]
fn a_huge_hole_costs_no_time_on_ptrace() {
    if !lacks("ptrace", works("ptrace without namespaces")) {
        let save = format!("truncate -s 1T sparse && echo end >> sparse; {RENAME}");
        run(&save, CAT, "--backend ptrace --faults kill --depth quick").exits(0);
    }
}

#[test]
fn a_killed_bench_or_probe_leaves_nothing() {
    let lab = Lab::new();
    std::fs::create_dir(lab.path("disk")).unwrap();
    let is_empty = || lab.path("disk").read_dir().unwrap().next().is_none();
    let bench = "bench --dir disk --size 1MiB --repeats 1000 --no-guarantees in-place";
    for call in [bench, "probe disk"] {
        // A probe is soon over, so the kill may come too late.
        let was_killed = |_: &u32| {
            let mut command = std::process::Command::new(SAVECHECK);
            command
                .args(call.split(' '))
                .current_dir(lab.path(""))
                .stdout(std::process::Stdio::null());
            let mut child = command.spawn().unwrap();
            while is_empty() && child.try_wait().unwrap().is_none() {}
            child.kill().unwrap();
            child.wait().unwrap().code().is_none()
        };
        assert!((0..100).any(|attempt| was_killed(&attempt)), "{call} was never killed");
        let waits = (0..600).take_while(|_| !is_empty());
        waits.for_each(|_| std::thread::sleep(Duration::from_millis(50)));
        assert!(is_empty(), "{call}");
    }
}
