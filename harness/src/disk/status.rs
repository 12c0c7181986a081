//! What `stat` shows of an inode, for telling states apart.
//!
//! Every field counts by its value, with one exception. The clock reads differently in each run,
//! so the disks that two runs leave would never be alike. The times that a run stamped therefore
//! count only by their order on the disk that it leaves at its end. That is sound, since a program
//! can tell more only from a time that it stored, and then the stored bytes differ too. States
//! from within one run can have the same stored bytes, so they keep their times by value.

use super::{Backing, Disk, Hasher, Ino, Inode, PAGE, SECTOR, Time};

/// Hashes the status of any number of inodes of one disk.
pub struct Statuses<'a> {
    disk: &'a Disk,
    hasher: Hasher,
    stamped_by_the_run: Vec<Time>,
}

impl Inode {
    /// As in `st_blocks`.
    pub fn blocks(&self) -> u64 {
        self.allocated().next_multiple_of(PAGE) / SECTOR
    }

    /// Where `SEEK_DATA` finds no data.
    fn gaps(&self) -> Vec<(u64, u64)> {
        let mut gaps: Vec<(u64, u64)> = Vec::new();
        let layout = self.content().map(|content| content.layout(0..content.len()));
        for (part, _) in layout.iter().flatten().filter(|(_, backing)| *backing != Backing::Data) {
            match gaps.last_mut() {
                Some((_, end)) if *end == part.start => *end = part.end,
                _ => gaps.push((part.start, part.end)),
            }
        }
        gaps
    }
}

impl Disk {
    /// Marks this as the disk at the end of a run that began with `base`.
    pub fn end_run(&mut self, base: &Self, began: Time) {
        if self.latest > base.latest {
            self.last_run = began..self.latest + 1;
        }
    }

    /// Undoes `end_run`, for a disk from which several states will be derived.
    pub(super) fn forget_run(&mut self) {
        self.last_run = 0..0;
    }
}

impl<'a> Statuses<'a> {
    pub fn on(disk: &'a Disk) -> Self {
        Self { disk, hasher: Hasher::default(), stamped_by_the_run: Vec::new() }
    }

    pub fn add(&mut self, ino: Ino, inode: &Inode) {
        self.hasher.add((ino, inode.mode, inode.link_count(), inode.uid, inode.gid));
        self.hasher.add((inode.size(), inode.blocks(), inode.gaps()));
        for time in [inode.atime, inode.mtime, inode.ctime] {
            let is_recent = self.disk.last_run.contains(&time);
            self.hasher.add((!is_recent).then_some(time));
            self.stamped_by_the_run.extend(is_recent.then_some(time));
        }
    }

    pub fn digest(mut self) -> super::Digest {
        self.hasher.add(ranks(&self.stamped_by_the_run));
        self.hasher.digest()
    }
}

/// For each time, how many are earlier.
pub(super) fn ranks(times: &[Time]) -> Vec<usize> {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    times.iter().map(|time| sorted.partition_point(|other| other < time)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{Attributes, Change, Entry, ROOT, Seed};

    const FILE: Ino = 7;

    fn with_file(base: &Disk, ino: Ino, time: Time) -> Disk {
        let (mut disk, entry) = (base.clone(), Some(Entry::new(ROOT, "file")));
        disk.apply(&Change::Create { ino, entry, seed: Seed::new(libc::S_IFREG | 0o644) }, time);
        disk.edit(ino, |content| content.resize(2 * PAGE));
        disk
    }

    fn digest(disk: &Disk) -> crate::disk::Digest {
        let (mut statuses, ino) = (Statuses::on(disk), disk.find("file").unwrap());
        statuses.add(ino, disk.get(ino).unwrap());
        statuses.digest()
    }

    #[test]
    fn each_field_of_a_stat_tells_two_states_apart() {
        let base = Disk::default();
        let time = base.now();
        let plain = with_file(&base, FILE, time);
        let set = |attributes, time| {
            let mut disk = plain.clone();
            disk.apply(&Change::SetAttributes { ino: FILE, attributes }, time);
            disk
        };
        let zeros_at = |offset| {
            let mut disk = plain.clone();
            disk.edit(FILE, |content| content.write_bytes(offset, &[0; PAGE as usize]).unwrap());
            disk
        };
        let states = [
            plain.clone(),
            with_file(&base, FILE + 1, time),
            with_file(&base, FILE, time + 1),
            set(Attributes::default(), time + 1),
            set(Attributes { atime: Some(5), ..Attributes::default() }, time),
            set(Attributes { mtime: Some(5), ..Attributes::default() }, time),
            set(Attributes { mtime: Some(6), ..Attributes::default() }, time),
            zeros_at(0),
            zeros_at(PAGE),
        ];
        let digests: std::collections::HashSet<_> = states.iter().map(digest).collect();
        assert_eq!(digests.len(), states.len());
    }

    #[test]
    fn two_runs_that_differ_only_in_the_clock_end_alike() {
        let base = Disk::default();
        let run = |began, mtime| {
            let mut disk = with_file(&base, FILE, began);
            let attributes = Attributes { mtime, ..Attributes::default() };
            disk.apply(&Change::SetAttributes { ino: FILE, attributes }, began + 5);
            disk.end_run(&base, began);
            digest(&disk)
        };
        let (first, second) = (base.now(), base.now() + 1_000_000);
        assert_eq!(run(first, None), run(second, None));
        assert_ne!(run(first, Some(1)), run(second, Some(2)));
    }
}
