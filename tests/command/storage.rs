//! Shared storage and buckets: each way to go wrong there, beside its fix.

use crate::support::storage::*;
use crate::support::*;

#[test]
fn a_save_that_fails_on_any_disk_is_not_blamed_on_the_storage() {
    if !lacks_nodes() {
        judged(&format!("{BY_RENAME}; 1 / 0"), "--model mountpoint-s3").exits(2);
        judged(BY_RENAME, "--nodes 2").exits(2).says("changes nothing under the model posix");
    }
}

#[test]
fn power_fails_on_one_node_while_the_other_commits() {
    let workload = "
def save(state, dir):
    if rank() == 1:
        write(dir / f'shard{state[0]}', state)
        os.mkdir(dir / f'written{state[0]}')
        os.fsync(os.open(dir / f'shard{state[0]}', os.O_RDONLY))
        return
    for _ in range(200):
        if f'written{state[0]}' in os.listdir(dir): return os.rename(dir / f'shard{state[0]}', dir / 'weights')
        time.sleep(0.002)
    raise TimeoutError";
    // With the default schedule the sync comes first, so no cut of the control's trace shows this.
    if !lacks_nodes() {
        let done = judged(workload, "--model nfs --nodes 2 --ranks 2 --faults power").exits(1);
        done.says("the node of rank 1 loses power");
    }
}

#[test]
fn probe_names_the_options_of_each_model_and_leaves_the_folder_as_it_was() {
    let lab = Lab::new();
    lab.write("folder/kept", "kept");
    let look = || lab.shell("stat -c %y folder; ls -lAR --full-time folder").stdout;
    let before = look();
    let local = lab.savecheck(&["probe", "folder"]).exits(0).says("Matching options: --model ");
    assert!(!["nfs", "s3", "gcsfuse", "--times"].iter().any(|it| {
        local.stdout.lines().any(|line| line.starts_with("Matching") && line.contains(it))
    }));
    assert_eq!(look(), before);
    lab.savecheck(&["probe", "folder/kept"]).exits(2).says("must be a folder to write in");
    for options in [
        "--model posix",
        "--model nfs --nodes 2",
        "--model mountpoint-s3 --nodes 2",
        "--model gcsfuse --nodes 2",
        "--model posix --locks unsupported --times frozen",
        "--model nfs --nodes 2 --times coarse",
        "--model posix --times skewed",
    ]
    .into_iter()
    .filter(|_| !lacks_nodes())
    {
        let setup = "($SAVECHECK probe $SAVECHECK_DIR && ls -A $SAVECHECK_DIR) > probed; false";
        let call = [
            "run",
            "--save",
            "false",
            "--load",
            "true",
            "--allow-write=.",
            "--setup",
            &format!("test -e probed || {setup}"),
        ];
        let _ = std::fs::remove_file(lab.path("probed"));
        lab.savecheck(&[&call[..], &Vec::from_iter(options.split(' '))].concat()).exits(2);
        let probed = std::fs::read_to_string(lab.path("probed")).unwrap();
        assert!(probed.contains(&format!("Matching options: {options}\n")), "{probed}");
        assert!(probed.ends_with("--times skewed\n"), "{probed}");
    }
}

#[test]
fn gcsfuse_can_send_a_staged_file_again_but_not_a_streamed_one() {
    let workload = |name: &str| {
        format!(
            "
def save(state, dir):
    fd = os.open(dir / '{name}', os.O_CREAT | os.O_WRONLY)
    assert os.write(fd, state) == len(state)
    with contextlib.suppress(OSError): os.close(os.dup(fd))
    os.close(fd)
    os.rename(dir / '{name}', dir / 'weights')"
        )
    };
    for name in ["weights", "new"].into_iter().filter(|_| !lacks_nodes()) {
        judged(&workload(name), "--model gcsfuse --faults error").holds("honest/error");
    }
}

#[test]
fn gcsfuse_caches_no_missing_name_and_a_size_until_a_listing() {
    let workload = |is_seen: &str| {
        format!(
            "
def save(state, dir):
    old, new = dir / f'old{{state[0]}}', dir / f'new{{state[0]}}'
    if rank() == 0: write(old, b'.'), old.stat(), new.exists()
    barrier('looked')
    if rank() == 1: write(old, state), write(new, state)
    barrier('written')
    if rank() == 0:
        assert {is_seen}
        os.rename(new, dir / 'weights')"
        )
    };
    if lacks_nodes() {
        return;
    }
    let gcsfuse = TWO_NODES.replace("nfs", "gcsfuse");
    judged(&workload("new.exists()"), &gcsfuse).exits(0);
    let polls = "any(old.stat().st_size > 1 for _ in range(200))";
    blames(judged(&workload(polls), &gcsfuse), "atomic/concurrent", "stale-view");
    judged(&workload("os.listdir(dir) and old.stat().st_size > 1"), &gcsfuse).exits(0);
}
