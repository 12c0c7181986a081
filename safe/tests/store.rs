//! The Rust safe saver on a real filesystem, alone and beside the Python one.

use std::fs;
use std::io::{ErrorKind, Read};
use std::num::NonZeroUsize;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use savecheck_safe::{load, save};
use tempfile::tempdir;

const MANIFEST: &str = "savecheck-manifest.json";
const MIB: usize = 1 << 20;

const KEEP: NonZeroUsize = NonZeroUsize::new(2).unwrap();

fn put(root: &Path, step: u64, model: &[u8]) -> std::io::Result<()> {
    save(root, step, KEEP, &[("model.bin", model)])
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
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
    let loaded = load(&repository("safe/samples/safe-format-1")).unwrap();
    assert_eq!(loaded.files["model.bin"], b"weights of step 120\n");
    assert_eq!(loaded.files["optimizer/état.txt"], b"moments\n");
}

#[test]
fn each_language_reads_what_the_other_wrote_and_writes_the_same_manifest() {
    let copy_and_save = "
data = store.load(lambda folder: (folder / 'model.bin').read_bytes())
with store.save(7) as folder:
    (folder / 'model.bin').write_bytes(data)";
    for size in [0, 1, MIB, MIB + 1, 8 * MIB, 19 * MIB + 77] {
        let root = tempdir().unwrap();
        let mut payload = vec![0; size];
        fastrand::fill(&mut payload);
        put(root.path(), 7, &payload).unwrap();
        assert!(python(copy_and_save, root.path()).status().unwrap().success());

        let folders = ["000001-step-7", "000002-step-7"].map(|name| root.path().join(name));
        let manifests = folders.each_ref().map(|each| fs::read(each.join(MANIFEST)));
        assert_eq!(manifests[0].as_ref().unwrap(), manifests[1].as_ref().unwrap());
        fs::remove_dir_all(&folders[0]).unwrap();
        assert!(load(root.path()).unwrap().files["model.bin"] == payload, "{size} bytes");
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

    put(root.path(), 1, b"one").unwrap();
    assert_eq!(names(root.path())[..2], staged);
    rival.kill().unwrap();
    rival.wait().unwrap();
    put(root.path(), 2, b"two").unwrap();
    put(root.path(), 3, b"three").unwrap();
    assert_eq!(names(root.path()), ["000002-step-2", "000003-step-3"]);
}

#[test]
fn a_load_falls_back_and_tells_no_checkpoint_from_all_damaged() {
    let root = tempdir().unwrap();
    assert_eq!(load(root.path()).unwrap_err().kind(), ErrorKind::NotFound);
    put(root.path(), 1, b"one").unwrap();
    put(root.path(), 2, b"two").unwrap();

    fs::write(root.path().join("000002-step-2/model.bin"), "too").unwrap();
    let loaded = load(root.path()).unwrap();
    assert_eq!(loaded.files["model.bin"], b"one");
    let changed = "000002-step-2/model.bin: changed (its checksum differs)";
    assert_eq!(loaded.passed_over, [changed]);

    fs::write(root.path().join("000001-step-1/model.bin"), "o").unwrap();
    let error = load(root.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("short (1 bytes, not 3)"), "{error}");
}

#[test]
fn a_name_never_leads_outside() {
    let root = tempdir().unwrap();
    let refused = save(root.path(), 1, KEEP, &[("../model.bin", b"one")]).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);

    put(root.path(), 1, b"one").unwrap();
    let folder = root.path().join("000001-step-1");
    let outside = root.path().join("model.bin");
    fs::write(&outside, "one").unwrap();
    symlink(root.path(), folder.join("link")).unwrap();
    let manifest = fs::read_to_string(folder.join(MANIFEST)).unwrap();
    for name in ["../model.bin", outside.to_str().unwrap(), "link/model.bin"] {
        fs::write(folder.join(MANIFEST), manifest.replace("model.bin", name)).unwrap();
        let error = load(root.path()).unwrap_err().to_string();
        assert!(error.contains("side the checkpoint"), "{error}");
    }
}
