//! Finds which of a run's processes has made a connection.

use std::fs;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use crate::live::Live;

/// A process can connect before its start is reported. This is two seconds.
const MOST_LOOKS: usize = 2000;

/// The cell's `/proc`.
pub struct Peers(pub OwnedFd);

impl Peers {
    fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{inside}", self.0.as_raw_fd()).into()
    }

    pub fn actor_behind(&self, connection: &TcpStream, live: &Live) -> Option<usize> {
        let ports = [connection.peer_addr().ok()?.port(), connection.local_addr().ok()?.port()];
        for _ in 0..MOST_LOOKS {
            let leaders = live.leaders();
            if leaders.len() <= 1 {
                return leaders.first().map(|_| 0);
            }
            if let Some(any) = leaders.iter().flatten().find_map(|it| self.sockets_seen_by(*it)) {
                // A socket that has been closed has no inode, and nobody to answer.
                let socket = PathBuf::from(format!("socket:[{}]", inode(&any, ports)?));
                let all = fs::read_dir(self.path("")).ok()?.flatten();
                let mut all = all.filter_map(|it| it.file_name().to_str()?.parse().ok());
                let of_its_own =
                    |pid| self.actor_of(pid, &leaders).filter(|_| self.has(pid, &socket));
                if let Some(actor) = all.find_map(of_its_own) {
                    return Some(actor);
                }
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        None
    }

    fn sockets_seen_by(&self, process: i32) -> Option<String> {
        let read = |table| fs::read_to_string(self.path(&format!("{process}/net/{table}"))).ok();
        Some(read("tcp")? + &read("tcp6").unwrap_or_default())
    }

    fn has(&self, process: i32, socket: &PathBuf) -> bool {
        let descriptors = fs::read_dir(self.path(&format!("{process}/fd"))).into_iter().flatten();
        descriptors.flatten().any(|it| fs::read_link(it.path()).is_ok_and(|it| it == *socket))
    }

    /// Each leader has a process group, which its orphans stay in.
    fn actor_of(&self, process: i32, leaders: &[Option<i32>]) -> Option<usize> {
        let stat = fs::read_to_string(self.path(&format!("{process}/stat"))).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1);
        let (parent, group) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok());
        let own =
            leaders.iter().position(|it| *it == Some(process) || it.is_some() && *it == group);
        own.or_else(|| self.actor_of(Some(parent).filter(|it| *it > 1)?, leaders))
    }
}

/// Of the socket that is connected from the first port to the second.
fn inode(table: &str, ports: [u16; 2]) -> Option<u64> {
    table.lines().find_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let port = |at: usize| u16::from_str_radix(fields.get(at)?.rsplit(':').next()?, 16).ok();
        ([port(1)?, port(2)?] == ports).then(|| fields.get(9)?.parse().ok())?.filter(|it| *it != 0)
    })
}
