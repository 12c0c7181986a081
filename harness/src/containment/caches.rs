//! The caches that ordinary programs write to, and stand-ins for them where there is no overlay.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::copy::{copy, is_small};
use super::locate::real_path;
use crate::disk::empty_folder;

/// Each variable that moves a cache, with the cache's place in the home folder if it has one of its
/// own there. The others lie in the user's cache folder or in `TMPDIR` unless they are set.
const CACHES: [(&str, Option<&str>); 16] = [
    ("XDG_CACHE_HOME", Some(".cache")),
    ("CUDA_CACHE_PATH", Some(".nv/ComputeCache")),
    ("TRITON_CACHE_DIR", Some(".triton/cache")),
    ("CUPY_CACHE_DIR", Some(".cupy/kernel_cache")),
    ("CCACHE_DIR", None),
    ("HF_DATASETS_CACHE", None),
    ("HF_HOME", None),
    ("HF_HUB_CACHE", None),
    ("JAX_COMPILATION_CACHE_DIR", None),
    ("MPLCONFIGDIR", None),
    ("NUMBA_CACHE_DIR", None),
    ("PYTHONPYCACHEPREFIX", None),
    ("TORCH_EXTENSIONS_DIR", None),
    ("TORCH_HOME", None),
    ("TORCHINDUCTOR_CACHE_DIR", None),
    ("TRANSFORMERS_CACHE", None),
];

fn place((variable, usual): (&'static str, Option<&str>)) -> Option<(&'static str, PathBuf)> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some((variable, real_path(&set.or_else(|| Some(std::env::home_dir()?.join(usual?)))?)?))
}

/// Each cache's variable, and the real folder.
pub fn caches() -> Vec<(&'static str, PathBuf)> {
    CACHES.into_iter().filter_map(place).collect()
}

pub fn user_cache() -> Option<PathBuf> {
    place(CACHES[0]).map(|(_, folder)| folder)
}

pub fn is_bytecode(path: &Path) -> bool {
    let mut names = path.iter().rev();
    let is_compiled = |name: &std::ffi::OsStr| name.to_string_lossy().contains(".pyc");
    names.next().is_some_and(|name| {
        name == "__pycache__" || is_compiled(name) && names.next() == Some("__pycache__".as_ref())
    })
}

/// Folders that show what the real caches hold, such as downloaded models, and take new files.
///
/// Each begins as links to the real cache's entries. Before a write goes through such a link, it is
/// replaced: by a copy if it leads to a file, and by a folder of more links if it leads to a folder.
pub struct StandIns {
    folder: PathBuf,
    /// For each variable, the folder that its stand-in shows.
    shown: Vec<(&'static str, PathBuf)>,
    links: HashSet<PathBuf>,
    pub is_changed: bool,
}

impl StandIns {
    pub fn new(folder: PathBuf, shown: Vec<(&'static str, PathBuf)>) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let mut stand_ins = Self { folder, shown, links: HashSet::new(), is_changed: false };
        stand_ins.reset()?;
        Ok(stand_ins)
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.shown.iter().map(|(variable, _)| *variable)
    }

    /// Discards all changes.
    pub fn reset(&mut self) -> io::Result<()> {
        empty_folder(&self.folder)?;
        self.links.clear();
        self.is_changed = false;
        for (variable, real) in self.shown.clone() {
            self.show(&real, &self.folder.join(variable))?;
        }
        Ok(())
    }

    /// Makes the changes so far a part of what is shown from now on, by moving them to `kept`.
    pub fn keep_in(&mut self, kept: &Path) -> io::Result<()> {
        fs::rename(&self.folder, kept)?;
        fs::create_dir(&self.folder)?;
        self.shown.iter_mut().for_each(|(variable, shown)| *shown = kept.join(variable));
        self.reset()
    }

    fn show(&mut self, real: &Path, stand_in: &Path) -> io::Result<()> {
        fs::create_dir(stand_in)?;
        for entry in fs::read_dir(real).into_iter().flatten().flatten() {
            let link = stand_in.join(entry.file_name());
            symlink(entry.path(), &link)?;
            self.links.insert(link);
        }
        Ok(())
    }

    /// Replaces the link at the relative path `link`, if it is one of those. Says whether it has.
    pub fn open_up(&mut self, link: &Path) -> bool {
        let link = self.folder.join(link);
        let Some(real) = self.links.take(&link).and_then(|it| it.canonicalize().ok()) else {
            return false;
        };
        self.is_changed = true;
        if real.is_dir() {
            fs::remove_file(&link).and_then(|()| self.show(&real, &link)).is_ok()
        } else {
            is_small(&real) && copy(&real, &link).is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_shows_the_real_cache_and_keeps_writes_from_it() {
        let top = tempfile::tempdir().unwrap();
        let [real, folder] = ["real", "stand-ins"].map(|name| top.path().join(name));
        fs::create_dir_all(real.join("hub")).unwrap();
        fs::write(real.join("hub/lock"), "real").unwrap();
        let mut stand_ins = StandIns::new(folder.clone(), vec![("CACHE", real.clone())]).unwrap();
        let lock = folder.join("CACHE/hub/lock");
        let write = |stand_ins: &mut StandIns, text| {
            assert!(
                ["CACHE/hub", "CACHE/hub/lock"].iter().all(|it| stand_ins.open_up(it.as_ref()))
            );
            fs::write(&lock, text).unwrap();
        };
        assert_eq!(fs::read_to_string(&lock).unwrap(), "real");

        write(&mut stand_ins, "first");
        stand_ins.keep_in(&top.path().join("kept")).unwrap();
        write(&mut stand_ins, "second");
        stand_ins.reset().unwrap();

        assert_eq!(fs::read_to_string(&lock).unwrap(), "first");
        assert_eq!(fs::read_to_string(real.join("hub/lock")).unwrap(), "real");
    }

    #[test]
    fn only_what_python_compiles_is_bytecode() {
        for path in ["/a/__pycache__", "/a/__pycache__/m.cpython-311.pyc.1402"] {
            assert!(is_bytecode(Path::new(path)), "{path}");
        }
        for path in ["/a/__pycache__/notes.txt", "/a/m.pyc"] {
            assert!(!is_bytecode(Path::new(path)), "{path}");
        }
    }
}
