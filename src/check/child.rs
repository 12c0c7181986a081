//! How closures get into processes of their own: the test binary is started again, runs the same
//! test, and plays its role when it comes to the same check.
//!
//! A fork would be cheaper, but a fork of a process with other threads may hold their locks for ever.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe, Location};
use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

use savecheck_harness::error::{Error, OnHost, Result};
use savecheck_harness::scenario::Workload;
use savecheck_harness::workload::program;
use serde::{Deserialize, Serialize};

use super::report::Conclusion;

/// Set in a copy: the folder with its briefing, and with each version's payload.
const FOLDER: &str = "SAVECHECK_CHECK";
const BRIEFING: &str = "briefing.json";
/// What the test harness prints in a copy, before the test itself can.
pub const GREETING: &str = "running 1 test\n";
const PANICKED: i32 = 101;

type Save<'a> = dyn Fn(&Path, u64, &[u8]) -> Result<(), String> + Sync + 'a;
type Load<'a> = dyn FnOnce(&Path) -> Result<Option<Vec<u8>>, String> + 'a;

pub struct Closures<'a> {
    pub save: Box<Save<'a>>,
    pub load: Box<Load<'a>>,
}

thread_local! {
    /// The conclusions of this test's checks so far. Each test has a thread of its own.
    static CONCLUSIONS: RefCell<Vec<Conclusion>> = const { RefCell::new(Vec::new()) };
}

/// One check of one test.
pub struct Invocation {
    pub site: &'static Location<'static>,
    /// How many checks the test ran before.
    pub ordinal: usize,
    /// The test harness names a test's thread after it.
    pub thread: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Briefing {
    site: String,
    /// The conclusions of the earlier checks, which a copy reuses so that it takes the same path.
    earlier: Vec<Conclusion>,
}

impl Invocation {
    pub fn next(site: &'static Location<'static>) -> Self {
        let thread = thread::current().name().map(String::from);
        Self { site, ordinal: CONCLUSIONS.with_borrow(Vec::len), thread }
    }

    pub fn remember(conclusion: &Conclusion) {
        CONCLUSIONS.with_borrow_mut(|conclusions| conclusions.push(conclusion.clone()));
    }

    /// The workload that comes back to this check, with its briefing in `folder`.
    pub fn workload(&self, folder: &Path) -> Result<Workload> {
        let arguments: Vec<OsString> = match self.thread.as_deref() {
            // A doctest, or a test without the harness: the whole program is the test.
            Some("main") => env::args_os().skip(1).collect(),
            Some(test) => {
                [test, "--exact", "--include-ignored", "--nocapture", "--quiet", "--test-threads=1"]
                    .map(Into::into)
                    .into()
            }
            None => {
                return Err(Error::Workload(
                    "this thread has no name, so savecheck cannot tell which test to start again. Run the check on the test's own thread".into(),
                ));
            }
        };
        let program = env::current_exe().on_host("find the test binary")?;
        let briefing =
            Briefing { site: self.site.to_string(), earlier: CONCLUSIONS.with_borrow(Vec::clone) };
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(folder.join(BRIEFING), serde_json::to_vec(&briefing)?))
            .on_host("write to the scratch folder")?;
        Ok(Workload::Program {
            argv: [program.into()].into_iter().chain(arguments).collect(),
            env: vec![(FOLDER.into(), folder.display().to_string())],
        })
    }
}

pub fn payload_file(folder: &Path, version: u64) -> PathBuf {
    folder.join(format!("payload-{version}"))
}

/// In a copy: plays its role and exits, or gives the verdict of an earlier check. Else `None`.
pub fn divert(invocation: &Invocation, closures: Closures) -> Option<Conclusion> {
    let folder = PathBuf::from(env::var_os(FOLDER)?);
    let mut briefing: Briefing = fs::read(folder.join(BRIEFING))
        .and_then(|json| Ok(serde_json::from_slice(&json)?))
        .unwrap_or_else(|cause| give_up(&format!("cannot read what {FOLDER} names: {cause}")));
    if invocation.ordinal < briefing.earlier.len() {
        return Some(briefing.earlier.swap_remove(invocation.ordinal));
    }
    if briefing.site != invocation.site.to_string() {
        give_up(&format!("it came to the check at {} instead", invocation.site));
    }
    // One line, and without the thread's id, so that it is the same in every trial.
    panic::set_hook(Box::new(|panic| {
        let _ = writeln!(std::io::stderr(), "{}", panic.to_string().replacen(":\n", ": ", 1));
    }));
    let payload = |version| {
        fs::read(payload_file(&folder, version))
            .unwrap_or_else(|cause| give_up(&format!("cannot read payload {version}: {cause}")))
    };
    // Caught here, since to the harness a panic is a success if the test is `#[should_panic]`.
    let play = AssertUnwindSafe(|| {
        let several = program::play_several(payload, &closures.save);
        several.unwrap_or_else(|| program::play(payload, closures.save, closures.load))
    });
    process::exit(panic::catch_unwind(play).unwrap_or(PANICKED))
}

fn give_up(reason: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "{reason}");
    process::exit(2)
}

/// What a copy printed, without the harness's greeting.
pub fn own_words(output: &str) -> &str {
    output.trim_start().strip_prefix(GREETING.trim_end()).unwrap_or(output).trim()
}
