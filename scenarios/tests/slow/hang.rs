//! A closure that hangs is an outcome of its trial.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use savecheck::{Family, Guarantee, Outcome, SaveOutcome};
use savecheck_scenarios::single_file::FILE;

#[test]
fn a_hang_breaks_detectable() {
    let save = |dir: &Path, _, payload: &[u8]| {
        let mut temp = tempfile::NamedTempFile::new_in(dir)?;
        let written = temp.write(payload)?;
        while written < payload.len() {
            std::thread::park();
        }
        temp.persist(dir.join(FILE)).map(drop).map_err(io::Error::from)
    };
    let check = savecheck::check(save, |dir| std::fs::read(dir.join(FILE))).without_regressions();
    let check = check.faults([Family::ShortWrite]).sizes([2]).timeout(Duration::from_secs(3));
    let failure = check.try_run().unwrap_err();
    assert_eq!(failure.broken(), Some((Guarantee::Detectable, Family::ShortWrite)), "{failure}");
    assert_eq!(failure.outcomes(), Some((SaveOutcome::Hung, Outcome::Old)));
}
