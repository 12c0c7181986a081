//! The Rust safe saver on a real filesystem, alone and beside the Python one.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use savecheck_safe::{Error, Loaded, Reader, Saved, Store, reject, verify};
use tempfile::tempdir;

const MANIFEST: &str = "savecheck-manifest.json";
const MIB: usize = 1 << 20;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn put(root: &Path, step: u64, model: &[u8]) -> Saved {
    Store::new(root).keep(2).save(step, |draft| draft.write("model.bin", model)).unwrap()
}

fn model(checkpoint: &Reader) -> io::Result<Vec<u8>> {
    Ok(checkpoint.read("model.bin")?.to_vec())
}

fn model_by_path(checkpoint: &Reader) -> io::Result<Vec<u8>> {
    fs::read(checkpoint.folder()?.join("model.bin"))
}

fn load(root: &Path) -> Result<Loaded<Vec<u8>>, Error> {
    Store::new(root).load(model)
}

fn python(code: &str, root: &Path) -> Command {
    let start = "import sys, savecheck\nstore = savecheck.safe.Store(sys.argv[1])";
    let mut command = Command::new("python3");
    command.arg("-Bc").arg(format!("{start}\n{code}")).arg(root);
    command.env("PYTHONPATH", repository("python"));
    command
}

fn names(root: &Path) -> Vec<String> {
    let entries = fs::read_dir(root).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn format_1_is_still_read() {
    let store = Store::new(repository("safe/samples/safe-format-1"));
    let loaded = store.load(|each| Ok((model(each)?, each.read("optimizer/état.txt")?))).unwrap();
    assert_eq!(loaded.step, 120);
    assert_eq!(loaded.value.0, b"weights of step 120\n");
    assert_eq!(*loaded.value.1, *b"moments\n");
}

#[test]
fn each_language_reads_what_the_other_wrote_and_writes_the_same_manifest() {
    let copy_and_save = "
data = store.load(lambda folder: (folder / 'model.bin').read_bytes())
with store.save(7, loss=2) as folder:
    (folder / 'model.bin').write_bytes(data)";
    for size in [0, 1, MIB, MIB + 1, 8 * MIB, 19 * MIB + 77] {
        let root = tempdir().unwrap();
        let store = Store::new(&root);
        let mut payload = vec![0; size];
        fastrand::fill(&mut payload);
        store.save_with_loss(7, 2.0, |draft| draft.write("model.bin", &payload)).unwrap();
        store
            .save_with_loss(7, 2.0, |draft| fs::write(draft.folder().join("model.bin"), &payload))
            .unwrap();
        assert!(python(copy_and_save, root.path()).status().unwrap().success());

        let manifest = |name| fs::read(root.path().join(name).join(MANIFEST)).unwrap();
        let manifests = ["000001-step-7", "000002-step-7", "000003-step-7"].map(manifest);
        assert!(manifests.iter().all(|each| *each == manifests[0]), "{size} bytes");
        for read in [model, model_by_path] {
            let loaded = store.load(read).unwrap();
            assert!(loaded.value == payload && loaded.passed_over.is_empty(), "{size} bytes");
        }
    }
}

#[test]
fn a_python_saves_folder_is_swept_once_it_is_dead_and_not_before() {
    let root = tempdir().unwrap();
    let mut command = python("with store.save(1): input('.')", root.path());
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut rival = command.spawn().unwrap();
    rival.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let staged = names(root.path());
    assert_eq!(staged.len(), 2);

    put(root.path(), 1, b"one");
    assert_eq!(names(root.path())[..2], staged);
    rival.kill().unwrap();
    rival.wait().unwrap();
    put(root.path(), 2, b"two");
    put(root.path(), 3, b"three");
    assert_eq!(names(root.path()), ["000002-step-2", "000003-step-3"]);
}

#[test]
fn another_hosts_save_is_swept_only_once_it_lies_still() {
    let root = tempdir().unwrap();
    let lock = File::create(root.path().join(".savecheck-tmp-1@elsewhere.lock")).unwrap();
    put(root.path(), 1, b"one");
    assert_eq!(names(root.path()).len(), 2);
    lock.set_modified(SystemTime::now() - Duration::from_secs(700)).unwrap();
    put(root.path(), 2, b"two");
    assert_eq!(names(root.path()), ["000001-step-1", "000002-step-2"]);
}

#[test]
fn what_python_committed_by_a_marker_is_loaded_and_pruned() {
    let root = tempdir().unwrap();
    let on_a_bucket = "
import os
def refuse(*_): raise OSError(38, 'a bucket has no links')
os.link = refuse
with store.save(1) as folder:
    (folder / 'model.bin').write_text('one')";
    assert!(python(on_a_bucket, root.path()).status().unwrap().success());
    assert_eq!(load(root.path()).unwrap().value, b"one");

    let marker = root.path().join(&names(root.path())[1]);
    fs::remove_file(&marker).unwrap();
    assert!(matches!(load(root.path()), Err(Error::Foreign(_))));
    fs::write(marker, "").unwrap();
    put(root.path(), 2, b"two");
    put(root.path(), 3, b"three");
    assert_eq!(names(root.path()), ["000002-step-2", "000003-step-3"]);
}

#[test]
fn a_load_falls_back_and_tells_no_checkpoint_from_all_damaged() {
    let root = tempdir().unwrap();
    assert!(matches!(load(root.path()), Err(Error::NoCheckpoint)));
    put(root.path(), 1, b"one");
    let newest = put(root.path(), 2, b"two").folder;

    fs::write(newest.join("model.bin"), "too").unwrap();
    assert_eq!(verify(&newest).unwrap(), ["model.bin: changed (its checksum differs)"]);
    let swallowing = |checkpoint: &Reader| Ok(model(checkpoint).unwrap_or_default());
    for read in [model, model_by_path, swallowing] {
        let loaded = Store::new(&root).load(read).unwrap();
        assert_eq!(loaded.value, b"one");
        assert_eq!(loaded.passed_over, ["000002-step-2/model.bin: changed (its checksum differs)"]);
    }
    assert_eq!(Store::new(&root).load(|unread| Ok(unread.step())).unwrap().value, 1);

    fs::write(root.path().join("000001-step-1/model.bin"), "o").unwrap();
    let error = io::Error::from(load(root.path()).unwrap_err());
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("short (1 bytes, not 3)"), "{error}");
}

#[test]
fn a_reader_can_reject_a_checkpoint_and_its_other_errors_end_the_load() {
    let root = tempdir().unwrap();
    put(root.path(), 1, b"one");
    put(root.path(), 2, b"nan");
    let picky = |each: &Reader| if model(each)? == b"nan" { Err(reject("NaN")) } else { Ok(()) };
    let loaded = Store::new(&root).load(picky).unwrap();
    assert_eq!((loaded.step, &*loaded.passed_over[0]), (1, "000002-step-2: rejected (NaN)"));
    let typo = Store::new(&root).load(|each| fs::read(each.folder()?.join("typo")));
    assert!(matches!(typo, Err(Error::Io(_))));
}

#[test]
fn the_best_and_the_pinned_outlast_the_rest() {
    let root = tempdir().unwrap();
    let store = Store::new(&root).keep(1).keep_best(1);
    let save =
        |step, loss| store.save_with_loss(step, loss, |draft| draft.write("a/b", b"")).unwrap();
    let steps = || store.checkpoints().unwrap().iter().map(|each| each.step).collect::<Vec<_>>();
    save(1, 0.9);
    store.pin(1).unwrap();
    for (step, loss) in [(2, 0.5), (3, 0.2), (4, f64::NAN), (5, 0.3)] {
        save(step, loss);
    }
    assert_eq!(steps(), [5, 3, 1]);
    assert_eq!(store.load_best(|_| Ok(())).unwrap().step, 3);
    assert_eq!(store.load_step(1, |_| Ok(())).unwrap().step, 1);
    assert!(matches!(store.load_step(2, |_| Ok(())), Err(Error::NoMatch)));
    store.unpin(1).unwrap();
    save(6, 0.1);
    assert_eq!(steps(), [6]);
}

#[test]
fn only_what_a_manifest_lists_is_pruned() {
    let root = tempdir().unwrap();
    let first = Store::new(&root).save(1, |draft| draft.write("locked/model.bin", b"one")).unwrap();
    fs::set_permissions(first.folder.join("locked"), Permissions::from_mode(0o500)).unwrap();
    fs::write(put(root.path(), 2, b"two").folder.join("notes"), "mine").unwrap();
    fs::create_dir(root.path().join("20240101-step-500")).unwrap();
    assert_eq!(put(root.path(), 3, b"three").left_behind, [""; 0]);
    assert!(put(root.path(), 4, b"four").left_behind[0].contains("000002-step-2.pruned"));
    let kept = ["000002-step-2.pruned", "20240101-step-500", "20240102-step-3", "20240103-step-4"];
    assert_eq!(names(root.path()), kept);
    assert_eq!(names(&root.path().join(kept[0])), ["notes"]);
}

#[test]
fn a_url_and_another_savers_checkpoints_are_refused() {
    let saved = Store::new("s3://bucket/run").save(1, |_| unreachable!());
    assert!(matches!(saved, Err(Error::Url(_))));
    let root = tempdir().unwrap();
    fs::write(root.path().join("train.log"), "").unwrap();
    assert!(matches!(load(root.path()), Err(Error::NoCheckpoint)));
    fs::create_dir(root.path().join("checkpoint-90000")).unwrap();
    assert!(matches!(load(root.path()), Err(Error::Foreign(name)) if name == "checkpoint-90000"));
}

#[test]
fn a_lookup_that_fails_is_no_reason_to_start_afresh() {
    let top = tempdir().unwrap();
    let mut root = top.path().to_owned();
    while root.as_os_str().len() < 3900 {
        root.push("deep".repeat(10));
    }
    put(&root, 1, b"one");
    // The folder's path is the longest that Linux takes, so its manifest cannot be looked up.
    let renamed = root.join("n".repeat(4094 - root.as_os_str().len()));
    fs::rename(root.join("000001-step-1"), renamed).unwrap();
    assert!(matches!(load(&root), Err(Error::Io(it)) if it.kind() == ErrorKind::InvalidFilename));
}

#[test]
fn a_save_takes_the_files_as_its_writer_leaves_them_or_not_at_all() {
    let root = tempdir().unwrap();
    let store = Store::new(&root);
    store.save(1, |_| Ok(())).unwrap_err();
    store.save(1, |draft| symlink("/", draft.folder().join("link"))).unwrap_err();
    store.save(1, |draft| draft.write(MANIFEST, b"")).unwrap_err();
    store.save(1, |draft| draft.write("a", b"").and(Err(ErrorKind::Other.into()))).unwrap_err();
    assert_eq!(names(root.path()), [""; 0]);
    let altered = store.save(1, |draft| {
        draft.write("model.bin", b"one")?;
        fs::write(draft.folder().join("model.bin"), "two")
    });
    altered.unwrap();
    assert_eq!(load(root.path()).unwrap().value, b"two");
}

#[test]
fn a_name_never_leads_outside() {
    let root = tempdir().unwrap();
    let refused = Store::new(&root).save(1, |draft| draft.write("../model.bin", b"one"));
    assert_eq!(io::Error::from(refused.unwrap_err()).kind(), ErrorKind::InvalidInput);

    let folder = put(root.path(), 1, b"one").folder;
    let outside = root.path().join("model.bin");
    fs::write(&outside, "one").unwrap();
    symlink(root.path(), folder.join("link")).unwrap();
    let manifest = fs::read_to_string(folder.join(MANIFEST)).unwrap();
    for name in ["../model.bin", outside.to_str().unwrap(), "link/model.bin"] {
        fs::write(folder.join(MANIFEST), manifest.replace("model.bin", name)).unwrap();
        let error = Store::new(&root).load(|each| each.read(name)).unwrap_err().to_string();
        assert!(error.contains("side the checkpoint"), "{error}");
    }
}

#[test]
fn a_damaged_checkpoint_takes_the_place_of_no_intact_one() {
    for is_touched in [true, false] {
        let root = tempdir().unwrap();
        let root = root.path();
        put(root, 1, b"one");
        let damaged = put(root, 2, b"two").folder.join("model.bin");
        fs::write(&damaged, b"rot").unwrap();
        if !is_touched {
            File::open(&damaged).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            assert_eq!(load(root).unwrap().step, 1);
        }
        put(root, 3, b"three");
        assert_eq!(Store::new(root).load_step(1, model).unwrap().value, b"one");
        put(root, 4, b"four");
        assert_eq!(names(root), ["000003-step-3", "000004-step-4"]);
    }
}

#[test]
fn a_link_to_a_missing_disk_or_a_copy_without_markers_is_no_reason_to_start_afresh() {
    let top = tempdir().unwrap();
    symlink("disk/run", top.path().join("link")).unwrap();
    fs::create_dir_all(top.path().join("copy/000002-step-9.0123456789abcdef")).unwrap();
    for (root, message) in [("link/", "mounted"), ("link/below", "mounted"), ("copy", "step-9")] {
        let store = Store::new(top.path().join(root));
        for error in [store.load(model).unwrap_err(), store.checkpoints().unwrap_err()] {
            assert!(error.to_string().contains(message), "{error}");
            assert_ne!(io::Error::from(error).kind(), ErrorKind::NotFound);
        }
    }
}
