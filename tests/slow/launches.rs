//! Jobs as they are launched: by wrappers, with resume flags, under Slurm and on other machines.

use crate::support::jobs::causes;
use crate::support::*;

const BY_A_FLAG: &str = "--chdir {dir} --resume-args '--resume-from {latest:at-*.pt}'";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("launched.py", include_str!("../support/workloads/launched.py"));
    lab
}

/// `call` is savecheck's words up to the job, and `JOB` in `command` is the interpreter and the script.
fn in_lab(lab: &Lab, call: &str, command: &str) -> Done {
    let job = format!("{} {}", interpreter(), lab.path("launched.py").display());
    let words = shlex::split(&format!("{call} -- {}", command.replace("JOB", &job))).unwrap();
    lab.finish(lab.command(SAVECHECK).args(words))
}

fn check(flags: &str, command: &str) -> Done {
    let faults = if flags.contains("--faults") { "" } else { "--faults kill" };
    in_lab(&lab(), &format!("job --depth quick --result final.json {faults} {flags}"), command)
}

#[track_caller]
fn fails(flags: &str, command: &str, cause: &str) -> Done {
    let done = check(flags, command).exits(1);
    assert_eq!(causes(&done), [cause], "{}", done.stdout);
    done
}

#[test]
fn a_job_that_resumes_by_a_flag_is_given_its_latest_checkpoint() {
    if lacks_python() {
        return;
    }
    check(BY_A_FLAG, "JOB writes-here by-a-flag").exits(0);
    check(BY_A_FLAG, r#"bash -c 'exec "$@"' wrapper JOB writes-here by-a-flag"#).exits(0);
    fails("--chdir {dir}", "JOB writes-here by-a-flag", "never-resumes")
        .says("--resume-args '--resume-from {latest:at-*.pt}'");
}

#[test]
fn a_wrapper_is_run_whole_if_it_does_something_that_matters() {
    if lacks_python() {
        return;
    }
    for plain in ["env A=b JOB", "sh -c 'export A=b; JOB'"] {
        assert!(!check("", plain).exits(0).stdout.contains("run whole"), "{plain}");
    }
    check("", "sh -c 'JOB | cat'").says("exits 0 when its Python fails");
    check("", r#"sh -c 'trap "echo bye" TERM; JOB'"#).exits(0).says("catches or ignores a signal");
    let clears = r#"sh -c 'rm -f "$SAVECHECK_DIR/last"; JOB'"#;
    fails("", clears, "never-resumes").says("uses the folder itself");
}

#[test]
fn a_requeued_job_must_begin_as_the_first_one_did() {
    if lacks_python() {
        return;
    }
    check("--slurm", "srun -n 1 JOB asks-slurm").exits(0);
    fails("", "JOB asks-slurm", "never-resumes");
    fails("--slurm", "JOB asks-slurm forgets-the-start", "starts-differently");
    let flags = r"--slurm --faults signal --signals USR1 --progress 'step (\d+)' --max-lost 1";
    check(flags, "JOB asks-slurm requeues").exits(0);
}

#[test]
fn a_checkpoint_must_not_depend_on_where_it_lies() {
    if lacks_python() {
        return;
    }
    check("", "JOB remembers-the-best").exits(0);
    fails("--moved", "JOB remembers-the-best", "depends-on-path");
    check("--moved", "JOB remembers-the-best relative").exits(0);
}

#[test]
fn on_other_ranks_a_restart_goes_on_or_refuses() {
    if lacks_python() {
        return;
    }
    let flags = "--ranks 2 --resume-ranks 1";
    check(flags, "JOB").exits(0);
    check(flags, "JOB refuses-other-ranks").exits(0).says("for another number of ranks");
    fails(flags, "JOB splits-as-saved", "depends-on-ranks");
}

#[test]
fn nodes_with_disks_of_their_own_cannot_pass_files() {
    if lacks_nodes() {
        return;
    }
    let apart = "--ranks 2 --nodes 2 --model node-local";
    check("--ranks 2", "JOB stages-on-each-rank").exits(0);
    fails(apart, "JOB stages-on-each-rank", "disk-not-shared");
    check(apart, "JOB").exits(0);
}

#[test]
fn the_first_ranks_of_two_nodes_share_a_file() {
    if lacks_nodes() {
        return;
    }
    for storage in ["--model nfs", "--locks ineffective"] {
        let flags = format!("--ranks 2 --nodes 2 {storage} --faults concurrent,kill");
        let done = check(&flags, "JOB links first-of-each-node").exits(1);
        assert!(causes(&done).contains(&"shared-file"), "{}", done.stdout);
        check(&flags, "JOB links").exits(0);
    }
}

#[test]
fn a_noisy_result_is_no_pass_until_it_has_a_tolerance() {
    if lacks_python() {
        return;
    }
    check("", "JOB noise drops-a-row").exits(3);
    fails("--tolerance 1e-6", "JOB noise drops-a-row", "incomplete-state");
    check("--tolerance 1e-6", "JOB noise").exits(0).holds("detectable/kill");
}

#[test]
fn a_dry_run_names_the_missing_option_and_init_writes_it_down() {
    if lacks_python() {
        return;
    }
    let (lab, job) = (lab(), "JOB writes-here by-a-flag");
    let dry = in_lab(&lab, "job --dry-run --chdir {dir}", job);
    assert_ne!(dry.code, Some(0));
    assert!(!lab.path("savecheck-out/report.json").exists());
    dry.says("starts again").says("resumes with --resume-args '--resume-from {latest:at-*.pt}'");
    in_lab(&lab, &format!("job --dry-run {BY_A_FLAG}"), job).exits(0).says("`at-*.pt`");
    in_lab(&lab, "init --chdir {dir} --faults kill", job).exits(0).says("Wrote launched.toml");
    lab.savecheck(&["run", "launched.toml"]).exits(0).holds("atomic/kill detectable/kill");
    in_lab(&lab, "init", job).exits(2).says("init replaces nothing");
}
