//! Cuts a trace into the units that reach storage independently, and works out what ties them.

use std::collections::HashMap;
use std::ops::Range;

use super::model::Rules;
use super::{Model, Moment};
use crate::disk::{Change, Disk, Entry, Ino, Op, Paths, SyncScope, Trace};

/// One change, or one run of writes to consecutive bytes of a file.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Indices of its first and last event.
    pub first: usize,
    pub last: usize,
    pub ino: Ino,
    /// The bytes that it writes, if it is a run of writes.
    pub range: Option<Range<u64>>,
    /// The length of the file before it.
    pub old_len: u64,
    /// The event that forces it to storage.
    pub forced_by: Option<usize>,
    /// Earlier units that are stored whenever it is.
    pub needs: Vec<usize>,
}

pub struct Units<'a> {
    pub trace: &'a Trace,
    pub model: Model,
    pub all: Vec<Unit>,
}

impl<'a> Units<'a> {
    pub fn new(trace: &'a Trace, model: Model) -> Self {
        let mut cutter = Cutter::new(trace, model.rules());
        (0..trace.events.len()).for_each(|index| cutter.step(index));
        Self { trace, model, all: cutter.units }
    }

    /// The units begun and not yet forced at `moment`, as indices into `all`.
    pub fn pending(&self, moment: Moment) -> Vec<usize> {
        let begun = moment.begun(self.trace);
        let started = self.all.iter().enumerate().take_while(|(_, unit)| unit.first < begun);
        started.filter(|(_, unit)| !self.is_forced(unit, moment)).map(|(index, _)| index).collect()
    }

    pub fn is_forced(&self, unit: &Unit, moment: Moment) -> bool {
        unit.forced_by.is_some_and(|event| event < moment.completed(self.trace))
    }

    /// The last moment at which `unit` can still be lost.
    pub fn deadline(&self, unit: &Unit) -> Moment {
        unit.forced_by.map_or(Moment::End, Moment::before)
    }

    /// For each unit, whether it is lost at `moment` if those that start at the events `lost` are.
    /// What is forced stays whatever `lost` says, so a crash recorded before a fix is still fair.
    pub fn losses(&self, moment: Moment, lost: &[usize]) -> Vec<bool> {
        let mut losses = Vec::with_capacity(self.all.len());
        for unit in &self.all {
            let chosen = lost.binary_search(&unit.first).is_ok()
                || unit.needs.iter().any(|&need| losses[need]);
            losses.push(chosen && !self.is_forced(unit, moment));
        }
        losses
    }
}

struct Cutter<'a> {
    trace: &'a Trace,
    rules: Rules,
    disk: Disk,
    paths: Paths,
    units: Vec<Unit>,
    /// Whether the last unit is a run that a further write can extend.
    run_is_open: bool,
    /// Units on an inode's own content and attributes, since it was last synced whole.
    on_inode: HashMap<Ino, Vec<usize>>,
    /// Units on the names in a folder.
    in_folder: HashMap<Ino, Vec<usize>>,
    last_on_entry: HashMap<Entry, usize>,
    last_folder_move: Option<usize>,
    last_metadata: Option<usize>,
}

impl<'a> Cutter<'a> {
    fn new(trace: &'a Trace, rules: Rules) -> Self {
        Self {
            trace,
            rules,
            disk: trace.base.clone(),
            paths: Paths::new(&trace.base),
            units: Vec::new(),
            run_is_open: false,
            on_inode: HashMap::new(),
            in_folder: HashMap::new(),
            last_on_entry: HashMap::new(),
            last_folder_move: None,
            last_metadata: None,
        }
    }

    fn step(&mut self, index: usize) {
        let event = &self.trace.events[index];
        match &event.op {
            Op::Change(change) => {
                if !self.extend_run(index, change) {
                    self.add_unit(index, change);
                }
                self.disk.apply(change, event.time);
                self.paths.follow(change);
            }
            Op::Sync { ino, scope } => self.sync(index, *ino, *scope),
            Op::Close { ino } if self.rules.server => self.sync(index, *ino, SyncScope::Whole),
            Op::SyncAll => self.force((0..self.units.len()).collect(), index),
            _ => {}
        }
    }

    fn extend_run(&mut self, index: usize, change: &Change) -> bool {
        let events = &self.trace.events;
        let (Change::Write(write), Some(run), true) =
            (change, self.units.last_mut(), self.run_is_open)
        else {
            return false;
        };
        let synchronous = matches!(
            events.get(index + 1).map(|next| &next.op),
            Some(Op::Sync { scope: SyncScope::LastWrite, .. })
        );
        let alike =
            run.ino == write.ino && events[run.last].doomed == events[index].doomed && !synchronous;
        match &mut run.range {
            Some(range) if alike && range.end == write.offset => {
                range.end = write.range().end;
                run.last = index;
                true
            }
            _ => false,
        }
    }

    fn add_unit(&mut self, index: usize, change: &Change) {
        if matches!(change, Change::Create { entry: None, .. }) {
            return;
        }
        let (id, ino) = (self.units.len(), change.ino());
        let range = self.trace.events[index].op.write().map(|write| write.range());
        let mut needs = self.name_needs(id, change);
        if change.entries().next().is_none() {
            self.on_inode.entry(ino).or_default().push(id);
        }
        if self.rules.ordered_metadata {
            match range {
                None => needs.extend(self.last_metadata.replace(id)),
                // Data goes to blocks that an earlier truncation has made part of the file.
                Some(_) => needs.extend(
                    self.on_inode[&ino]
                        .iter()
                        .rev()
                        .skip(1)
                        .find(|&&unit| self.units[unit].range.is_none()),
                ),
            }
        }
        self.run_is_open = range.is_some();
        let stored_at_once = self.rules.server && range.is_none();
        let old_len = self.disk.get(ino).map_or(0, |inode| inode.size());
        self.units.push(Unit {
            first: index,
            last: index,
            ino,
            range,
            old_len,
            forced_by: None,
            needs,
        });
        if stored_at_once {
            self.force(vec![id], index);
        }
    }

    /// What a change of names presupposes under any model.
    fn name_needs(&mut self, id: usize, change: &Change) -> Vec<usize> {
        let mut needs = Vec::new();
        // A folder can only have been removed once it was empty.
        needs.extend(
            change.removed().and_then(|ino| self.in_folder.get(&ino)).into_iter().flatten(),
        );
        for entry in change.entries() {
            needs.extend(self.last_on_entry.insert(entry.clone(), id));
            self.in_folder.entry(entry.folder).or_default().push(id);
        }
        // Out of order, moves of folders could tie the tree into a loop.
        if let Change::Rename { ino, from, to, .. } = change
            && from.folder != to.folder
            && self.disk.folder(*ino).is_ok()
        {
            needs.extend(self.last_folder_move.replace(id));
        }
        needs
    }

    fn sync(&mut self, index: usize, ino: Ino, scope: SyncScope) {
        let mut forced = self.on_inode.get(&ino).cloned().unwrap_or_default();
        forced.retain(|&id| {
            let unit = &self.units[id];
            let content =
                self.trace.events[unit.first].op.change().is_some_and(Change::alters_content);
            match scope {
                SyncScope::Whole => true,
                SyncScope::Data => content,
                SyncScope::LastWrite => content && (unit.range.is_none() || unit.last + 1 == index),
            }
        });
        let changed = !forced.is_empty();
        // Once forced, these need no further thought, not even by a later removal of the folder.
        forced.extend(self.in_folder.remove(&ino).unwrap_or_default());
        if self.rules.sync_stores_path {
            forced
                .extend(self.paths.ancestry(ino).filter_map(|entry| self.last_on_entry.get(entry)));
        }
        if self.rules.ordered_metadata && changed {
            forced.extend(self.last_metadata);
        }
        self.force(forced, index);
        if let Some(units) = self.on_inode.get_mut(&ino) {
            units.retain(|&id| self.units[id].forced_by.is_none());
        }
    }

    fn force(&mut self, mut units: Vec<usize>, by: usize) {
        self.run_is_open = false;
        while let Some(id) = units.pop() {
            let unit = &mut self.units[id];
            if unit.forced_by.is_none() {
                unit.forced_by = Some(by);
                units.extend(&unit.needs);
            }
        }
    }
}
