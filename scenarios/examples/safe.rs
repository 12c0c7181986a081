//! The safe saver as a pair of commands for `savecheck run`: `safe save KEEP SIZE` and `safe load`.

use std::env;
use std::error::Error;
use std::path::PathBuf;

use savecheck_safe as safe;
use xxhash_rust::xxh3::xxh3_128;

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("SAVECHECK_DIR")?).join("run/checkpoints");
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [command, keep, size] if command == "save" => {
            let version = env::var("SAVECHECK_VERSION")?;
            let step = version.parse()?;
            let mut weights = vec![0; size.parse()?];
            fastrand::Rng::with_seed(step).fill(&mut weights);
            let files = [("step", version.as_bytes()), ("weights", &weights)];
            safe::save(&root, step, keep.parse()?, &files)?;
        }
        [command] if command == "load" => {
            for (name, data) in safe::load(&root)?.files {
                println!("{name} {:032x}", xxh3_128(&data));
            }
        }
        _ => return Err("usage: safe save KEEP SIZE | safe load".into()),
    }
    Ok(())
}
