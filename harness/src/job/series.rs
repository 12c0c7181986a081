//! What a run writes, as series of like things: `checkpoint-N`, `last` again and again, or rows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{Change, Digest, Disk, Event, Ino, Op, Paths, ROOT, Trace, Write};
use crate::fault::{Masking, StableWords};
use crate::live::wording_of;
use crate::text::visible;
use crate::workload::FOLDER;

const LONGEST_ROW: u64 = 1 << 16;

/// One writing of a file, or one row. Its places are numbers of events.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub ino: Ino,
    pub actor: usize,
    /// The name that it is meant to have, which a temp file gets later.
    pub path: PathBuf,
    pub start: usize,
    /// By now it is written, and has that name.
    pub end: usize,
    pub is_closed: bool,
    /// Where the run has made the folders that it is written in.
    pub folders: Vec<usize>,
    pub bytes: u64,
    pub digest: Digest,
    pub manner: Manner,
    /// For a row of text: equal for rows that differ only in their numbers.
    pub wording: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    #[default]
    Replaces,
    Appends,
    /// It changes some of what the file holds, as in a database.
    Updates,
}

/// Without a close or a sync between them, rows look like the pieces of one file. So each file is
/// seen in both ways, and the unbroken run decides which of them counts.
#[derive(Clone, Debug, Default)]
pub struct Writings {
    whole: Vec<Member>,
    rows: Vec<Member>,
    is_random: bool,
}

/// All that one run writes, by the shape of the path.
pub struct Written(BTreeMap<String, Writings>);

/// How to find a series in any run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub shape: String,
    pub by_rows: bool,
}

/// A series of the unbroken run. It has a member.
#[derive(Clone, Debug)]
pub struct Series {
    pub kind: Kind,
    pub members: Vec<Member>,
    /// Whether its names differ from run to run.
    pub is_random: bool,
}

/// Tells the series of any run of one job.
pub struct Names {
    pub words: Arc<StableWords>,
    /// The shapes that an unbroken run leaves. A file of another is a temp file if it is renamed.
    lasting: HashSet<String>,
}

/// The bytes of `write`, if they are lines of text.
pub fn as_text(write: &Write) -> Option<Vec<u8>> {
    let len = Some(write.data.size()).filter(|len| *len < LONGEST_ROW)?;
    let bytes = write.data.bytes(0, len as usize);
    (bytes.ends_with(b"\n") && !bytes.contains(&0)).then(|| bytes.into_owned())
}

/// A path or a shape as a user knows it.
pub fn shown(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    visible(path.strip_prefix(FOLDER).unwrap_or(path).as_os_str().as_encoded_bytes(), false)
}

impl Written {
    pub fn members(&self, kind: &Kind) -> &[Member] {
        self.0.get(&kind.shape).map_or(&[], |it| if kind.by_rows { &it.rows } else { &it.whole })
    }

    pub fn series(&self) -> Vec<Series> {
        let series = |(shape, Writings { whole, rows, is_random }): (&String, &Writings)| {
            let is_one_file = whole.iter().skip(1).all(|it| it.manner == Manner::Appends);
            let are_apart = rows.windows(2).any(|pair| pair[0].end < pair[1].start);
            let are_text = rows.iter().all(|row| row.wording.is_some());
            let are_several = if are_text { whole.len().max(2) } else { 2 * whole.len() };
            let by_rows = is_one_file
                && rows.len() >= are_several
                && (are_text || are_apart && whole.len() == 1);
            let kind = Kind { shape: shape.clone(), by_rows };
            Series { members: self.members(&kind).into(), kind, is_random: *is_random }
        };
        self.0.iter().filter(|(shape, _)| shape.starts_with(FOLDER)).map(series).collect()
    }
}

impl Series {
    pub fn first(&self) -> &Member {
        &self.members[0]
    }

    pub fn last(&self) -> &Member {
        &self.members[self.members.len() - 1]
    }

    fn mostly(&self, manner: Manner) -> bool {
        self.members.iter().filter(|it| it.manner == manner).count() * 2 >= self.members.len()
    }

    /// Whether the members are additions to one file, as in a log.
    pub fn is_appended(&self) -> bool {
        self.kind.by_rows || self.mostly(Manner::Appends)
    }

    /// Whether it is a log that is written anew each time, with one more entry.
    pub fn grows(&self) -> bool {
        let rises = self.members.is_sorted_by(|one, next| one.bytes < next.bytes);
        rises && self.members.len() > 2 && self.last().bytes >= 2 * self.first().bytes
    }

    /// Whether each member has about the size of the one in `other` that is written nearest to it.
    pub fn resembles(&self, other: &Self) -> bool {
        self.members.iter().all(|own| {
            let nearest = other.members.iter().min_by_key(|it| it.start.abs_diff(own.start));
            nearest.is_some_and(|it| own.bytes > 0 && it.bytes.abs_diff(own.bytes) * 4 <= own.bytes)
        })
    }

    /// Whether a run with the series `usual` writes none like it, or updates its file less often.
    pub fn goes_beyond(&self, usual: &[Self]) -> bool {
        let mut alike = usual.iter().filter(|it| it.kind.shape == self.kind.shape);
        alike.all(|it| self.is_updated() && it.members.len() < self.members.len())
    }

    pub fn is_updated(&self) -> bool {
        self.mostly(Manner::Updates)
    }

    /// The members' path, with a `*` for each number that varies.
    pub fn name(&self) -> String {
        let pieces = |member: &Member| {
            let path = shown(&member.path).into_bytes();
            Vec::from_iter(
                path.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(Vec::from),
            )
        };
        let all = Vec::from_iter(self.members.iter().map(pieces));
        let piece =
            |(place, own): (usize, &Vec<u8>)| match all.iter().all(|it| it.get(place) == Some(own))
            {
                true => Some(String::from_utf8_lossy(own).into_owned()),
                false => own[0].is_ascii_digit().then(|| "*".to_owned()),
            };
        let name: Option<String> = all[0].iter().enumerate().map(piece).collect();
        name.filter(|name| !self.is_random || name.contains('*'))
            .unwrap_or_else(|| shown(&self.kind.shape))
    }

    /// For a series of which only one save has been seen: its path, with a `*` for each number.
    pub fn sample_name(&self) -> String {
        let path = shown(&self.last().path);
        let mut name =
            Vec::from_iter(path.chars().map(|it| if it.is_ascii_digit() { '*' } else { it }));
        name.dedup_by(|one, other| (*one, *other) == ('*', '*'));
        String::from_iter(name)
    }

    /// How many members one save has, by their names: in `step-4/shard-1`, one number goes round.
    pub fn parts(&self) -> usize {
        let numbers = |member: &Member| {
            let path = member.path.to_string_lossy();
            let numbers = path.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
            Vec::from_iter(numbers.map(String::from))
        };
        let numbers = Vec::from_iter(self.members.iter().map(numbers));
        let counts = (0..numbers[0].len()).map(|place| {
            let mut values = Vec::from_iter(numbers.iter().map(|own| own.get(place)));
            let distinct = values.iter().collect::<HashSet<_>>().len();
            values.dedup();
            (distinct, values.len() > distinct)
        });
        // The number of the save never comes back. Without one, each name may be a save of its own.
        let saves =
            counts.filter(|(_, comes_back)| !comes_back).map(|(distinct, _)| distinct).max();
        let saves = saves.filter(|saves| *saves > 1 && self.members.len().is_multiple_of(*saves));
        saves.map_or(1, |saves| self.members.len() / saves)
    }
}

/// Follows a trace, and keeps the members that it has come to.
struct Follower<'a> {
    names: &'a Names,
    disk: Disk,
    paths: Paths,
    whole: Vec<Member>,
    rows: Vec<Member>,
    /// The places of the members that are still being written, and of those with a temp name.
    open: HashMap<Ino, usize>,
    unnamed: Vec<usize>,
    folders: HashMap<Ino, usize>,
}

impl Follower<'_> {
    fn close(&mut self, ino: Ino, at: usize) {
        let Some(index) = self.open.remove(&ino) else { return };
        let member = &mut self.whole[index];
        member.digest = self.disk.get(ino).map_or(0, |inode| inode.body_digest());
        (member.end, member.is_closed) = (at + 1, true);
    }

    fn write(&mut self, at: usize, event: &Event, change: &Change, held: u64) {
        let (ino, write) = (change.ino(), event.op.write());
        let manner = match change {
            Change::Create { .. } | Change::Resize { len: 0, .. } => Manner::Replaces,
            _ if held == 0 => Manner::Replaces,
            Change::Write(write) if write.offset == held => Manner::Appends,
            _ => Manner::Updates,
        };
        let begun = |paths: &Paths| {
            let (actor, path) = (event.actor, paths.of(ino));
            let folders = paths
                .ancestry(ino)
                .filter_map(|it| self.folders.get(&it.folder).copied())
                .collect();
            Member {
                ino,
                actor,
                path,
                folders,
                start: at,
                end: at + 1,
                manner,
                ..Member::default()
            }
        };
        let index = *self.open.entry(ino).or_insert_with(|| {
            self.whole.push(begun(&self.paths));
            let is_temp = !self.names.lasts(&self.paths.of(ino));
            self.unnamed.extend(is_temp.then_some(self.whole.len() - 1));
            self.whole.len() - 1
        });
        let bytes = write.map_or(0, |write| write.data.size());
        (self.whole[index].end, self.whole[index].bytes) =
            (at + 1, self.whole[index].bytes + bytes);
        match (write.filter(|write| write.offset == held), self.rows.last_mut()) {
            (Some(write), Some(row)) if write.continues && row.ino == ino => {
                (row.end, row.bytes) = (at + 1, row.bytes + bytes)
            }
            (Some(write), _) if self.names.lasts(&self.whole[index].path) => {
                let last_line = |text: Vec<u8>| {
                    wording_of(
                        text.trim_ascii_end().rsplit(|it| *it == b'\n').next().unwrap_or(&[]),
                    )
                };
                let wording = as_text(write).map(last_line);
                self.rows.push(Member { bytes, wording, is_closed: true, ..begun(&self.paths) })
            }
            _ => {}
        }
    }

    fn rename(&mut self, at: usize) {
        self.unnamed.retain(|&index| {
            let member = &mut self.whole[index];
            let path = self.paths.of(member.ino);
            if path != member.path {
                (member.path, member.end) = (path, at + 1);
            }
            !self.names.lasts(&member.path)
        });
    }
}

impl Names {
    pub fn new(words: Arc<StableWords>, finished: &Disk) -> Self {
        let lasting = finished.walk(ROOT).iter().map(|(path, ..)| words.shape(path)).collect();
        Self { words, lasting }
    }

    pub fn shape(&self, path: &Path) -> String {
        self.words.shape(path)
    }

    pub fn lasts(&self, path: &Path) -> bool {
        self.lasting.contains(&self.shape(path))
    }

    pub fn written(&self, trace: &Trace) -> Written {
        let (disk, paths) = (trace.base.clone(), Paths::new(&trace.base));
        let (whole, rows, open, unnamed, folders) = Default::default();
        let mut run = Follower { names: self, disk, paths, whole, rows, open, unnamed, folders };
        for (at, event) in trace.events.iter().enumerate() {
            let ino = event.op.ino();
            if matches!(event.op, Op::Close { .. } | Op::Sync { .. }) {
                run.close(ino, at);
            }
            let Some(change) = event.op.change() else { continue };
            let held = run.disk.content(ino).map_or(0, |content| content.len());
            run.disk.apply(change, event.time);
            run.paths.follow(change);
            match change {
                Change::Create { .. } if run.disk.folder(ino).is_ok() => {
                    _ = run.folders.insert(ino, at)
                }
                Change::Create { .. } => run.write(at, event, change, held),
                Change::Rename { .. } | Change::Link { .. } => run.rename(at),
                Change::Unlink { .. } => run.unnamed.retain(|it| run.whole[*it].ino != ino),
                _ if change.alters_content() => run.write(at, event, change, held),
                _ => {}
            }
        }
        let mut written = BTreeMap::<_, Writings>::new();
        for member in run.whole {
            let writings = written.entry(self.shape(&member.path)).or_default();
            writings.is_random |= self.words.mask(&member.path, Masking::Random).contains('*');
            writings.whole.push(member);
        }
        for row in run.rows {
            written.entry(self.shape(&row.path)).and_modify(|it| it.rows.push(row));
        }
        Written(written)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::script;

    pub fn series_of(steps: &str) -> Vec<Series> {
        let (trace, disk) = script::run(&script::disk("write other x"), steps);
        Names::new(Arc::new(StableWords::between(&trace, &trace)), &disk).written(&trace).series()
    }

    fn counted(steps: &str) -> Vec<(String, usize)> {
        series_of(steps).iter().map(|it| (it.name(), it.members.len())).collect()
    }

    #[test]
    fn a_temp_file_belongs_to_the_series_that_it_is_renamed_into() {
        let steps = "write t a; rename t ckpt_2.pt; write t b; rename t ckpt_4.pt; write t c; rename t resnet18.pt";
        assert_eq!(counted(steps), [("ckpt_*.pt".into(), 2), ("resnet18.pt".into(), 1)]);
    }

    #[test]
    fn a_checkpoint_that_is_rotated_away_stays_in_its_series() {
        assert_eq!(counted("write last a; rename last older; write last b"), [("last".into(), 2)]);
    }

    #[test]
    fn a_file_that_stays_open_is_a_series_of_rows() {
        let steps = "append other a; write last a; append other b; write last b; append other c";
        assert_eq!(counted(steps), [("last".into(), 2), ("other".into(), 3)]);
        assert!(series_of(steps)[1].is_appended() && !series_of(steps)[0].is_appended());
    }

    #[test]
    fn a_number_that_goes_round_counts_the_parts_of_one_save() {
        let parts = |names: &str| {
            let steps = names.split(' ').map(|name| format!("write {name} x;"));
            series_of(&String::from_iter(steps))[0].parts()
        };
        assert_eq!(parts("s2-r0 s2-r1 s4-r1 s4-r0 s6-r0 s6-r1"), 2);
        assert_eq!(parts("v2-s2 v2-s4 v2-s6"), 1);
        assert_eq!(parts("slot0 slot1 slot0 slot1"), 1);
    }
}
