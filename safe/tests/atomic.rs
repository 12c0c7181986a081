//! `atomic` on a real filesystem, and writers that leave less than they think.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::thread;

use savecheck_safe::{Error, Store, atomic};
use tempfile::tempdir;

const OLD: [&str; 4] = ["config", "shards/0", "shards/1", "checkpoint-2/model"];
const NEW: [&str; 3] = ["config", "shards/0", "tokenizer/words"];

fn write(folder: &Path, names: &[&str], text: &str) -> io::Result<()> {
    names.iter().map(|name| folder.join(name)).try_for_each(|path| {
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, text)
    })
}

fn tree(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(tree(&entry.path()).into_iter().map(|(k, v)| (format!("{name}/{k}"), v)));
        } else {
            found.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    found
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

#[test]
fn a_file_keeps_its_name_and_mode_and_a_link_is_followed() {
    let top = tempdir().unwrap();
    let (file, link) = (top.path().join("blob"), top.path().join("model.bin"));
    symlink("blob", &link).unwrap();
    atomic(&link, |temp| fs::write(temp, "first")).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    let seen = atomic(&link, |temp| {
        assert!(temp.ends_with("model.bin"));
        fs::write(temp, "second").and_then(|()| fs::read_to_string(&file))
    });
    assert_eq!((&*seen.unwrap(), link.is_symlink(), mode(&file)), ("first", true, 0o640));
    assert_eq!(Vec::from_iter(tree(top.path()).into_values()), ["second", "second"]);
}

#[test]
fn a_folder_stays_the_same_folder_and_keeps_what_is_not_written_again() {
    let (top, wanted) = (tempdir().unwrap(), tempdir().unwrap());
    let model = top.path().join("made/model");
    atomic(&model, |temp| write(temp, &OLD, "old")).unwrap();
    fs::set_permissions(model.join("shards"), Permissions::from_mode(0o700)).unwrap();
    let inode = model.metadata().unwrap().ino();
    atomic(&model, |temp| write(temp, &NEW, "new")).unwrap();
    write(wanted.path(), &OLD, "old").and(write(wanted.path(), &NEW, "new")).unwrap();
    assert_eq!(tree(&model), tree(wanted.path()));
    assert_eq!((model.metadata().unwrap().ino(), mode(&model.join("shards"))), (inode, 0o700));
    assert_eq!(fs::read_dir(top.path().join("made")).unwrap().count(), 1);
}

#[test]
fn rivals_leave_one_whole_version() {
    let top = tempdir().unwrap();
    let model = &top.path().join("model");
    for _ in 0..5 {
        thread::scope(|scope| {
            for text in ["a", "b", "c"] {
                scope.spawn(move || atomic(model, |temp| write(temp, &NEW, text)).unwrap());
            }
        });
        let texts = Vec::from_iter(tree(top.path()).into_values());
        assert_eq!(texts, vec![texts[0].clone(); NEW.len()]);
    }
}

#[test]
fn a_save_that_fails_changes_nothing() {
    type Writer = fn(&Path) -> io::Result<()>;
    let top = tempdir().unwrap();
    write(top.path(), &OLD, "old").unwrap();
    symlink("disk/model", top.path().join("link")).unwrap();
    let failures: [(&str, Writer, &str); 7] = [
        ("shards", |temp| write(temp, &["0"], "new").and(Err(io::Error::other("mine"))), "mine"),
        ("shards", |_| Ok(()), "no regular file"),
        ("shards", |temp| write(temp, &["0/below"], "new"), "only one is a folder"),
        ("config", |temp| fs::write(temp.with_extension("npy"), "new"), "config.npy"),
        ("config", |temp| File::create(temp).map(std::mem::forget), "still open"),
        ("link", |_| Ok(()), "mounted"),
        ("link/below", |_| Ok(()), "mounted"),
    ];
    for (name, writer, message) in failures {
        let error = atomic(top.path().join(name), writer).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    fs::remove_file(top.path().join("link")).unwrap();
    assert_eq!(Vec::from_iter(tree(top.path()).into_values()), ["old"; 4]);
    assert!(matches!(atomic("s3://bucket/model", |_| Ok(())), Err(Error::Url(_))));
}

#[test]
fn a_file_that_is_shorter_than_it_says_fails_a_save_of_either_kind() {
    let framed = |start: &[u8], width: usize, header: &str| {
        [start, &header.len().to_le_bytes()[..width], header.as_bytes(), &[7; 24]].concat()
    };
    let array = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n";
    let tensors = r#"{"__metadata__":{},"a":{"dtype":"U8","shape":[24],"data_offsets":[0,24]}}"#;
    let files = [
        ("a.npy", framed(b"\x93NUMPY\x01\x00", 2, array)),
        ("two", framed(b"\x93NUMPY\x02\x00", 4, array).repeat(2)),
        ("a.safetensors", framed(b"", 8, tensors)),
        ("0.pt", [&b"PK\x03\x04 records PK\x05\x06"[..], &[0; 16], b"\x02\x00hi"].concat()),
    ];
    let top = tempdir().unwrap();
    let store = Store::new(top.path().join("store"));
    for (name, data) in files {
        for len in [10, data.len() - 30, data.len() - 1, data.len()] {
            let saves = [
                atomic(top.path().join(name), |temp| fs::write(temp, &data[..len])),
                store.save(1, |draft| fs::write(draft.folder().join(name), &data[..len])).map(drop),
            ];
            assert_eq!(saves.map(|it| it.is_ok()), [len == data.len(); 2], "{name}, {len}");
        }
    }
    atomic(top.path().join("a.pt.000"), |temp| fs::write(temp, b"PK\x03\x04")).unwrap();
    let open = store.save(1, |draft| File::create(draft.folder().join("a")).map(std::mem::forget));
    assert!(open.unwrap_err().to_string().contains("still open"));
}
