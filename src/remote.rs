//! How `savecheck inject` reaches the process that serves a mount.
//!
//! That listens on an abstract socket named after the mount's device, so it leaves no file behind.
//! Anyone can connect to such a socket or take its name, so each side checks the other's user.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use savecheck_harness::disk::ROOT;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A script may inject straight after it has started the mount in the background.
const TIME_TO_APPEAR: Duration = Duration::from_secs(3);
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: u64 = 1 << 20;

/// What to print, or why the request is refused.
type Answer = Result<String, String>;

fn address(mount: &Path) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("savecheck-mount-{}", mount.metadata()?.dev()))
}

fn is_same_user(peer: &UnixStream) -> io::Result<bool> {
    Ok(getsockopt(peer, PeerCredentials)?.uid() == geteuid().as_raw())
}

/// The device may be that of a mount that has just ended, whose process has yet to exit.
pub fn listen(mount: &Path) -> io::Result<UnixListener> {
    let (start, address) = (Instant::now(), address(mount)?);
    loop {
        match UnixListener::bind_addr(&address) {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && start.elapsed() < TIME_TO_APPEAR =>
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            bound => return bound,
        }
    }
}

/// Answers one request after another, without end.
pub fn serve<R: DeserializeOwned>(
    listener: &UnixListener,
    obey: impl Fn(R) -> anyhow::Result<String>,
) {
    let answer = |peer: UnixStream| -> io::Result<()> {
        if !is_same_user(&peer)? {
            return Ok(());
        }
        peer.set_read_timeout(Some(TIME_TO_ASK))?;
        peer.set_write_timeout(Some(TIME_TO_ASK))?;
        let answer: Answer = serde_json::from_reader((&peer).take(LONGEST_REQUEST))
            .context("the mount is served by another release of savecheck")
            .and_then(&obey)
            .map_err(|error| format!("{error:#}"));
        Ok(serde_json::to_writer(&peer, &answer)?)
    };
    // A client that has gone away is no concern of the mount's.
    listener.incoming().for_each(|peer| drop(peer.and_then(answer)));
}

pub fn ask(mount: &Path, request: &impl Serialize) -> anyhow::Result<String> {
    let server = connect(mount)?;
    ensure!(is_same_user(&server)?, "only the user who mounted {} can inject", mount.display());
    ensure!(
        mount.metadata()?.ino() == ROOT,
        "{} is inside a mount; give the folder that was mounted",
        mount.display()
    );
    serde_json::to_writer(&server, request)?;
    server.shutdown(Shutdown::Write)?;
    let answer: Answer = serde_json::from_reader(&server).context("the mount did not answer")?;
    answer.map_err(|refusal| anyhow!(refusal))
}

fn connect(mount: &Path) -> anyhow::Result<UnixStream> {
    let (start, shown) = (Instant::now(), mount.display());
    loop {
        match address(mount).and_then(|address| UnixStream::connect_addr(&address)) {
            Ok(server) => return Ok(server),
            Err(error) => match error.kind() {
                ErrorKind::ConnectionRefused if start.elapsed() < TIME_TO_APPEAR => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                ErrorKind::ConnectionRefused => {
                    bail!("{shown} is not mounted; start `savecheck mount` on it first")
                }
                ErrorKind::PermissionDenied => {
                    bail!("cannot reach {shown}: {error}; only the user who mounted it can inject")
                }
                _ => bail!("cannot reach {shown}: {error}"),
            },
        }
    }
}
