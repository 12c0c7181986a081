//! A sled database loses what `flush` has reported as durable, after a power cut on ext4.
//!
//! Run it as root. A copy of a mounted disk image holds just what a power cut would leave.

use std::process::{self, Command};
use std::{env, error::Error, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn run(command: &str) -> Result<()> {
    let status = Command::new("sh").args(["-c", command]).status()?;
    Ok(status.success().then_some(()).ok_or(format!("`{command}` failed"))?)
}

fn on_mounted<T>(image: &str, work: impl FnOnce(sled::Db) -> Result<T>) -> Result<T> {
    run(&format!("mkdir -p mount && mount -o loop {image} mount"))?;
    let result = sled::open("mount/db").map_err(Into::into).and_then(work);
    run("umount --lazy mount")?;
    result
}

fn steps_left_after_a_cut() -> Result<usize> {
    run("mkfs.ext4 -q disk 32M")?;
    on_mounted("disk", |db| {
        run("sync --file-system mount")?;
        for step in 1..=10_u8 {
            db.insert([step], vec![step; 5000])?;
            db.flush()?;
        }
        run("cp disk after-cut")
    })?;
    on_mounted("after-cut", |db| Ok(db.len()))
}

fn main() -> Result<()> {
    let folder = env::temp_dir().join(format!("sled-power-cut-{}", process::id()));
    fs::create_dir(&folder)?;
    env::set_current_dir(&folder)?;
    // A background thread syncs twice a second, which can close the window.
    let lossy = (0..10).map(|_| steps_left_after_a_cut()).find(|left| !matches!(left, Ok(10)));
    let left = lossy.ok_or("not reproduced");
    fs::remove_dir_all(&folder)?;
    println!("Reproduced: {} of 10 flushed values are left after a power cut.", left??);
    Ok(())
}
