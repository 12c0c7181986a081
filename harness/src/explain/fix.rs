//! What to change. A rule names the fix for a local disk; `on` finds one that the storage allows.

use crate::crash::Renames;
use crate::live::Storage;

/// A `String` is a file's name, as a report shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    // How to commit.
    ReplaceByRename,
    TempBesideCheckpoint,
    RenameOverOld,
    FolderPerVersion,
    PruneLast,
    CleanUpOnlyTemp,
    PointerLast(String),
    CommitFolder,
    CommitByMarker,
    StageFile,
    StageFolder,
    CloseBeforeRename,
    HideTemp,
    FrameRecords,
    RenameOnlyOnSuccess,
    // What to sync.
    SyncTemp,
    SyncFirst(String),
    SyncAtOnce(String),
    SyncBeforeReturn(String),
    SyncBeforeBarrier(String),
    SyncFolder(String),
    CloseToStore,
    // What to check.
    StopAtErrors,
    CheckWritesAndCloses,
    FinishShortWrites,
    FailOnSync,
    RewriteAfterSync,
    OnlyEnoentIsAbsent,
    CheckClose,
    SyncBeforeRename,
    Checksums,
    FailOnDamage,
    // Between processes.
    EndWithBarrier,
    AgreeOnCheckpoint,
    RetryLoad,
    OneRankPerFile,
    UniqueTempName,
    StageOrLock,
    LockAroundUpdate,
    UniqueNames,
    WaitForWriter,
    CopyState,
    SaveAtStepEnd,
    BoundRetries,
    OrderLocks,
    BoundWaits,
    // What a save finds.
    ReplaceDamaged,
    ClearLeftovers,
    StartFromAnything,
    LoadOnlyListedFiles,
    PruneByNumber,
    ChooseByNumber,
    KeepType,
    SaveValue,
    SaveWholeState,
    SaveTrainingState,
    /// The lines that save and restore each part that is dropped.
    Restore(Vec<&'static str>),
    // What a job does.
    Resume,
    /// The words that the job's own help suggests.
    ResumeWith(String),
    StartAsTheJobDoes,
    FinishWhenDone,
    RelativePaths,
    ReshardOrRefuse,
    MendRestart,
    SaveOnSignal,
    SaveMoreOften,
    ExportOnlyWhenDone,
    SkipWhenDone,
    CutRowsBack,
    BeforeTheCheckpoint(String),
    OneTransaction,
    /// The way round something that only this storage does, which needs nothing that it lacks.
    ForStorage(&'static str),
}

impl Fix {
    /// This fix, or what takes its place on `storage`.
    pub(super) fn on(self, storage: Storage) -> Self {
        use Fix::*;
        let can = storage.model.capabilities();
        match self {
            _ if can.has_url => self.on_a_bucket(),
            SyncTemp | SyncFirst(_) | SyncAtOnce(_) | SyncBeforeReturn(_)
            | SyncBeforeBarrier(_) | RewriteAfterSync | CheckClose | SyncBeforeRename
                if can.is_bucket =>
            {
                CloseToStore
            }
            StopAtErrors | FailOnSync | OnlyEnoentIsAbsent if can.hides_empty_file_errors => {
                CheckWritesAndCloses
            }
            _ if self.needs() > can.renames => CommitByMarker,
            UniqueTempName | StageOrLock | ClearLeftovers if !storage.locks_bind_everyone() => {
                UniqueNames
            }
            _ => self,
        }
    }

    /// A bucket with a URL has no renames, syncs or locks, but replaces one object in one step.
    fn on_a_bucket(self) -> Self {
        use Fix::*;
        ForStorage(match self {
            RenameOnlyOnSuccess => {
                "a client's `with` block stores what was written even after an exception: build the object in memory or in a local file, and upload it only once it is whole"
            }
            StopAtErrors => {
                "let a refused request fail the save, before anything older is deleted; where a library hides that, check each object's size afterwards, or save through savecheck.safe"
            }
            OnlyEnoentIsAbsent => {
                "take only a 404 for \"not there\": exists, isdir and glob can hide every other error"
            }
            PruneLast => {
                "delete an old checkpoint only once every put of the new one has succeeded"
            }
            PointerLast(_) => "put the data first, and what points to it last",
            UniqueTempName | StageOrLock | LockAroundUpdate => {
                "give each save keys of its own, and put a shared key only with If-Match or If-None-Match"
            }
            ClearLeftovers | ReplaceDamaged => {
                "give each save keys of its own, and have it pass over what a dead save has left"
            }
            BoundWaits => "give every wait a timeout, and check lengths that come from an object",
            _ if self.needs() > Renames::Nothing || self == CommitByMarker => {
                "put each save under a new prefix, and last a small marker with the sizes and checksums of its objects; load only a prefix whose marker verifies, and delete the old one afterwards. savecheck.safe does that, and has adapters for common trainers"
            }
            _ => return self,
        })
    }

    fn needs(&self) -> Renames {
        use Fix::*;
        match self {
            CommitFolder | StageFolder => Renames::FilesAndFolders,
            ReplaceByRename | TempBesideCheckpoint | RenameOverOld | FolderPerVersion
            | CleanUpOnlyTemp | PointerLast(_) | StageFile | CloseBeforeRename | HideTemp
            | RenameOnlyOnSuccess | UniqueTempName | StageOrLock | LockAroundUpdate
            | ReplaceDamaged | ClearLeftovers => Renames::Files,
            _ => Renames::Nothing,
        }
    }

    pub(super) fn worded(&self) -> String {
        use Fix::*;
        match self {
            ReplaceByRename => "write to a temp file in the same folder, fsync it, and rename it over the old one",
            TempBesideCheckpoint => "make the temp file in the checkpoint's own folder, so that the move is a rename",
            RenameOverOld => "leave it where it is, and rename the finished new file over it",
            FolderPerVersion => "no rename replaces a full folder, so give each version a folder of its own, and remove the old one last",
            PruneLast => "remove an old checkpoint only once the new one is synced and in place",
            CleanUpOnlyTemp => "write to a temp file and rename it, and after an error remove only that temp file",
            PointerLast(name) => return format!("write and sync the data first, and replace {name} last"),
            CommitFolder => "write all the files into a new folder, and commit them with one rename of that folder or of a pointer to it",
            CommitByMarker => "write each save to a new folder, close its files, and then write a small marker with their sizes and checksums; load only folders whose marker verifies",
            StageFile | StageFolder => "write it under a temp name that the load ignores, sync it, and rename it into place",
            CloseBeforeRename => "flush and close the file, and unmap it if it is mapped, before renaming it",
            HideTemp => "give temp files a name that the load ignores, such as one that starts with a dot",
            FrameRecords => "give each record a length and a checksum, and have the load stop before one that does not verify; have a save cut such a record off before it appends",
            RenameOnlyOnSuccess => "rename only after the writing has succeeded, never in a `finally` or an exit handler",
            SyncTemp => "fsync the temp file first",
            SyncFirst(name) => return format!("fsync {name} first"),
            SyncAtOnce(name) => return format!("fsync {name} as soon as it is written"),
            SyncBeforeReturn(name) => return format!("fsync {name} before returning"),
            SyncBeforeBarrier(name) => return format!("fsync {name} before telling the other ranks"),
            SyncFolder(name) => return format!("fsync the folder {name} after that step"),
            CloseToStore => "close each file, check the result, and only then go on: a bucket stores a file at its close",
            StopAtErrors => "check every write, flush, fsync and rename, and let an error fail the save before the checkpoint is replaced",
            CheckWritesAndCloses => "check every write and close, and let an error fail the save; give a marker file some bytes, since the error of an empty one is never reported",
            FinishShortWrites => "check the count that write returns, and write the rest in a loop",
            FailOnSync => "let a failed fsync fail the save",
            RewriteAfterSync => "treat a failed fsync as a failed save, or write the file again from the start",
            OnlyEnoentIsAbsent => "take only ENOENT for \"not there\": exists, isfile and glob hide every other error",
            CheckClose => "fsync the file, and check the results of fsync and close: a network filesystem reports write errors there",
            SyncBeforeRename => "fsync the file, and check the result, before renaming it: a network filesystem reports write errors late",
            Checksums => "store the size and a checksum of every file, and verify them on load",
            FailOnDamage => "start afresh only where there is no checkpoint; let a damaged one fail the load",
            EndWithBarrier => "end the save with a barrier that every rank waits at",
            AgreeOnCheckpoint => "let a read error fail the load, and have the ranks agree on one checkpoint before any loads it",
            RetryLoad => "have the load look again if its checkpoint is gone by the time that it ends or fails",
            OneRankPerFile => "let only rank 0 save, by its RANK and not its LOCAL_RANK, or give each rank a file of its own",
            UniqueTempName => "give each save a unique temp name, as mkstemp does, or hold a lock across the save",
            StageOrLock => "write to a unique temp name and rename it into place, or hold a lock across the save",
            LockAroundUpdate => "give each process a file of its own, or hold a lock from the read to the rename",
            UniqueNames => "give each save names of its own, as mkstemp does: not every lock keeps a rival out here",
            WaitForWriter => "wait for the writing to end before reporting success, or report a save only when its background work is done",
            CopyState => "copy the state before handing it to the background writer, or wait for the writer before the next step",
            SaveAtStepEnd => "have the handler only set a flag, and save at the end of the step",
            BoundRetries => "give up after a few tries, and pass the error on to every thread and rank that waits",
            OrderLocks => "take locks in one order, try again once a lock is free, and give every wait a timeout",
            BoundWaits => "give every wait a timeout, lock with flock, which ends with its process, and check lengths that come from a file",
            ReplaceDamaged => "replace that file by a rename, or have a save drop a damaged file or its cut end and go on",
            ClearLeftovers => "give temp files unique names, or clear a dead save's leftovers first; lock with flock, which ends with its process",
            StartFromAnything => "have a save start from whatever is there: allow for a name that is missing or is already taken",
            LoadOnlyListedFiles => "write each save into a new folder, or list its files in a manifest and load only those",
            PruneByNumber => "order checkpoints by their step as a number, and never remove the one just saved",
            ChooseByNumber => "have the load choose the highest step, as a number, and read from where the save writes",
            KeepType => "store it in a form that keeps its type, or convert it back on load",
            SaveValue => "save it, and restore it on load",
            SaveWholeState => "save every part of the state, and restore each on load",
            SaveTrainingState => "save and restore all that the loop carries from step to step, such as the best metric so far, a count for early stopping, a random generator, the position in the data or the optimizer",
            Restore(lines) => return lines.join(". Also "),
            Resume => "load the newest checkpoint at the start, and go on from its step. If the job needs a flag for that, give it with --resume-args",
            ResumeWith(words) => return format!("its --help shows a flag for that: give savecheck --resume-args '{words}', and your real restarts that flag"),
            FinishWhenDone => "when no step is left, do what remains, such as the export, and exit 0",
            StartAsTheJobDoes => "where there is no checkpoint of its own yet, have a restart begin as the first run does, from the same weights and seed",
            RelativePaths => "store paths relative to the checkpoint's folder, or forget one that is no longer there",
            ReshardOrRefuse => "save in a form that any number of ranks can load, as torch.distributed.checkpoint does; or store the number of ranks, and refuse another",
            MendRestart => "mend what the restart's own error names: it needs no fault to fail",
            SaveOnSignal => "have the signal's handler set a flag, and save at the end of that step before exiting",
            SaveMoreOften => "save more often, or raise --max-lost",
            ExportOnlyWhenDone => "write the result only once every step is done; after a signal, save a checkpoint and exit",
            SkipWhenDone => "keep the last checkpoint, or exit at once where the result is there",
            CutRowsBack => "store the file's length in the checkpoint, and cut the file back to that on resume",
            BeforeTheCheckpoint(name) => return format!("write {name} before the checkpoint of the same step"),
            OneTransaction => "write all of a checkpoint in one transaction",
            ForStorage(way_round) => way_round,
        }
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crash::Model;

    fn on(model: Model, fix: Fix) -> Fix {
        fix.on(Storage { model, ..Storage::default() })
    }

    #[test]
    fn a_fix_asks_only_for_renames_that_the_storage_has() {
        assert_eq!(on(Model::Nfs, Fix::CommitFolder), Fix::CommitFolder);
        assert_eq!(on(Model::Gcsfuse, Fix::CommitFolder), Fix::CommitByMarker);
        assert_eq!(on(Model::Gcsfuse, Fix::ReplaceByRename), Fix::ReplaceByRename);
        assert_eq!(on(Model::MountpointS3, Fix::ReplaceByRename), Fix::CommitByMarker);
        assert_eq!(on(Model::MountpointS3, Fix::Checksums), Fix::Checksums);
    }

    #[test]
    fn a_files_name_does_not_choose_the_fix() {
        let fix = Fix::SyncFolder("`temp-links`".into());
        assert_eq!(on(Model::MountpointS3, fix.clone()), fix);
    }

    #[test]
    fn a_lock_is_advised_only_where_it_binds_every_node() {
        let two_nodes = Storage { model: Model::Nfs, nodes: 2, ..Storage::default() };
        assert_eq!(Fix::StageOrLock.on(two_nodes), Fix::UniqueNames);
        assert_eq!(on(Model::Nfs, Fix::StageOrLock), Fix::StageOrLock);
    }
}
