//! The save and the load of a blueprint. Without its flaw, each holds all six guarantees.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::blueprint::Flaw::*;
use super::blueprint::{Blueprint, Flaw, Shape};
use super::noise::unseeded;

const POINTER: &str = "latest";
const TEMP: &str = "tmp-";
const STEP: &str = "step-";
/// A checksum of all that follows it, and the version.
const HEADER: usize = 16;

fn sealed(version: u64, bytes: &[u8]) -> Vec<u8> {
    let body = [&version.to_le_bytes(), bytes].concat();
    [&xxh3_64(&body).to_le_bytes()[..], &body].concat()
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The rest of each name in `dir` that starts with `prefix`.
fn named(dir: &Path, prefix: &str) -> io::Result<Vec<String>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let names: Vec<String> = names.collect::<io::Result<_>>()?;
    Ok(names.iter().filter_map(|name| Some(name.strip_prefix(prefix)?.into())).collect())
}

fn steps(dir: &Path) -> io::Result<Vec<u64>> {
    Ok(named(dir, STEP)?.iter().filter_map(|step| step.parse().ok()).collect())
}

impl Blueprint {
    pub fn save(&self, dir: &Path, version: u64, payload: &[u8]) -> io::Result<()> {
        let lock = File::options().create(true).append(true).open(dir.join("lock"))?;
        if !self.has(SharesTempName) {
            lock.lock()?;
        }
        self.noise.before_save(dir, version)?;
        self.clear_leftovers(dir)?;
        let part = |index: usize| {
            let [start, end] = [index, index + 1].map(|at| at * payload.len() / self.parts);
            sealed(version, &payload[start..end])
        };
        match self.shape {
            Shape::File => (0..self.parts).try_for_each(|at| self.replace(dir, at, &part(at)))?,
            Shape::Folders | Shape::Pointer => self.add_folder(dir, version, part)?,
        }
        self.noise.log(dir, "saved");
        Ok(())
    }

    fn clear_leftovers(&self, dir: &Path) -> io::Result<()> {
        if self.has(TripsOverItsTemp) || self.has(SharesTempName) {
            return Ok(());
        }
        let leftovers = named(dir, TEMP)?;
        // It keeps the two newest folders, whole or not.
        if self.has(CountsFailedSaves) && leftovers.len() < 2 {
            return Ok(());
        } else if self.has(CountsFailedSaves) {
            self.prune(dir, u64::MAX)?;
        }
        for rest in leftovers {
            if self.has(RecoveryRemovesCheckpoint) {
                remove(&dir.join("part-0"))?;
            }
            remove(&dir.join(format!("{TEMP}{rest}")))?;
        }
        Ok(())
    }

    fn temp(&self, dir: &Path) -> PathBuf {
        let rest = if self.random_temp { unseeded().u32(..) } else { 0 };
        dir.join(format!("{TEMP}{rest:08x}"))
    }

    /// `part` is `None` for the pointer.
    fn write(&self, path: &Path, part: Option<usize>, bytes: &[u8]) -> io::Result<()> {
        let has = |flaw: Flaw| self.has(flaw) && part == Some(self.flawed_part);
        let mut file =
            if self.has(TripsOverItsTemp) { File::create_new(path) } else { File::create(path) }?;
        if has(IgnoresShortWrite) {
            let _ = file.write(bytes)?;
        } else {
            let mut pieces = bytes.chunks(bytes.len().div_ceil(2));
            let written = pieces.try_for_each(|piece| file.write_all(piece));
            written.or_else(|error| if has(SwallowsWriteError) { Ok(()) } else { Err(error) })?;
        }
        let synced = if has(SkipsFileSync) { Ok(()) } else { file.sync_all() };
        synced.or_else(|error| if has(SwallowsSyncError) { Ok(()) } else { Err(error) })
    }

    fn commit(&self, dir: &Path, temp: &Path, name: &str, is_last: bool) -> io::Result<()> {
        fs::rename(temp, dir.join(name))?;
        if is_last && self.has(SkipsFolderSync) { Ok(()) } else { sync(dir) }
    }

    fn replace(&self, dir: &Path, part: usize, bytes: &[u8]) -> io::Result<()> {
        let (name, temp) = (format!("part-{part}"), self.temp(dir));
        let path = dir.join(&name);
        if self.has(WritesInPlace) {
            return self.write(&path, Some(part), bytes).and_then(|()| sync(dir));
        }
        self.write(&temp, Some(part), bytes)?;
        if self.has(RemovesFirst) {
            remove(&path)?;
        } else if self.has(MovesAside) && path.try_exists()? {
            fs::rename(&path, dir.join("previous"))?;
        }
        self.commit(dir, &temp, &name, true)
    }

    fn add_folder(
        &self,
        dir: &Path,
        version: u64,
        part: impl Fn(usize) -> Vec<u8>,
    ) -> io::Result<()> {
        let name = format!("{STEP}{version}");
        let point = || {
            let temp = self.temp(dir);
            self.write(&temp, None, &sealed(version, name.as_bytes()))?;
            self.commit(dir, &temp, POINTER, true)
        };
        if self.has(PrunesFirst) {
            self.prune(dir, version)?;
        } else if self.has(PointsFirst) {
            point()?;
        }
        let is_in_place = self.has(FinalNameFirst) || self.has(SkipsExistingParts);
        let folder = if is_in_place { dir.join(&name) } else { self.temp(dir) };
        if !self.has(SkipsExistingParts) {
            // A save that was cut off before it could point there has left this.
            remove(&dir.join(&name))?;
        }
        if !self.has(SkipsExistingParts) || !folder.try_exists()? {
            fs::create_dir(&folder)?;
        }
        for index in self.noise.order(self.parts) {
            let path = folder.join(format!("part-{index}"));
            if !(self.has(SkipsExistingParts) && path.try_exists()?) {
                self.write(&path, Some(index), &part(index))?;
            }
        }
        sync(&folder)?;
        self.commit(dir, &folder, &name, self.shape == Shape::Folders)?;
        if self.shape == Shape::Pointer && !self.has(PointsFirst) {
            point()?;
        }
        // Without the last sync, removing the old checkpoint would be a second flaw.
        if self.has(SkipsFolderSync) { Ok(()) } else { self.prune(dir, version) }
    }

    fn prune(&self, dir: &Path, version: u64) -> io::Result<()> {
        let mut older = steps(dir)?;
        // As text, the steps 8, 9 and 10 are in the wrong order.
        let last_by_text = older.iter().copied().max_by_key(|step| (step + 7).to_string());
        older.retain(|step| {
            if self.has(PrunesByText) { Some(*step) != last_by_text } else { *step < version }
        });
        older.into_iter().try_for_each(|step| remove(&dir.join(format!("{STEP}{step}"))))
    }

    pub fn load(&self, dir: &Path) -> io::Result<Option<Vec<u8>>> {
        self.noise.before_load(dir);
        let lock = File::open(dir.join("lock"));
        if let Some(lock) = lock.as_ref().ok().filter(|_| !self.has(PrunesUnderReader)) {
            lock.lock_shared()?;
        }
        match self.read(dir) {
            Err(error) if error.kind() == ErrorKind::InvalidData && self.has(StartsAfresh) => {
                Ok(None)
            }
            read => read,
        }
    }

    fn read(&self, dir: &Path) -> io::Result<Option<Vec<u8>>> {
        let folder = match self.shape {
            Shape::File => dir.join("part-0").try_exists()?.then(|| dir.into()),
            Shape::Folders => {
                steps(dir)?.iter().max().map(|step| dir.join(format!("{STEP}{step}")))
            }
            Shape::Pointer if !dir.join(POINTER).try_exists()? => None,
            Shape::Pointer => Some(dir.join(&*String::from_utf8_lossy(&self.unseal(
                &dir.join(POINTER),
                None,
                None,
            )?))),
        };
        let Some(folder) = folder else { return Ok(None) };
        let step =
            folder.file_name().and_then(|name| name.to_str()?.strip_prefix(STEP)?.parse().ok());
        let part = |index| self.unseal(&folder.join(format!("part-{index}")), Some(index), step);
        Ok(Some((0..self.parts).map(part).collect::<io::Result<Vec<_>>>()?.concat()))
    }

    fn unseal(&self, path: &Path, part: Option<usize>, step: Option<u64>) -> io::Result<Vec<u8>> {
        let bytes = fs::read(path)?;
        let trusts = self.has(SkipsChecksum) && part == Some(self.flawed_part);
        let is_whole = |bytes: &[u8]| {
            let is_of_step = step.is_none_or(|step| bytes[8..HEADER] == step.to_le_bytes());
            trusts || is_of_step && bytes[..8] == xxh3_64(&bytes[8..]).to_le_bytes()
        };
        match bytes.get(HEADER..) {
            Some(body) if is_whole(&bytes) => Ok(body.into()),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "a file is damaged")),
        }
    }
}
