//! What a workload writes outside the folder under test.

use super::*;
use crate::support::bounds::leftovers;

/// Counts to three in the folder that it is given, and then runs the rest of its source.
const JOB: &str = "
import os, pathlib, shutil, sys
out = pathlib.Path(sys.argv[1])
out.mkdir(exist_ok=True)
def put(name, text):
    (out / 'new').write_text(text)
    os.replace(out / 'new', out / name)
for step in range(int((out / 'step').read_text()) + 1 if (out / 'step').exists() else 1, 4):
    put('step', str(step))
put('result', 'toy')
";

fn job(lab: &Lab, rest: &str, flags: &str, folder: &str) -> Done {
    lab.write("train.py", format!("{JOB}{rest}"));
    let python = interpreter();
    lab.shell(&format!(
        "$SAVECHECK job --result result --faults kill {flags} -- {python} train.py {folder}"
    ))
}

fn lacks_overlays() -> bool {
    lacks_python()
        || lacks("namespaces", works("fuse with namespaces") || works("ptrace with namespaces"))
}

#[test]
fn a_job_with_a_built_in_folder_prunes_and_overwrites_nothing_real() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("out/checkpoint-90000/weights", "real");
    lab.write("out/result", "real");
    job(&lab, "shutil.rmtree(out / 'checkpoint-90000')", "", "out").exits(2).says("`out/");
    assert_eq!([read(&lab, "out/checkpoint-90000/weights"), read(&lab, "out/result")], ["real"; 2]);
    assert!(!lab.path("out/step").exists());
}

#[test]
fn an_export_is_named_and_discarded_unless_it_is_allowed() {
    if lacks_overlays() {
        return;
    }
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    elsewhere.write("model.bin", "real");
    let export = elsewhere.path("model.bin").display().to_string();
    let rest =
        format!("shutil.copy(out / 'result', {export:?}); open('log.csv', 'a').write('row')");

    job(&lab, &rest, "", "{dir}").exits(0).says(&format!("`{export}`, `log.csv`"));
    assert_eq!([read(&elsewhere, "model.bin"), read(&lab, "log.csv")], ["real", "(missing)"]);

    job(&lab, &rest, &format!("--allow-write {export}"), "{dir}").exits(0).says(": `log.csv`");
    assert_eq!([read(&elsewhere, "model.bin"), read(&lab, "log.csv")], ["toy", "(missing)"]);
}

#[test]
fn a_program_that_asks_first_is_told_that_it_may_write() {
    if lacks_overlays() {
        return;
    }
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    let [folder, missing] = [".", "missing"].map(|name| elsewhere.path(name).display().to_string());
    let rest =
        format!("assert os.access({folder:?}, os.W_OK) and not os.access({missing:?}, os.W_OK)");
    for backend in ["auto", "ptrace"] {
        job(&lab, &rest, &format!("--backend {backend}"), "{dir}").exits(0);
    }
}

#[test]
fn files_beside_a_relocated_folder_can_be_replaced_and_stay_as_they_are() {
    if lacks_overlays() {
        return;
    }
    let lab = Lab::new();
    lab.write("runs/out/step", "90000");
    lab.write("runs/best.pt", "real");
    let rest = "assert open('runs/best.pt').read() == 'real' and not os.path.exists('runs/new.pt')
shutil.copy(out / 'result', 'runs/new.pt'); os.replace('runs/new.pt', 'runs/best.pt')";
    job(&lab, rest, "--at runs/out", "runs/out").exits(0).says("`runs/best.pt`");
    assert_eq!([read(&lab, "runs/best.pt"), read(&lab, "runs/out/step")], ["real", "90000"]);
}

#[test]
fn what_is_allowed_is_really_written_even_if_it_is_new() {
    for host in Host::rows() {
        let lab = Lab::new();
        let save = workload(
            "mkdir -p logs/a && echo x > logs/a/b && echo y >> ~/row && echo z > kept/c || exit",
        );
        let allowed = "--allow-write logs --allow-write '~/row' --allow-write link";
        host.run(&lab, &format!("mkdir kept; ln -s kept link; check {save} {allowed}")).exits(0);
        assert_eq!([read(&lab, "logs/a/b"), read(&lab, "kept/c")], ["x\n", "z\n"]);
        assert!(read(&lab, "home/row").starts_with("y\ny\n"));
    }
}

#[test]
fn where_writes_are_refused_no_verdict_rests_on_a_refusal() {
    for host in Host::all().into_iter().filter(|host| !host.namespaces && !host.root) {
        let lab = Lab::new();
        let run = |flags: String| host.run(&Lab::new(), &format!("check {flags}"));
        run(workload("echo x > log.txt || exit")).exits(2).says("`log.txt`").says("--allow-write");
        run(workload("echo x > log.txt")).exits(0).says("refused").says("`log.txt`");

        // Unchecked, this load gives wrong data. It only seems to notice, since it cannot log.
        let load = "grep -qx '[0-9]*.' $SAVECHECK_DIR/m || echo odd > warnings || exit; cat $SAVECHECK_DIR/m";
        let save = "echo $SAVECHECK_VERSION > $SAVECHECK_DIR/m";
        let script =
            format!("check --require detectable --save '{save}' --load \"$(cat load.sh)\"");
        lab.write("load.sh", load);
        host.run(&lab, &script).exits(3).says("`warnings`").says("--allow-write");
    }
}

#[test]
fn caches_and_shared_memory_work_everywhere_and_nothing_stays() {
    let source = "
import multiprocessing, os, pathlib
import neighbour
cache = pathlib.Path(os.environ.get('XDG_CACHE_HOME') or pathlib.Path.home() / '.cache', 'hub')
(cache / 'imported').write_text('yes')
def state(version): return str(version)
def save(state, dir):
    assert (cache / 'model').read_text() == 'downloaded' and (cache / 'imported').exists()
    with open(cache / 'uses', 'a+') as uses:
        assert uses.tell() <= len('real1'), 'only the first run may leave anything'
        uses.write('1')
    with multiprocessing.Lock(), open(os.environ['SHARED'], 'x'):
        (dir / 't').write_text(state)
    os.replace(dir / 't', dir / 'm')
def load(dir): return (dir / 'm').read_text()";
    for host in Host::rows() {
        let lab = Lab::new();
        lab.write("w.py", source);
        lab.write("neighbour.py", "");
        let shared = format!("/dev/shm/{}", lab.path("").file_name().unwrap().display());
        let fill = "mkdir -p ~/.cache/hub; printf downloaded > ~/.cache/hub/model; printf real > ~/.cache/hub/uses";
        let done = host.run(&lab, &format!("{fill}; SHARED={shared} check w.py")).exits(0);
        assert!(!done.stdout.contains("afresh"), "{}", done.stdout);
        assert_eq!(read(&lab, "home/.cache/hub/uses"), "real");
        for path in ["home/.cache/hub/imported", "__pycache__", &shared] {
            assert!(!lab.path(path).exists(), "{path} on {host:?}");
        }
        assert_eq!(leftovers(&lab), [""; 0]);
    }
}

#[test]
fn a_library_without_bytecode_is_compiled_once_into_the_scratch_folder() {
    for host in Host::rows() {
        let lab = Lab::new();
        (0..50).for_each(|number| lab.write(&format!("library/m{number}.py"), ""));
        let import = "import os, m0; [__import__(f'm{n}') for n in range(50)]; assert 'scratch' in m0.__cached__ and os.path.exists(m0.__cached__)";
        let save = workload(&format!("PYTHONPATH=own {PYTHON} -S -c \"{import}\" || exit"));
        host.run(&lab, &format!("cp -r library own; check {save}")).exits(0);
        assert!(!lab.path("own/__pycache__").exists());
    }
}

#[test]
fn a_working_folder_with_a_mount_below_it_is_covered_too() {
    if lacks_root() {
        return;
    }
    let save = workload(
        "test $(cat log data/set) = realreal && echo toy | tee log data/set new && mv log moved || exit",
    );
    for user in ["", AS_NOBODY] {
        let lab = Lab::new();
        let host = format!("{OPEN_FUSE} && mkdir data && mount -t tmpfs data data && exec {user}");
        let script = format!(
            "printf real | tee log > data/set; ./savecheck run --faults kill --depth quick {save} && cat log data/set"
        );
        assert!(on_host(&lab, &host, &script).exits(0).stdout.ends_with("realreal"));
        assert!(!lab.path("new").exists());
    }
}

#[test]
fn a_host_that_cannot_enforce_the_rules_says_which_options_waive_them() {
    // A process can have only one seccomp listener, so a savecheck inside another gets none.
    for host in
        Host::all().into_iter().filter(|it| it.backend == "fuse" && !it.namespaces && it.root)
    {
        let inner =
            format!("./savecheck run --backend fuse --faults kill --depth quick {}", workload(""));
        let nested = |flags| {
            let lab = Lab::new();
            lab.write(
                "inner.sh",
                format!("{inner} --out $TMPDIR/out {flags}; echo status $? >&2; exit 1"),
            );
            host.run(&lab, "check --allow-write / --network --save 'sh inner.sh' --load true")
        };
        nested("").says("give --allow-write / --network").says("status 3");
        nested("--allow-write / --network").says("status 0");
    }
}
