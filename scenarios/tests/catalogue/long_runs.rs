//! Saves in a row and saves in threads, through the test API.

use std::error::Error;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use redb::{Database, Durability, ReadableDatabase, TableDefinition};
use savecheck::{Check, Family, Guarantee, Race};
use savecheck_harness::backend::Backend;

use crate::support::{mode_of, skip};

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");

/// The database stays open from one save to the next.
fn commit<const SYNCS: bool>(dir: &Path, _: u64, payload: &[u8]) -> Result<(), Box<dyn Error>> {
    static OPEN: Mutex<Option<Database>> = Mutex::new(None);
    let mut open = OPEN.lock()?;
    let is_first = open.is_none();
    if is_first {
        *open = Some(Database::create(dir.join("db"))?);
    }
    let mut transaction = open.as_ref().unwrap().begin_write()?;
    // A process's first commit is always stored, so that a single save has something to load.
    transaction.set_durability(if SYNCS || is_first {
        Durability::Immediate
    } else {
        Durability::None
    })?;
    transaction.open_table(TABLE)?.insert("latest", payload)?;
    transaction.commit()?;
    if is_the_last_save() {
        open.take();
    }
    Ok(())
}

/// The process ends without dropping anything, and closing the database is part of saving.
fn is_the_last_save() -> bool {
    static SAVED: Mutex<u64> = Mutex::new(0);
    let number = |name| std::env::var(name).ok().and_then(|it| it.parse::<u64>().ok());
    let mut saved = SAVED.lock().unwrap();
    *saved += 1;
    number("SAVECHECK_LAST_VERSION")
        .is_none_or(|last| number("SAVECHECK_VERSION").unwrap() + *saved > last)
}

fn latest(dir: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let table = Database::open(dir.join("db"))?.begin_read()?.open_table(TABLE)?;
    Ok(table.get("latest")?.ok_or("the table is empty")?.value().into())
}

fn in_a_row(check: Check) -> Check {
    check
        .saves(3)
        .faults([Family::Power])
        .require([Guarantee::Durable])
        .sizes([100])
        .cases(1)
        .without_regressions()
}

#[test]
fn redb_keeps_each_commit_with_immediate_durability() {
    assert!(in_a_row(savecheck::check(commit::<true>, latest)).run().trials(Family::Power) > 10);
}

#[test]
fn redb_loses_a_commit_without_durability() {
    let failure = in_a_row(savecheck::check(commit::<false>, latest)).try_run().unwrap_err();
    assert_eq!(failure.broken(), Some((Guarantee::Durable, Family::Power)), "{failure}");
}

#[test]
fn a_closure_that_captures_saves_several_versions() {
    let name = String::from("model");
    let save = |dir: &Path, _, payload: &[u8]| fs::write(dir.join(&name), payload);
    let check = in_a_row(savecheck::check(save, |dir| fs::read(dir.join("model"))));
    let failure = check.try_run().unwrap_err();
    assert_eq!(failure.broken(), Some((Guarantee::Durable, Family::Power)), "{failure}");
}

#[test]
fn a_temp_name_made_of_the_process_id_is_shared_by_threads() {
    if !mode_of(Backend::default())
        .is_some_and(|mode| mode.backend == Backend::Fuse && mode.namespaces)
    {
        return skip("FUSE with namespaces");
    }
    fn save(dir: &Path, _: u64, payload: &[u8]) -> io::Result<()> {
        let temp = dir.join(std::process::id().to_string());
        let mut file = fs::File::create(&temp)?;
        payload
            .chunks(payload.len().div_ceil(2))
            .try_for_each(|half| io::Write::write_all(&mut file, half))?;
        fs::rename(temp, dir.join("model"))
    }
    let racing = |race| {
        let check = savecheck::check(save, |dir| fs::read(dir.join("model")));
        check
            .faults([Family::Concurrent])
            .races([race])
            .sizes([64])
            .cases(1)
            .without_regressions()
            .try_run()
    };
    racing(Race::Rivals).unwrap();
    let failure = racing(Race::Threads).unwrap_err();
    assert!(failure.to_string().contains("the same temp name"), "{failure}");
}
