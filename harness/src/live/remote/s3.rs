//! A bucket that is reached by its URL, as Amazon S3 has it without versioning.
//!
//! - A request takes effect whole, at one moment, and every later one sees that.
//! - One that a kill cuts off has no effect. A batch of deletes can stop after any key.
//! - An unfinished multipart upload stays until it is aborted.
//! - A page of a listing may hold as little as one key.
//!
//! # Left out
//! Permissions, storage classes, limits on sizes and rates, and the conflict of two conditional
//! writes that overlap.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use savecheck_s3::{Fault, Look, Object, Pieces, Place, Store, Upload};

use crate::disk::keys::{
    Address, BUCKETS, UNSENT, UPLOAD, UPLOADS, is_unsent, name_of, namesake, part_of,
};
use crate::disk::{Change, Entry, Ino, Inode, InquiryKind, Op, PIECE, ROOT, Seed};
use crate::error::Error;
use crate::live::observe::Aspect;
use crate::live::{Call, WriteMode};
use crate::scheduler::{Access, Resource};
use crate::text::visible;

/// The attribute that has the digest of an object's bytes as they were put, and then its facts.
const FACTS: &str = "user.savecheck.s3";

type Result<T = ()> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    File,
    Folder,
}

pub struct Request<'a> {
    pub call: Call<'a>,
    pub address: &'a Address,
}

fn fault(errno: Errno) -> Fault {
    match errno {
        Errno::EDQUOT => Fault::OverQuota,
        Errno::ECONNRESET => Fault::AnswerLost,
        _ => Fault::Refused,
    }
}

fn facts_of(inode: &Inode) -> (Option<u128>, Arc<[u8]>) {
    let stored = inode.xattrs.get(OsStr::new(FACTS)).and_then(|it| it.split_first_chunk());
    stored.map_or((None, Arc::default()), |(digest, facts)| {
        (Some(u128::from_le_bytes(*digest)), facts.into())
    })
}

fn time_of(inode: &Inode) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(inode.mtime as u64)
}

impl Request<'_> {
    /// Ends the run without a verdict.
    pub fn lacks(&mut self, what: &str) -> Fault {
        let what = visible(what.as_bytes(), false);
        fault(self.call.give_up(Error::Host(format!(
            "there is no verdict, since the workload asks for {what}, which savecheck's bucket does not have"
        ))))
    }

    fn path(&mut self, at: Place) -> Result<PathBuf> {
        let path = self.address.path_of(at.bucket, at.key);
        path.ok_or_else(|| {
            self.lacks("a key with a NUL, or with over 240 bytes between two slashes")
        })
    }

    fn upload_path(&mut self, at: Place, id: &str) -> Result<PathBuf> {
        Ok(Path::new(UPLOADS)
            .join(self.path(at)?)
            .join(format!("{UPLOAD}{}", id.replace('/', " "))))
    }

    /// The file or the folder that `name` stands for, and its entry. A key can be the folder of others.
    fn inside(&mut self, folder: Ino, name: &OsStr, kind: Kind) -> Option<(Ino, Entry)> {
        [name.into(), namesake(name)].into_iter().find_map(|name| {
            let ino = self.call.find(folder, &name).ok()?;
            let is_a_folder = self.call.disk().folder(ino).is_ok();
            (is_a_folder == (kind == Kind::Folder)).then(|| (ino, Entry::new(folder, name)))
        })
    }

    fn follow(&mut self, folder: &Path) -> Option<Ino> {
        folder.iter().try_fold(ROOT, |above, name| Some(self.inside(above, name, Kind::Folder)?.0))
    }

    fn entry(&mut self, path: &Path, kind: Kind) -> Option<(Ino, Entry)> {
        let above = self.follow(path.parent()?)?;
        self.inside(above, path.file_name()?, kind)
    }

    /// Where to put something of `kind`, and what is there now.
    fn room(&mut self, folder: Ino, name: &OsStr, kind: Kind) -> (Option<Ino>, Entry) {
        match self.inside(folder, name, kind) {
            Some((ino, entry)) => (Some(ino), entry),
            None if self.call.find(folder, name).is_ok() => {
                (None, Entry::new(folder, namesake(name)))
            }
            None => (None, Entry::new(folder, name)),
        }
    }

    fn entries(&mut self, folder: Ino) -> Vec<(String, Ino)> {
        self.call.touch(|| Resource::Listing(folder), Access::Read);
        self.call.see(folder, Aspect::Listing);
        let all = self.call.disk().folder(folder).into_iter().flat_map(|it| &it.entries);
        all.filter(|it| !is_unsent(it.0))
            .map(|(name, ino)| (name.to_string_lossy().into(), *ino))
            .collect()
    }

    fn object(&mut self, ino: Ino) -> Option<Object> {
        let inode = self.call.state.storage.times.shown(self.call.disk().get(ino).ok()?.clone());
        let (content, (digest, facts)) = (inode.content()?.clone(), facts_of(&inode));
        [Aspect::Status, Aspect::Tag].into_iter().for_each(|aspect| self.call.see(ino, aspect));
        let (len, is_intact) = (content.len(), digest == Some(content.digest()));
        let read = Arc::new(move |range| content.read(range));
        Some(Object { len, modified: time_of(&inode), facts, is_intact, read })
    }

    /// A step of the server's own, which no fault strikes.
    fn apply(&mut self, change: Change) {
        self.call.record(Op::Change(change), 0);
    }

    fn make(&mut self, entry: Entry, kind: Kind) -> Ino {
        let mode = if kind == Kind::File { libc::S_IFREG | 0o644 } else { libc::S_IFDIR | 0o755 };
        let ino = self.call.disk().next_ino();
        self.apply(Change::Create { ino, entry: Some(entry), seed: Seed::new(mode) });
        ino
    }

    fn make_folders(&mut self, path: &Path) -> Ino {
        path.iter().fold(ROOT, |above, name| match self.room(above, name, Kind::Folder) {
            (Some(ino), _) => ino,
            (None, entry) => self.make(entry, Kind::Folder),
        })
    }

    /// Puts a file at `path`, or without a `body` a folder.
    fn place(&mut self, path: &Path, body: Option<Pieces>, facts: &[u8]) -> Result {
        let (above, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        let (folder, kind) =
            (self.make_folders(above), if body.is_some() { Kind::File } else { Kind::Folder });
        let (replaced, to) = self.room(folder, name, kind);
        let from = Entry::new(folder, format!("{UNSENT}{}", name.display()));
        let ino = self.make(from.clone(), kind);
        let mut offset = 0;
        for bytes in body.into_iter().flatten() {
            for piece in bytes.chunks(PIECE) {
                let write = self.call.write_op(ino, (offset, piece), WriteMode::default());
                self.call.record(write.map_err(fault)?, 0);
                offset += piece.len() as u64;
            }
        }
        let digest = self.call.disk().content(ino).map_or(0, |it| it.digest());
        let value = Some([&digest.to_le_bytes(), facts].concat().into());
        self.apply(Change::SetXattr { ino, name: OsStr::new(FACTS).into(), value });
        let renamed = self.call.perform(Op::Change(Change::Rename {
            ino,
            from: from.clone(),
            to,
            replaced,
            exchange: false,
        }));
        self.drop_if_there(ino, from);
        renamed.map_err(fault)
    }

    fn drop_if_there(&mut self, ino: Ino, entry: Entry) {
        if self.call.disk().lookup(entry.folder, &entry.name) == Ok(ino) {
            self.apply(Change::Unlink { ino, entry });
        }
    }

    /// The objects in `folder` whose keys start with `prefix`. Those keys all start with `above`.
    fn gather(
        &mut self,
        folder: Ino,
        above: &str,
        prefix: &str,
        is_shallow: bool,
    ) -> Vec<(String, Object)> {
        let is_a_folder = self.call.disk().folder(folder).is_ok();
        if !is_a_folder || !above.starts_with(prefix) && !prefix.starts_with(above) {
            return Vec::new();
        } else if let Some((part, _)) = prefix.strip_prefix(above).and_then(|it| it.split_once('/'))
        {
            let inside = self.inside(folder, name_of(part).as_ref(), Kind::Folder).map(|it| it.0);
            return inside.map_or(Vec::new(), |it| {
                self.gather(it, &format!("{above}{part}/"), prefix, is_shallow)
            });
        }
        let mut found = Vec::new();
        for (name, ino) in self.entries(folder) {
            let key = format!("{above}{}", part_of(&name));
            found.extend(self.gather(ino, &format!("{key}/"), prefix, is_shallow));
            found.extend(key.starts_with(prefix).then(|| Some((key, self.object(ino)?))).flatten());
            if is_shallow && above.len() > prefix.len() && !found.is_empty() {
                break;
            }
        }
        found
    }

    fn gather_uploads(
        &mut self,
        folder: Ino,
        key: &str,
        found: &mut Vec<(String, SystemTime, String)>,
    ) {
        for (name, ino) in self.entries(folder) {
            match (name.strip_prefix(UPLOAD), self.call.disk().get(ino).map(|it| it.atime)) {
                (Some(id), Ok(begun)) => {
                    let begun = UNIX_EPOCH + Duration::from_nanos(begun as u64);
                    found.push((key.strip_suffix('/').unwrap_or(key).into(), begun, id.into()));
                    self.call.see(ino, Aspect::Status);
                }
                _ => self.gather_uploads(ino, &format!("{key}{}/", part_of(&name)), found),
            }
        }
    }
}

impl Store for Request<'_> {
    fn buckets(&mut self) -> Vec<String> {
        let all = self.follow(BUCKETS.as_ref()).map(|it| self.entries(it)).unwrap_or_default();
        let others = all.into_iter().map(|it| it.0).filter(|it| *it != self.address.bucket);
        others.chain([self.address.bucket.clone()]).collect()
    }

    fn has_bucket(&mut self, name: &str) -> bool {
        name == self.address.bucket || self.follow(&Path::new(BUCKETS).join(name)).is_some()
    }

    fn make_bucket(&mut self, name: &str) -> Result {
        self.place(&Path::new(BUCKETS).join(name), None, &[])
    }

    fn remove_bucket(&mut self, name: &str) -> Result {
        let found = self
            .entry(&Path::new(BUCKETS).join(name), Kind::Folder)
            .filter(|_| name != self.address.bucket);
        let (ino, entry) =
            found.ok_or_else(|| self.lacks("DeleteBucket of the bucket under test"))?;
        self.call.perform(Op::Change(Change::Unlink { ino, entry })).map_err(fault)
    }

    fn find(&mut self, at: Place, look: Look) -> Result<Option<Object>> {
        let ino =
            self.address.path_of(at.bucket, at.key).and_then(|path| self.entry(&path, Kind::File));
        let Some((ino, object)) = ino.and_then(|(ino, _)| Some((ino, self.object(ino)?))) else {
            return Ok(None);
        };
        if look == Look::Head {
            self.call.inquire(InquiryKind::Stat, ino).map_err(fault)?;
        } else if look == Look::Get {
            self.call.see(ino, Aspect::Body);
            self.call.perform(Op::Open { ino, write: false }).map_err(fault)?;
            self.call.read(ino, 0, object.len).map_err(fault)?;
        }
        Ok(Some(object))
    }

    fn put(&mut self, at: Place, body: Pieces, facts: &[u8]) -> Result {
        let path = self.path(at)?;
        self.place(&path, Some(body), facts)
    }

    fn remove(&mut self, at: Place) -> Result {
        let found =
            self.address.path_of(at.bucket, at.key).and_then(|path| self.entry(&path, Kind::File));
        let Some((ino, entry)) = found else {
            return Ok(());
        };
        self.call.perform(Op::Change(Change::Unlink { ino, entry })).map_err(fault)
    }

    fn list(&mut self, prefix: Place, is_shallow: bool) -> Result<Vec<(String, Object)>> {
        let path = self.address.path_of(prefix.bucket, prefix.key).unwrap_or_default();
        let nearest = path.ancestors().skip(1).find_map(|above| self.call.disk().find(above));
        self.call.inquire(InquiryKind::List, nearest.unwrap_or(ROOT)).map_err(fault)?;
        let mut found = Vec::new();
        for (root, above) in self.address.roots(prefix.bucket) {
            let folder = self.follow(&root);
            found.extend(
                folder.into_iter().flat_map(|it| self.gather(it, above, prefix.key, is_shallow)),
            );
        }
        Ok(found)
    }

    /// Keys have only one order, so a listing's other run has the shortest pages.
    fn most_in_a_page(&self) -> usize {
        if self.call.state.order.reversed { 1 } else { usize::MAX }
    }

    fn begin_upload(&mut self, at: Place, facts: &[u8]) -> Result<String> {
        let id = format!("{:016x}", fastrand::u64(..));
        let path = self.upload_path(at, &id)?;
        self.place(&path, None, facts).map(|()| id)
    }

    fn upload(&mut self, at: Place, id: &str) -> Option<Upload> {
        let folder = self.upload_path(at, id).ok().and_then(|path| self.follow(&path))?;
        let facts = facts_of(self.call.disk().get(folder).ok()?).1;
        let parts = self.entries(folder).into_iter();
        let parts = parts.filter_map(|(name, ino)| Some((name.parse().ok()?, self.object(ino)?)));
        Some(Upload { facts, parts: parts.collect() })
    }

    fn put_part(&mut self, at: Place, id: &str, number: i32, body: Pieces, facts: &[u8]) -> Result {
        let path = self.upload_path(at, id)?.join(number.to_string());
        self.place(&path, Some(body), facts)
    }

    fn complete_upload(&mut self, at: Place, id: &str, body: Pieces, facts: &[u8]) -> Result {
        let (path, put) = (self.upload_path(at, id)?, self.put(at, body, facts));
        let ended = self
            .entry(&path, Kind::Folder)
            .filter(|_| matches!(put, Ok(()) | Err(Fault::AnswerLost)));
        ended.into_iter().for_each(|(ino, entry)| self.drop_if_there(ino, entry));
        put
    }

    fn abort_upload(&mut self, at: Place, id: &str) -> Result {
        let path = self.upload_path(at, id)?;
        let Some((ino, from)) = self.entry(&path, Kind::Folder) else { return Ok(()) };
        let to = Entry::new(from.folder, format!("{UNSENT}{}", from.name.display()));
        let rename = Change::Rename { ino, from, to: to.clone(), replaced: None, exchange: false };
        let renamed = self.call.perform(Op::Change(rename));
        self.drop_if_there(ino, to);
        renamed.map_err(fault)
    }

    fn uploads(&mut self, bucket: &str) -> Vec<(String, SystemTime, String)> {
        let mut found = Vec::new();
        for (root, above) in self.address.roots(bucket) {
            let folder = self.follow(&Path::new(UPLOADS).join(root));
            folder.into_iter().for_each(|it| self.gather_uploads(it, above, &mut found));
        }
        found
    }
}
