//! The safe saver as a pair of commands for `savecheck run`: `safe save KEEP SIZE` and `safe load`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use savecheck_safe::Store;
use xxhash_rust::xxh3::xxh3_128;

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("SAVECHECK_DIR")?).join("run/checkpoints");
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [command, keep, size] if command == "save" => {
            let version = env::var("SAVECHECK_VERSION")?;
            let step = version.parse()?;
            let mut weights = vec![0; size.parse()?];
            fastrand::Rng::with_seed(step).fill(&mut weights);
            Store::new(root).keep(keep.parse()?).save(step, |draft| {
                let folder = draft.folder().join("shards");
                fs::create_dir(&folder)?;
                fs::write(folder.join("step"), &version)?;
                fs::write(folder.join("weights"), &weights)
            })?;
        }
        [command] if command == "load" => {
            let loaded = Store::new(root).load(|checkpoint| {
                let folder = checkpoint.folder()?.join("shards");
                Ok([fs::read(folder.join("step"))?, fs::read(folder.join("weights"))?])
            })?;
            for data in loaded.value {
                println!("{:032x}", xxh3_128(&data));
            }
        }
        _ => return Err("usage: safe save KEEP SIZE | safe load".into()),
    }
    Ok(())
}
