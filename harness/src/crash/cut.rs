//! Cuts a trace into units, and works out from the model's rules what each needs and what forces it.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use super::model::{Metadata, Rules};
use super::{Order, Side, Unit};
use crate::disk::{Change, Disk, Entry, Ino, Op, PAGE, Paths, SyncScope, Trace};

pub(super) fn into_units(trace: &Trace, rules: Rules) -> Vec<Unit> {
    let mut cutter = Cutter {
        trace,
        rules,
        disk: trace.base.clone(),
        paths: Paths::new(&trace.base),
        units: Vec::new(),
        run_is_open: false,
        inodes: HashMap::new(),
        entries: HashMap::new(),
        last_folder_move: None,
        journal: VecDeque::new(),
        since_last_sync: 0,
        since_last_sync_all: 0,
    };
    (0..trace.events.len()).for_each(|index| cutter.step(index));
    cutter.units
}

/// Whether a bucket gets it only with the rest of its file.
fn is_upload(change: &Change) -> bool {
    change.alters_content() || matches!(change, Change::Create { seed, .. } if seed.is_file())
}

struct Cutter<'a> {
    trace: &'a Trace,
    rules: Rules,
    disk: Disk,
    paths: Paths,
    units: Vec<Unit>,
    /// Whether the last unit is a run that a further write can extend.
    run_is_open: bool,
    inodes: HashMap<Ino, History>,
    entries: HashMap<Entry, EntryOrder>,
    last_folder_move: Option<usize>,
    /// The metadata that no sync has committed, where there is a journal.
    journal: VecDeque<usize>,
    /// The first unit after each.
    since_last_sync: usize,
    since_last_sync_all: usize,
}

#[derive(Default)]
struct EntryOrder {
    /// The unit that the next change of this name needs.
    last: Option<usize>,
    /// What `last` was before, if that unit found the name free.
    when_vacant: Option<Option<usize>>,
}

/// The units that concern one inode. A sync empties the lists that it forces.
#[derive(Default)]
struct History {
    creation: Option<usize>,
    writes: Vec<usize>,
    /// Truncations and allocations.
    resizes: Vec<usize>,
    attributes: Vec<usize>,
    /// Changes to its own names.
    names: Vec<usize>,
    /// Changes to the names in it, if it is a folder.
    entries: Vec<usize>,
    /// The end of the furthest page that a truncation has cut into.
    shared_page_end: u64,
}

impl Cutter<'_> {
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
            Op::Close { ino } if self.rules.metadata == Metadata::Bucket => {
                self.sync(index, *ino, SyncScope::Whole);
            }
            Op::SyncAll => {
                self.force((self.since_last_sync_all..self.units.len()).collect(), index);
                self.since_last_sync_all = self.units.len();
            }
            _ => {}
        }
    }

    fn history(&mut self, ino: Ino) -> &mut History {
        self.inodes.entry(ino).or_default()
    }

    fn change_of(&self, id: usize) -> &Change {
        self.trace.events[self.units[id].first].op.change().expect("a unit starts with a change")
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
                run.seams.extend(write.beginnings());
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
        let old_len = self.disk.get(ino).map_or(0, |inode| inode.size());
        let zeroed = match change {
            Change::Resize { len, .. } => Some(*len..old_len.min(len.next_multiple_of(PAGE))),
            _ => None,
        };
        let write = self.trace.events[index].op.write();
        let unit = Unit {
            first: index,
            last: index,
            ino,
            range: write.map(|write| write.range()),
            seams: Vec::from_iter(
                write
                    .into_iter()
                    .flat_map(|write| write.calls().skip(1).map(|call| write.offset + call.start)),
            ),
            zeroed: zeroed.filter(|zeroed| !zeroed.is_empty()),
            old_len,
            forced_by: None,
            needs: self.needs(change),
            order: self.order(change, old_len),
            is_of_folder: self.disk.folder(ino).is_ok(),
            replaces_loggable: self.replaces_loggable(change),
        };
        self.run_is_open = !unit.is_metadata();
        self.units.push(unit);
        self.remember(id, change);
        if self.units[id].is_metadata() {
            match self.rules.metadata {
                Metadata::Journal { .. } => self.journal.push_back(id),
                Metadata::Bucket if is_upload(change) => {}
                Metadata::Server | Metadata::Bucket => self.force(vec![id], index),
                Metadata::Unordered | Metadata::TransactionsAndLog => {}
            }
        }
    }

    fn replaces_loggable(&self, change: &Change) -> bool {
        Side::Target.link(change).is_some_and(|(entry, replaced)| {
            self.entries.contains_key(entry)
                || self.disk.get(replaced).is_ok_and(|inode| inode.links > 1)
        })
    }

    fn order(&mut self, change: &Change, old_len: u64) -> Order {
        match (self.rules.metadata, change) {
            (Metadata::Unordered | Metadata::Server | Metadata::Bucket, _) => Order::Any,
            (Metadata::Journal { .. }, Change::Write(write))
                if write.offset < old_len.max(self.history(write.ino).shared_page_end) =>
            {
                Order::Any
            }
            _ => Order::InOrder,
        }
    }

    fn needs(&mut self, change: &Change) -> Vec<usize> {
        let mut needs = Vec::new();
        needs.extend(change.entries().filter_map(|entry| self.entries.get(entry)?.last));
        // A folder can only have been removed once it was empty.
        if let Some(removed) = change.removed() {
            needs.extend(&self.history(removed).entries);
        }
        // Out of order, moves of folders could tie the tree into a loop.
        if self.moves_folder(change) {
            needs.extend(self.last_folder_move);
        }
        // A log can hold a file's length alone, but its data only with the truncation before it.
        if self.rules.metadata == Metadata::TransactionsAndLog && matches!(change, Change::Write(_))
        {
            needs.extend(self.history(change.ino()).resizes.last());
        }
        needs
    }

    fn moves_folder(&self, change: &Change) -> bool {
        let Change::Rename { ino, from, to, replaced, exchange } = change else { return false };
        let mut moved = [*ino].into_iter().chain(replaced.filter(|_| *exchange));
        from.folder != to.folder && moved.any(|ino| self.disk.folder(ino).is_ok())
    }

    fn remember_entries(&mut self, id: usize, change: &Change) {
        let vacated = Side::Source.link(change).map(|(entry, _)| entry);
        for entry in change.entries() {
            self.history(entry.folder).entries.push(id);
            let was_vacant = self.disk.lookup(entry.folder, &entry.name).is_err();
            let order = self.entries.entry(entry.clone()).or_default();
            let is_stored = order.last.is_some_and(|last| self.units[last].forced_by.is_some());
            *order = match order.when_vacant {
                // A name that was taken and left again need never have been stored.
                Some(last) if !is_stored && vacated == Some(entry) => {
                    EntryOrder { last, when_vacant: None }
                }
                _ => EntryOrder { last: Some(id), when_vacant: was_vacant.then_some(order.last) },
            };
        }
    }

    fn remember(&mut self, id: usize, change: &Change) {
        self.remember_entries(id, change);
        if self.moves_folder(change) {
            self.last_folder_move = Some(id);
        }
        if let Change::Rename { replaced: Some(replaced), exchange, .. } = change
            && (*exchange || self.rules.is_journalled())
        {
            self.history(*replaced).names.push(id);
        }
        let zeroed_to = self.units[id].zeroed.as_ref().map_or(0, |zeroed| zeroed.end);
        let history = self.history(change.ino());
        history.shared_page_end = history.shared_page_end.max(zeroed_to.next_multiple_of(PAGE));
        if matches!(change, Change::Create { .. }) {
            history.creation = Some(id);
        }
        match change {
            Change::Write(_) => history.writes.push(id),
            Change::Resize { .. } | Change::Allocate { .. } => history.resizes.push(id),
            Change::SetAttributes { .. } | Change::SetXattr { .. } => history.attributes.push(id),
            _ => history.names.push(id),
        }
    }

    fn sync(&mut self, index: usize, ino: Ino, scope: SyncScope) {
        let is_folder = self.disk.folder(ino).is_ok();
        let history = self.history(ino);
        let mut forced = [take(&mut history.resizes), take(&mut history.entries)].concat();
        match scope {
            SyncScope::Whole => {
                forced.extend(history.writes.drain(..).chain(history.attributes.drain(..)))
            }
            SyncScope::Data => forced.append(&mut history.writes),
            SyncScope::Range => {}
            SyncScope::LastWrite => forced.extend(history.writes.pop()),
        }
        match self.rules.metadata {
            Metadata::Journal { folder_sync_commits_all: true, .. } if is_folder => {
                forced.extend(self.journal.back());
            }
            Metadata::Journal { data_sync_commits_names, .. }
                if data_sync_commits_names || scope == SyncScope::Whole =>
            {
                forced.append(&mut self.history(ino).names);
            }
            Metadata::Journal { .. } => forced.extend(self.history(ino).creation),
            Metadata::TransactionsAndLog => {
                forced.extend(self.names_in_log(ino));
                for unit in &mut self.units[self.since_last_sync..] {
                    unit.order = Order::InOrderUntil(index);
                }
                self.since_last_sync = self.units.len();
            }
            Metadata::Bucket => forced.extend(self.history(ino).creation),
            Metadata::Unordered | Metadata::Server => {}
        }
        self.force(forced, index);
    }

    /// The changes to the names of `ino`, and the making of the folders above its new names.
    fn names_in_log(&mut self, ino: Ino) -> Vec<usize> {
        let names = take(&mut self.history(ino).names);
        let parents = names
            .iter()
            .flat_map(|&id| self.change_of(id).entries())
            .filter(|entry| self.disk.lookup(entry.folder, &entry.name) == Ok(ino))
            .map(|entry| entry.folder);
        let folders = parents.flat_map(|parent| {
            [parent].into_iter().chain(self.paths.ancestry(parent).map(|entry| entry.folder))
        });
        let made = folders.filter_map(|folder| self.inodes.get(&folder)?.creation);
        made.chain(names.iter().copied()).collect()
    }

    fn force(&mut self, mut units: Vec<usize>, by: usize) {
        self.run_is_open = false;
        while let Some(id) = units.pop() {
            let unit = &mut self.units[id];
            if unit.forced_by.is_some() {
                continue;
            }
            unit.forced_by = Some(by);
            units.extend(&unit.needs);
            // An overwrite needs no commit, so syncing it stores nothing else.
            if unit.range.as_ref().is_none_or(|range| range.end > unit.old_len) {
                let committed = self.journal.partition_point(|&earlier| earlier <= id);
                units.extend(self.journal.drain(..committed));
            }
        }
    }
}
