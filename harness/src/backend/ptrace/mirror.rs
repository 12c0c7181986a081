//! The real folder that stands for the live disk.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{Whence, lseek};
use parking_lot::Mutex;

use super::open_files::OpenFiles;
use crate::disk::{Content, Disk, Ino, Inode, Node, PAGE, PIECE, ROOT, empty_folder};
use crate::live::{Live, WriteMode};
use crate::scheduler::Pace;

pub struct Mirror {
    real: PathBuf,
    pub seen_as: PathBuf,
    /// The disk's inode for each real one.
    inodes: Mutex<HashMap<u64, Ino>>,
    /// Files that a process has mapped shared and writable.
    mappings: Mutex<HashMap<Ino, (usize, Arc<File>)>>,
    /// Folders elsewhere that are known not to be links.
    pub plain_folders: Mutex<HashSet<PathBuf>>,
    pub open_files: Mutex<OpenFiles>,
}

impl Mirror {
    pub fn new(real: PathBuf, seen_as: PathBuf) -> Self {
        Self {
            real,
            seen_as,
            inodes: Mutex::default(),
            mappings: Mutex::default(),
            plain_folders: Mutex::default(),
            open_files: Mutex::default(),
        }
    }

    pub fn reset(&self, disk: &Disk) -> io::Result<()> {
        self.mappings.lock().clear();
        self.inodes.lock().clear();
        *self.open_files.lock() = OpenFiles::default();
        empty_folder(&self.real)?;
        disk.export(ROOT, &self.real)?;
        self.learn_path(Path::new(""), ROOT);
        disk.walk(ROOT).into_iter().for_each(|(path, ino, _)| self.learn_path(&path, ino));
        Ok(())
    }

    pub fn learn_path(&self, path: &Path, ino: Ino) {
        if let Ok(found) = fs::symlink_metadata(self.real.join(path)) {
            self.learn(found.ino(), ino);
        }
    }

    pub fn learn(&self, real: u64, ino: Ino) {
        self.inodes.lock().insert(real, ino);
    }

    pub fn ino(&self, real: u64) -> Option<Ino> {
        self.inodes.lock().get(&real).copied()
    }

    pub fn note_mapping(&self, actor: usize, ino: Ino, file: File) {
        self.mappings.lock().insert(ino, (actor, Arc::new(file)));
    }

    pub fn mapped(&self) -> BTreeSet<(usize, Ino)> {
        self.mappings.lock().iter().map(|(ino, (actor, _))| (*actor, *ino)).collect()
    }

    /// Stores into a mapping make no call, so they are found by comparing pages.
    pub fn take_stores(&self, live: &Live, actor: usize, ino: Ino, pace: Pace) {
        let Some((_, file)) = self.mappings.lock().get(&ino).cloned() else { return };
        let Ok(known) = live.disk().content(ino).cloned() else { return };
        for Range { start, end } in maybe_written(&file, &known) {
            let before = known.read(start..end);
            let mut after = before.clone();
            let _ = file.read_exact_at(&mut after, start);
            let pages = before
                .chunks(PAGE as usize)
                .zip(after.chunks(PAGE as usize))
                .zip((start..).step_by(PAGE as usize));
            for ((_, page), offset) in pages.filter(|((before, after), _)| before != after) {
                let mode = WriteMode { mapped: true, ..WriteMode::default() };
                // A failure is the process's death or the end of the run, and is recorded as that.
                let _ = live
                    .enter(actor, pace.clone())
                    .and_then(|mut call| call.write(ino, offset, page, mode));
            }
        }
    }

    /// The first way in which the folder is not as `disk` says.
    pub fn difference(&self, disk: &Disk) -> Option<String> {
        let root = disk.get(ROOT).ok().map(|root| (PathBuf::new(), ROOT, root));
        root.into_iter().chain(disk.walk(ROOT)).find_map(|(path, _, inode)| {
            match differs(&self.real.join(&path), inode) {
                Ok(how) => how.map(|how| format!("{:?} {how}", Path::new("/").join(path))),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => None,
                Err(cause) => {
                    Some(format!("{:?} cannot be read back ({cause})", Path::new("/").join(path)))
                }
            }
        })
    }
}

fn differs(path: &Path, inode: &Inode) -> io::Result<Option<String>> {
    Ok(match &inode.node {
        Node::Folder(folder) => {
            let mut names = fs::read_dir(path)?.filter_map(|item| Some(item.ok()?.file_name()));
            names
                .find(|name| !folder.entries.contains_key(name.as_os_str()))
                .map(|name| format!("holds {name:?}, which no traced call made"))
        }
        Node::File(content) => (!same_bytes(&File::open(path)?, content)?)
            .then(|| "does not hold the bytes that were written to it".into()),
        Node::Symlink(target) => {
            (fs::read_link(path)?.as_os_str() != &**target).then(|| "points elsewhere".into())
        }
        Node::Special => fs::symlink_metadata(path).map(|_| None)?,
    })
}

/// The pieces in which either may have a byte that is not zero. The holes of both can be huge.
fn maybe_written(file: &File, content: &Content) -> Vec<Range<u64>> {
    let piece = PIECE as u64;
    let next_data =
        |from: u64| lseek(file, from as i64, Whence::SeekData).ok().map(|at| at as u64 / piece);
    let real = std::iter::successors(next_data(0), |index| next_data((index + 1) * piece));
    let modelled = content.windows().flat_map(|it| it.start / piece..it.end.div_ceil(piece));
    let pieces = BTreeSet::from_iter(real.chain(modelled)).into_iter();
    let pieces = pieces.map(|index| index * piece..((index + 1) * piece).min(content.len()));
    pieces.filter(|piece| !piece.is_empty()).collect()
}

fn same_bytes(file: &File, content: &Content) -> io::Result<bool> {
    if file.metadata()?.len() != content.len() {
        return Ok(false);
    }
    let mut found = Vec::new();
    for Range { start, end } in maybe_written(file, content) {
        let expected = content.read(start..end);
        found.resize(expected.len(), 0);
        file.read_exact_at(&mut found, start)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
