//! A sled database no longer opens after SIGKILL while it writes a snapshot.

use std::process::{self, Command};
use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    if let Some(path) = env::args().nth(1) {
        // An open after a change writes a snapshot.
        return Ok(sled::open(path).map(drop)?);
    }
    let path = env::temp_dir().join(format!("sled-killed-{}", process::id()));
    let is_temp = |entry: fs::DirEntry| entry.path().extension() == Some("generating".as_ref());
    for kills in 1..=500 {
        let db = sled::open(&path)?;
        db.insert("step", "1")?;
        db.flush()?;
        drop(db);
        // The signal is aimed: it is sent as soon as the snapshot's temp file appears.
        let mut opener = Command::new(env::current_exe()?).arg(&path).spawn()?;
        while opener.try_wait()?.is_none() && !fs::read_dir(&path)?.flatten().any(is_temp) {}
        opener.kill()?;
        opener.wait()?;
        let opened = sled::open(&path).map(drop);
        fs::remove_dir_all(&path)?;
        if let Err(error @ sled::Error::Corruption { .. }) = opened {
            println!("Reproduced by SIGKILL number {kills}: {error}");
            return Ok(());
        }
    }
    Err("not reproduced".into())
}
