//! Faults by hand on a live mount.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::support::mount::Mounted;
use crate::support::*;

impl Mounted {
    fn under(model: &str) -> Option<Self> {
        Self::with(Lab::new(), &["--model", model])
    }

    fn try_inject(&self, flags: &str) -> Done {
        let args = ["inject", "mount"].into_iter().chain(flags.split_whitespace());
        self.lab.savecheck(&Vec::from_iter(args))
    }

    fn inject(&self, flags: &str) -> Done {
        self.try_inject(flags).exits(0)
    }

    fn at(&self, name: &str) -> PathBuf {
        self.lab.path("mount").join(name)
    }

    /// How many calls each rule has matched, and on how many it has fired.
    fn counts(&self) -> Vec<[u64; 2]> {
        let counts = |row: &str| {
            let mut last = row.split_whitespace().rev().map(str::parse);
            let fired = last.next()?.ok()?;
            Some([last.next()?.ok()?, fired])
        };
        self.inject("").stdout.lines().filter_map(counts).collect()
    }

    /// A file that is stored, with its name.
    fn stored(&self, name: &str, data: &[u8]) -> File {
        let mut file =
            File::options().read(true).append(true).create(true).open(self.at(name)).unwrap();
        file.write_all(data).unwrap();
        self.inject("--sync");
        file
    }
}

fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    result.err().map(|error| Errno::from_raw(error.raw_os_error().unwrap()))
}

#[test]
fn a_rule_strikes_whole_calls_on_its_own_files_and_counts_them() {
    let Some(mount) = Mounted::under("posix") else { return };
    fs::create_dir(mount.at("run")).unwrap();
    mount.inject("--on write:*.pt --error EIO --after 2");
    mount.inject("--on write:*.log --error EIO");
    let mut model = File::create(mount.at("run/model.pt")).unwrap();
    let written = [(); 4].map(|()| model.write(&[7; 1 << 20]).ok());
    assert_eq!(written, [Some(1 << 20), Some(1 << 20), None, None]);
    fs::write(mount.at("run/model.tmp"), "spared").unwrap();
    assert_eq!(mount.counts(), [[4, 2], [0, 0]]);

    mount.inject("--remove 1");
    mount.inject("--on write:run/*.pt --short-write --once");
    assert_eq!([(); 2].map(|()| model.write(&[7; 100]).unwrap()), [50, 100]);
    mount.inject("--clear").says("No rules");
}

#[test]
fn each_call_can_be_struck() {
    let Some(mount) = Mounted::under("posix") else { return };
    mount.lab.shell("cd mount && mkdir x.d && echo old > x").exits(0);
    let calls = [
        ("open", ": < x"),
        ("create", ": > x2"),
        ("read", "cat x"),
        ("write", "echo new | dd of=x conv=notrunc"),
        ("fsync", "sync x"),
        ("close", "echo new | dd of=x conv=notrunc"),
        ("truncate", "truncate -s 1 x"),
        ("fallocate", "fallocate -l 9 x"),
        ("rename", "mv x y"),
        ("link", "ln x x2"),
        ("symlink", "ln -s x x2"),
        ("unlink", "rm x"),
        ("mkdir", "mkdir x2"),
        ("rmdir", "rmdir x.d"),
        ("setattr", "chmod 600 x"),
        ("stat", "stat x"),
        ("readdir", "ls x.d"),
    ];
    for (call, command) in calls {
        mount.inject(&format!("--on {call}:x* --error EUCLEAN"));
        let done = mount.lab.shell(&format!("cd mount && LC_ALL=C {command}"));
        assert!(done.stderr.contains("Structure needs cleaning"), "{call}: {}", done.stderr);
        mount.inject("--clear");
    }
}

#[test]
fn chance_repeats_with_its_seed() {
    let Some(mount) = Mounted::under("posix") else { return };
    let mut file = File::create(mount.at("log")).unwrap();
    let [first, again, other] = [1, 1, 2].map(|seed| {
        mount.inject("--clear");
        mount.inject(&format!("--on write:log --error ENOSPC --probability 0.25 --seed {seed}"));
        Vec::from_iter((0..200).filter(|_| file.write(b"x").is_err()))
    });
    assert!(first == again && first != other && (25..75).contains(&first.len()), "{first:?}");
}

#[test]
fn a_rule_that_could_not_fire_is_refused() {
    let Some(mount) = Mounted::under("posix") else { return };
    let refusals = [
        ("--on wirte:* --error EIO", "no call \"wirte\""),
        ("--on *.pt --error EIO", "CALLS:PATTERN"),
        ("--on write:/mnt/a --error EIO", "can match nothing"),
        ("--on write:*.{pt,bin} --error EIO", "braces"),
        ("--on write:[a --error EIO", "malformed"),
        ("--on write:* --error EFOO", "no errno"),
        ("--on fsync:* --error ENOSYS", "would hide"),
        ("--on fsync:* --short-write", "only a write"),
        ("--on write:* --error EIO --probability 0", "above 0"),
        ("--on write:* --delay nan", "above 0"),
        ("--on write:*", "--error"),
        ("--clear --error EIO", "--on"),
        ("--power-cut --after 3", "--error"),
        ("--clear --torn", "--power-cut"),
        ("--remove 1", "no rule 1"),
    ];
    for (flags, reason) in refusals {
        mount.try_inject(flags).exits(2).says(reason);
    }
    mount.inject("").says("No rules");
    fs::create_dir(mount.at("below")).unwrap();
    mount.lab.savecheck(&["inject", "mount/below"]).exits(2).says("inside a mount");
}

#[test]
fn only_the_owner_can_inject() {
    let Some(mount) = Mounted::under("posix") else { return };
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    mount.lab.shell("chmod 755 . && cp \"$SAVECHECK\" copy").exits(0);
    let mut stranger = mount.lab.command("./copy");
    stranger.args(["inject", "mount", "--power-cut"]).uid(65534).gid(65534);
    mount.lab.finish(&mut stranger).exits(2).says("only the user who mounted");
    mount.inject("").says("0 power cuts");
}

#[test]
fn a_delay_holds_one_call_and_a_cut_meanwhile_fails_it() {
    let Some(mount) = Mounted::under("ext4") else { return };
    let mut file = mount.stored("slow", b"old");
    file.write_all(b" new").unwrap();
    mount.inject("--on fsync:slow --delay 200");
    let syncing = std::thread::spawn(move || file.sync_all());
    while mount.counts() != [[1, 1]] {}
    fs::write(mount.at("other"), "goes on").unwrap();
    assert!(!syncing.is_finished());
    mount.inject("--power-cut");
    assert_eq!(errno(syncing.join().unwrap()), Some(Errno::EIO));
    assert_eq!(fs::read(mount.at("slow")).unwrap(), b"old");
}

#[test]
fn space_runs_out_and_comes_back() {
    let Some(mount) = Mounted::under("posix") else { return };
    mount.stored("old", &[1; 50_000]);
    mount.inject("--space 100KiB");
    assert_eq!(errno(fs::write(mount.at("new"), [2; 200_000])), Some(Errno::ENOSPC));
    assert!((102_000..=102_400).contains(&mount.at("new").metadata().unwrap().len()));
    mount.inject("").says("0 B left, and 2 calls did not fit");
    mount.inject("--power-cut");
    fs::remove_file(mount.at("old")).unwrap();
    fs::write(mount.at("new"), [2; 150_000]).unwrap();
    mount.inject("--clear");
    fs::write(mount.at("more"), [2; 200_000]).unwrap();
}

#[test]
fn a_cut_leaves_what_the_model_stored() {
    // The file is synced, and its name is not.
    for (model, left) in [("posix", "seed\n"), ("ext4", "new\nseed\n")] {
        let lab = Lab::new();
        lab.write("real/seed", "first");
        let Some(mount) = Mounted::with(lab, &["--model", model, "--from", "real"]) else { return };
        mount.lab.shell("cd mount && echo 1 > new && sync new && echo 2 > seed").exits(0);
        mount.inject("--power-cut").says("lost 2 B");
        assert_eq!(mount.lab.shell("ls mount").stdout, left);
        assert_eq!(mount.lab.shell("cat mount/seed real/seed").stdout, "firstfirst");
    }
}

#[test]
fn after_a_cut_the_kernel_shows_nothing_from_before() {
    let Some(mount) = Mounted::under("posix") else { return };
    mount
        .lab
        .shell("cd mount && mkdir -p kept/gone && echo a > kept/gone/a && echo b > b")
        .exits(0);
    let mut open = mount.stored("log", b"old");
    let _removed = File::open(mount.at("kept/gone")).unwrap();
    let look = || {
        mount.lab.shell("cd mount && find . -printf '%p %s\\n' | sort; cat log b kept/*/*").stdout
    };
    let before = look();
    open.write_all(b" new").unwrap();
    mount
        .lab
        .shell("cd mount && rm -r kept/gone && mkdir kept/new && mv b kept/new && : > b")
        .exits(0);
    assert_ne!(look(), before);
    mount.inject("--power-cut");
    assert_eq!(look(), before);
    let uses = [
        errno(open.write(b"x")),
        errno(open.read_at(&mut [0], 0)),
        errno(open.sync_all()),
        errno(open.set_len(0)),
    ];
    assert_eq!(uses, [Some(Errno::ESTALE); 4]);
    fs::write(mount.at("kept/gone/c"), "the folder lives").unwrap();
}

#[test]
fn a_mapping_shows_no_page_that_the_cut_lost() {
    let Some(mount) = Mounted::under("posix").filter(|_| !lacks_python()) else { return };
    fs::write(mount.at("lost"), "unsynced").unwrap();
    let script = "import faulthandler, mmap, os
faulthandler.enable()
pages = mmap.mmap(os.open('mount/lost', os.O_RDONLY), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
print(pages[:], flush=True)
os.system('$SAVECHECK inject mount --power-cut')
print('stale', pages[:])";
    let done = mount.lab.finish(mount.lab.command(interpreter()).args(["-c", script]));
    assert!(!done.says("b'unsynced'").says("Bus error").stdout.contains("stale"));
}

#[test]
fn a_torn_cut_keeps_a_part_and_a_failed_fsync_loses_all() {
    let Some(mount) = Mounted::under("xfs") else { return };
    mount.stored("torn", b"").write_all(&[1; 40_000]).unwrap();
    mount.inject("--power-cut --torn --seed 1").says("  torn");
    let ones = fs::read(mount.at("torn")).unwrap().into_iter().filter(|byte| *byte == 1).count();
    assert!((1..40_000).contains(&ones), "{ones}");

    let mut file = mount.stored("retried", b"");
    mount.inject("--on fsync:* --error EIO --once");
    file.write_all(b"doomed").unwrap();
    assert_eq!([(); 2].map(|()| errno(file.sync_all())), [Some(Errno::EIO), None]);
    assert_eq!(fs::read(mount.at("retried")).unwrap(), b"doomed");
    mount.inject("--power-cut");
    assert_eq!(fs::read(mount.at("retried")).unwrap(), b"");
}

#[test]
fn a_long_past_is_written_back_and_the_cut_says_so() {
    let Some(mount) = Mounted::under("ext4") else { return };
    let mut nameless = File::create(mount.at("removed")).unwrap();
    fs::remove_file(mount.at("removed")).unwrap();
    fs::write(mount.at("early"), "old enough").unwrap();
    let data = vec![1; 8 << 20];
    for _ in 0..40 {
        fs::write(mount.at("next"), &data).unwrap();
        fs::rename(mount.at("next"), mount.at("churn")).unwrap();
    }
    nameless.write_all(b"still open").unwrap();
    fs::write(mount.at("late"), "lost").unwrap();
    mount.inject("--power-cut").says("had been written back");
    assert_eq!(fs::read(mount.at("early")).unwrap(), b"old enough");
    assert!(fs::read(mount.at("churn")).unwrap() == data && !mount.at("late").exists());
}

#[test]
fn a_full_out_folder_keeps_no_page_of_an_earlier_pass() {
    let Some(mount) = Mounted::under("posix") else { return };
    let flags = "--faults kill --depth quick --out mount/out";
    mount.lab.run(RENAME, CAT, flags).exits(0);
    mount.inject("--space 2KiB");
    mount.lab.run(IN_PLACE, CAT, flags).says("No space left");
    assert_eq!(mount.lab.shell("cd mount/out && ls *.*").stdout, "report.json\n");
}
