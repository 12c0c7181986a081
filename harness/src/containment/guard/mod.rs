//! A cell's guard. It is shown each call that a [`Watch`] names, and prepares each run.

mod files;
mod network;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libc::c_long;
use nix::errno::Errno;
use parking_lot::Mutex;

pub use files::remove_shared_memory;
use network::is_socket_call;

use super::attempts::{Attempts, Ending};
use super::caches::{StandIns, caches};
use super::calls::{Watch, asks_to_write, changes_a_file};
use super::copy::{copy, mark_as_removed};
use super::effect::Effect;
use super::locate::{SHARED_MEMORY, Sight, below, nearest_folder};
use super::needs::{Need, Needs};
use super::view::View;
use super::{Containment, Writes};
use crate::disk::empty_folder;
use crate::live::Live;
use crate::syscall::{Look, Place, Syscall, Tracee, decode};

/// In a cell's folder.
const STAND_INS: &str = "caches";
/// In the sandbox's folder, where no run may write: what runs have left for later ones.
const KEPT: &str = "kept";

/// Where a guard's cell is.
pub struct Premises {
    /// The cell's folder, and the path at which its processes find that.
    pub own: PathBuf,
    pub seen: PathBuf,
    /// Where they find the disk.
    pub disk: PathBuf,
    pub has_views: bool,
}

pub struct Guard {
    pub(super) shared: Arc<Containment>,
    pub(super) premises: Premises,
    pub watch: Watch,
    live: Arc<Live>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub attempts: Attempts,
    pub viewed: Viewed,
    pub stand_ins: Option<StandIns>,
    /// What the run has made in the real shared memory.
    pub made: Vec<PathBuf>,
    /// Whether the run was told to keep its bytecode in the scratch folder.
    pub moves_bytecode: bool,
    /// What the cell's warm workers wrote as they imported, which their forks must see.
    imports: Vec<PathBuf>,
    has_kept_caches: bool,
    /// Where savecheck itself listens for the cell, on the loopback.
    pub open_port: Option<u16>,
    /// How many folders it has named.
    folders: usize,
}

/// The view that the cell has now.
#[derive(Default)]
pub(super) struct Viewed {
    pub needs: Needs,
    pub writable: Vec<PathBuf>,
    layers: Vec<PathBuf>,
    /// The folder of its changes, unless a worker still lives in it.
    changes: Option<PathBuf>,
    /// Its root, while nothing has been written to it.
    root: Option<OwnedFd>,
}

/// One call that the guard looks at.
pub(super) struct Inspection<'a> {
    pub guard: &'a Guard,
    pub state: &'a mut State,
    pub sight: Sight<'a>,
}

impl Guard {
    pub fn new(shared: Arc<Containment>, premises: Premises, live: Arc<Live>) -> io::Result<Self> {
        fs::create_dir_all(shared.scratch.join(KEPT))?;
        let mut state = State::default();
        if shared.writes == Writes::Refused {
            let mut caches = caches();
            caches.retain(|(_, real)| !shared.permits.allows(real));
            state.stand_ins = Some(StandIns::new(premises.own.join(STAND_INS), caches)?);
        }
        Ok(Self { watch: shared.watch(), shared, premises, live, state: state.into() })
    }

    pub fn open_port(&self, port: u16) {
        self.state.lock().open_port = Some(port);
    }

    pub(super) fn stand_ins_as_seen(&self) -> PathBuf {
        self.premises.seen.join(STAND_INS)
    }

    pub(super) fn is_scratch(&self, path: &Path) -> bool {
        path.strip_prefix(&self.shared.scratch).is_ok_and(|inside| !inside.starts_with(KEPT))
    }

    /// Whether a call goes on to the kernel, has succeeded without it, or fails. The thread waits meanwhile.
    pub fn check(
        &self,
        tracee: Tracee,
        number: c_long,
        arguments: [u64; 6],
    ) -> Result<bool, Errno> {
        let call = match number {
            // Its flags are in a structure, and begin it.
            libc::SYS_openat2 => {
                let [from, path, how, ..] = arguments;
                decode(libc::SYS_openat, [from, path, tracee.words(how, 1)?[0], 0, 0, 0])
            }
            _ => decode(number, arguments),
        };
        let matters =
            |call: &Syscall| self.watch.files && (changes_a_file(call) || asks_to_write(call));
        if !self.watch.is_needed() || call.as_ref().is_some_and(|it| !matters(it)) {
            return Ok(true);
        }
        let sight = Sight { tracee, live: &self.live, disk: &self.premises.disk };
        let mut inspection = Inspection { guard: self, state: &mut self.state.lock(), sight };
        match call {
            Some(Syscall::Look(place, Look::Access(mode))) => {
                return Ok(!inspection.would_cover(place, mode));
            }
            Some(call) => inspection.file_call(call)?,
            None if is_socket_call(number) => inspection.socket_call(number, arguments)?,
            None if number == libc::SYS_ioctl => inspection
                .at(Place { from: arguments[0] as i32, path: None, follow: true }, Effect::Alter)?,
            None => inspection.state.attempts.has_ring |= number == libc::SYS_io_uring_setup,
        }
        Ok(true)
    }

    /// Whether the run must be given up, and started again.
    pub fn is_in_vain(&self) -> bool {
        self.state.lock().attempts.is_in_vain
    }

    /// Gets ready for a run. If that needs another view, `enter` is to make it and give its root.
    /// A run of `forks` sees what their workers wrote.
    pub fn begin(
        &self,
        forks: bool,
        enter: impl FnOnce(View) -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let (needs, mut state) = (self.shared.needs.lock().clone(), self.state.lock());
        state.attempts = Attempts::default();
        state.moves_bytecode = self.shared.moves_bytecode.load(Relaxed);
        let imports = state.imports.iter().filter(|_| forks);
        let layers: Vec<_> = imports.chain(&needs.kept_caches).cloned().collect();
        let Viewed { needs: met, layers: shown, root, .. } = &state.viewed;
        if !self.premises.has_views
            || root.is_some() && met.edition() == needs.edition() && *shown == layers
        {
            return Ok(());
        }
        let view = self.view(&needs, layers, self.new_folder(&mut state, &self.premises.own));
        // Init's own calls may be shown to the guard.
        drop(state);
        let View { writable, layers, changes, .. } = view.clone();
        let root = Some(enter(view)?);
        let viewed = Viewed { needs, writable, layers, changes: Some(changes), root };
        let old = std::mem::replace(&mut self.state.lock().viewed, viewed).changes;
        old.map_or(Ok(()), |old| empty_folder(&old).and_then(|()| fs::remove_dir(old)).or(Ok(())))
    }

    fn new_folder(&self, state: &mut State, within: &Path) -> PathBuf {
        state.folders += 1;
        let cell = self.premises.own.file_name().unwrap_or_default().display();
        within.join(format!("{cell}-{}", state.folders))
    }

    fn view(&self, needs: &Needs, layers: Vec<PathBuf>, changes: PathBuf) -> View {
        let Containment { permits, scratch, relocation, writes, .. } = &*self.shared;
        let mut view = View { relocation: relocation.clone(), changes, ..View::default() };
        if *writes != Writes::Discarded {
            return view;
        }
        let writable = permits.writable.iter().filter(|path| path.exists()).cloned();
        view.writable = writable.chain([scratch.clone(), "/proc".into()]).collect();
        view.writable.sort();
        view.writable.dedup_by(|path, above| path.starts_with(above));
        for need in &needs.all {
            match need {
                Need::Folder(folder) => view.folders.push(nearest_folder(folder).into()),
                Need::Copy(path) if path.symlink_metadata().is_ok() => {
                    view.folders.extend(path.parent().map(Into::into));
                    view.copies.push(path.clone());
                }
                Need::Copy(_) | Need::Allowed(_) => {}
            }
        }
        view.folders.retain(|folder| !permits.allows(folder));
        View { protects: true, layers, ..view }
    }

    /// The variables that the run's processes get.
    pub fn variables(&self) -> Vec<(String, String)> {
        let state = self.state.lock();
        let caches = state.stand_ins.iter().flat_map(StandIns::variables);
        let caches = caches.map(|name| (name, self.stand_ins_as_seen().join(name)));
        let bytecode = ("PYTHONPYCACHEPREFIX", self.shared.scratch.join("bytecode"));
        let all = caches.chain(state.moves_bytecode.then_some(bytecode));
        all.map(|(name, folder)| (name.into(), folder.display().to_string())).collect()
    }

    /// Ends a run whose processes are gone. `is_plain` if it met no fault. `was_watched` unless the
    /// host has kept its calls from the guard.
    pub fn end(&self, ending: Ending, is_plain: bool, was_watched: bool) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let attempts = self.report(state, ending);
        let is_first = ending == Ending::Succeeded && is_plain && !attempts.is_in_vain;
        let kept = self.new_folder(state, &self.shared.scratch.join(KEPT));
        if let Some(stand_ins) = state.stand_ins.as_mut().filter(|it| it.is_changed) {
            match is_first && !std::mem::replace(&mut state.has_kept_caches, true) {
                true => stand_ins.keep_in(&kept)?,
                false => stand_ins.reset()?,
            }
        }
        if is_first && !attempts.written.is_empty() {
            let (caches, mut needs) = (caches(), self.shared.needs.lock());
            let is_cache = |path: &&PathBuf| caches.iter().any(|(_, it)| path.starts_with(it));
            let mut written = attempts.written.iter().filter(is_cache).peekable();
            if needs.kept_caches.is_none() && written.peek().is_some() {
                state.viewed.keep(written, &kept)?;
                needs.kept_caches = Some(kept);
            }
        }
        if !attempts.written.is_empty() || attempts.has_ring || !was_watched && self.watch.files {
            state.viewed.root = None;
        }
        if !std::mem::take(&mut state.made).is_empty() {
            remove_shared_memory(&self.premises.own);
        }
        Ok(())
    }

    /// Ends the start of a worker, which goes on living in the present view.
    pub fn end_imports(&self) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let attempts = self.report(state, Ending::Succeeded);
        let kept = self.new_folder(state, &self.shared.scratch.join(KEPT));
        if let Some(stand_ins) = state.stand_ins.as_mut().filter(|it| it.is_changed) {
            stand_ins.keep_in(&kept)?;
        }
        if !attempts.written.is_empty() {
            state.viewed.keep(&attempts.written, &kept)?;
            state.imports.insert(0, kept);
        }
        (state.viewed.root, state.viewed.changes) = (None, None);
        Ok(())
    }

    /// Takes the run's attempts, and adds them to those of the whole check.
    fn report(&self, state: &mut State, ending: Ending) -> Attempts {
        let attempts = std::mem::take(&mut state.attempts);
        let is_real = |path: &Path| path.symlink_metadata().is_ok();
        // A temporary file is not worth naming, and nor is new shared memory.
        let is_left = |path: &Path| state.viewed.reach(path).is_some_and(|it| is_real(&it));
        let named = attempts.written.iter().filter(|path| match path.starts_with(SHARED_MEMORY) {
            true => is_real(path) && *path != Path::new(SHARED_MEMORY),
            false => is_real(path) || is_left(path),
        });
        if !attempts.is_in_vain {
            self.shared.outside.lock().add(&attempts, named.cloned().collect(), ending);
        }
        attempts
    }
}

impl Viewed {
    /// The path by which savecheck reaches what the view has at `path`.
    fn reach(&self, path: &Path) -> Option<PathBuf> {
        let root = format!("/proc/self/fd/{}", self.root.as_ref()?.as_raw_fd());
        Some(below(root.as_ref(), path))
    }

    /// Makes a `layer` that shows `paths` as they are in the view.
    fn keep<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a PathBuf>,
        layer: &Path,
    ) -> io::Result<()> {
        let mut copied = BTreeSet::<&Path>::new();
        for path in paths {
            let (Some(now), kept) = (self.reach(path), below(layer, path)) else { continue };
            let is_real_folder = path.is_dir() && now.is_dir();
            if is_real_folder || path.ancestors().any(|above| copied.contains(above)) {
                continue;
            } else if now.symlink_metadata().is_ok() {
                copy(&now, &kept)?;
            } else if path.symlink_metadata().is_ok() {
                kept.parent().map_or(Ok(()), fs::create_dir_all)?;
                mark_as_removed(&kept)?;
            }
            copied.insert(path);
        }
        Ok(())
    }
}
