//! `field-stores STORE save|load`: a durable commit of two keys for each version, or a load that
//! prints both.

use std::{env, error::Error, fs::OpenOptions, io::Write, path::Path};

use redb::{ReadableDatabase, ReadableTable};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Save = fn(&Path) -> Result<()>;
type Load = fn(&Path, &str) -> Result<Option<Vec<u8>>>;

const KEYS: [&str; 2] = ["model", "optimizer"];
const TABLE: redb::TableDefinition<&str, &[u8]> = redb::TableDefinition::new("state");

/// Commits each version that savecheck asks for, and acknowledges it while the store is still open.
fn each_version(commit: impl Fn(&[u8]) -> Result<()>) -> Result<()> {
    let first = env::var("SAVECHECK_VERSION")?;
    let last = env::var("SAVECHECK_LAST_VERSION").unwrap_or(first.clone());
    for version in first.parse::<usize>()?..=last.parse()? {
        let numbers: Vec<String> = (0..600).map(|n| (n * version).to_string()).collect();
        commit(numbers.join(" ").as_bytes())?;
        if let Ok(descriptor) = env::var("SAVECHECK_ACKS") {
            let mut acks = OpenOptions::new().append(true).open(format!("/dev/fd/{descriptor}"))?;
            acks.write_all(format!("{version}\n").as_bytes())?;
        }
    }
    Ok(())
}

fn save_redb(path: &Path) -> Result<()> {
    let db = redb::Database::create(path)?;
    each_version(|value| {
        let transaction = db.begin_write()?;
        for key in KEYS {
            transaction.open_table(TABLE)?.insert(key, value)?;
        }
        Ok(transaction.commit()?)
    })
}

fn load_redb(path: &Path, key: &str) -> Result<Option<Vec<u8>>> {
    let db = redb::Database::open(path)?;
    let table = db.begin_read()?.open_table(TABLE)?;
    let value = table.get(key)?;
    Ok(value.map(|value| value.value().to_vec()))
}

fn open_fjall(path: &Path) -> Result<(fjall::Database, fjall::Keyspace)> {
    let db = fjall::Database::builder(path).open()?;
    let keyspace = db.keyspace("state", fjall::KeyspaceCreateOptions::default)?;
    Ok((db, keyspace))
}

fn save_fjall(path: &Path) -> Result<()> {
    let (db, keyspace) = open_fjall(path)?;
    each_version(|value| {
        let mut batch = db.batch();
        for key in KEYS {
            batch.insert(&keyspace, key, value);
        }
        batch.commit()?;
        Ok(db.persist(fjall::PersistMode::SyncAll)?)
    })
}

fn load_fjall(path: &Path, key: &str) -> Result<Option<Vec<u8>>> {
    let (_db, keyspace) = open_fjall(path)?;
    Ok(keyspace.get(key)?.map(|value| value.to_vec()))
}

fn save_sled(path: &Path) -> Result<()> {
    let db = sled::open(path)?;
    each_version(|value| {
        let mut batch = sled::Batch::default();
        for key in KEYS {
            batch.insert(key, value);
        }
        db.apply_batch(batch)?;
        db.flush()?;
        Ok(())
    })
}

fn load_sled(path: &Path, key: &str) -> Result<Option<Vec<u8>>> {
    Ok(sled::open(path)?.get(key)?.map(|value| value.to_vec()))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [store, action] = &arguments[..] else {
        return Err("usage: field-stores redb|fjall|sled save|load".into());
    };
    let (save, load): (Save, Load) = match store.as_str() {
        "redb" => (save_redb, load_redb),
        "fjall" => (save_fjall, load_fjall),
        "sled" => (save_sled, load_sled),
        _ => return Err(format!("no store is called {store}").into()),
    };
    let path = Path::new(&env::var("SAVECHECK_DIR")?).join("db");
    if action == "save" {
        return save(&path);
    }
    for key in KEYS {
        let value = load(&path, key)?.ok_or(format!("`{key}` is missing"))?;
        println!("{}", String::from_utf8_lossy(&value));
    }
    Ok(())
}
