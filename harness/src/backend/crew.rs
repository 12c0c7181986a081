//! Threads that a workload's process may be waiting for, so that the scheduler can see if they rest.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Crew(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    starting: usize,
    running: Vec<i32>,
}

impl Crew {
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let members = self.0.clone();
        let enlisted = move || {
            let id = nix::unistd::gettid().as_raw();
            {
                let mut members = members.lock();
                members.starting -= 1;
                members.running.push(id);
            }
            work();
            members.lock().running.retain(|other| *other != id);
        };
        let mut members = self.0.lock();
        std::thread::Builder::new().name(name.into()).spawn(enlisted)?;
        members.starting += 1;
        Ok(())
    }

    /// Their ids, or `None` while one has yet to start.
    pub fn threads(&self) -> Option<Vec<i32>> {
        let members = self.0.lock();
        (members.starting == 0).then(|| members.running.clone())
    }
}
