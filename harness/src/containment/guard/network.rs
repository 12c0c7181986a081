//! The guard's answer to a call on a socket.

use std::ffi::OsStr;
use std::fs;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use libc::{SYS_bind, SYS_connect, SYS_listen, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, c_long};
use nix::errno::Errno;

use super::Inspection;
use crate::containment::effect::Effect;
use crate::containment::locate::Location;
use crate::text::visible;

/// The starts of the paths of the sockets that only look up users and hosts, or that GPUs need.
const SERVICES: [&str; 8] = [
    "/run/nscd/",
    "/run/nslcd/",
    "/run/systemd/userdb/",
    "/run/samba/winbindd/",
    "/var/lib/sss/pipes/",
    "/run/nvidia",
    "/var/run/nvidia",
    "/tmp/nvidia-mps/",
];
const LONGEST_ADDRESS: u64 = 128;
/// The size of an `mmsghdr`, and how many the kernel takes in one call.
const MESSAGE_SIZE: u64 = size_of::<libc::mmsghdr>() as u64;
const MOST_MESSAGES: u64 = 1024;

#[derive(Debug, PartialEq)]
enum Address<'a> {
    Internet(SocketAddr),
    Path(&'a Path),
    Abstract(&'a OsStr),
    /// None at all, or the kernel's own.
    Local,
    Other(u16),
}

impl<'a> Address<'a> {
    fn read(bytes: &'a [u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Local };
        let internet = |ip: Option<IpAddr>| {
            let port = rest.first_chunk().copied().map(u16::from_be_bytes);
            ip.zip(port)
                .map_or(Self::Local, |(ip, port)| Self::Internet((ip.to_canonical(), port).into()))
        };
        match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_INET, _) => internet(
                bytes.get(4..8).and_then(|ip| <[u8; 4]>::try_from(ip).ok()).map(Into::into),
            ),
            (libc::AF_INET6, _) => internet(
                bytes.get(8..24).and_then(|ip| <[u8; 16]>::try_from(ip).ok()).map(Into::into),
            ),
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(OsStr::from_bytes(name)),
            (libc::AF_UNIX, [_, ..]) => {
                let path = rest.split(|byte| *byte == 0).next().unwrap_or_default();
                Self::Path(OsStr::from_bytes(path).as_ref())
            }
            (libc::AF_UNIX | libc::AF_UNSPEC | libc::AF_NETLINK | libc::AF_ALG, _) => Self::Local,
            (family, _) => Self::Other(family as u16),
        }
    }
}

pub fn is_socket_call(number: c_long) -> bool {
    [SYS_bind, SYS_listen, SYS_connect, SYS_sendto, SYS_sendmsg, SYS_sendmmsg].contains(&number)
}

fn is_this_host(ip: IpAddr) -> bool {
    let is_for_many = ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
    ip.is_loopback() || !is_for_many && UdpSocket::bind((ip, 0)).is_ok()
}

/// The inodes of the sockets in a table from `/proc/net` that take what is sent to `port`.
fn receivers(table: &str, port: u16) -> impl Iterator<Item = u64> {
    // Listening, for TCP. Bound or connected, for UDP, whose tables count what is dropped.
    let states: &[&str] = if table.contains("drops") { &["07", "01"] } else { &["0A"] };
    table.lines().filter_map(move |line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let own_port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
        (own_port == port && states.contains(fields.get(3)?))
            .then_some(fields.get(9)?.parse().ok()?)
    })
}

impl Inspection<'_> {
    pub fn socket_call(&mut self, number: c_long, arguments: [u64; 6]) -> Result<(), Errno> {
        let ([fd, first, second, _, to, to_len], tracee) = (arguments, self.sight.tracee);
        let socket = tracee.link(fd as i32);
        self.state.attempts.sockets.extend(fs::metadata(&socket).map(|socket| socket.ino()));
        let of_message = |header: u64| tracee.words(header, 2).map(|words| (words[0], words[1]));
        #[allow(non_upper_case_globals)]
        let addresses = match number {
            SYS_bind | SYS_connect => vec![(first, second)],
            SYS_sendto => vec![(to, to_len)],
            SYS_sendmsg => vec![of_message(first)?],
            SYS_sendmmsg => (0..(second as u32 as u64).min(MOST_MESSAGES))
                .map(|index| of_message(first + index * MESSAGE_SIZE))
                .collect::<Result<_, _>>()?,
            _ => Vec::new(),
        };
        for (address, len) in addresses.into_iter().filter(|(address, _)| *address != 0) {
            let bytes = tracee.bytes(address, (len as u32 as u64).min(LONGEST_ADDRESS) as usize)?;
            match number == SYS_bind {
                true => self.bind(Address::read(&bytes))?,
                false => self.reach(Address::read(&bytes), &socket)?,
            }
        }
        Ok(())
    }

    fn bind(&mut self, address: Address) -> Result<(), Errno> {
        match address {
            Address::Abstract(name) => drop(self.state.attempts.socket_names.insert(name.into())),
            Address::Path(path) if self.guard.watch.files => {
                if let Location::Host(path) = self.locate(libc::AT_FDCWD, path, false)? {
                    let made = self.change(&path, Effect::Create { is_folder: false });
                    made.map_err(|it| if it == Errno::EEXIST { Errno::EADDRINUSE } else { it })?;
                }
            }
            _ => {}
        }
        if let Address::Path(path) = address
            && let Ok(Location::Host(path)) = self.locate(libc::AT_FDCWD, path, false)
            && self.sight.reach(&path).symlink_metadata().is_err()
        {
            self.state.attempts.socket_names.insert(path.into());
        }
        Ok(())
    }

    fn reach(&mut self, address: Address, socket: &Path) -> Result<(), Errno> {
        let enforces = self.guard.watch.enforces_network;
        let shown = |name: &OsStr| visible(name.as_bytes(), false);
        let (name, errno) = match address {
            Address::Internet(to)
                if to.ip().is_loopback() && Some(to.port()) == self.state.open_port =>
            {
                return Ok(());
            }
            Address::Internet(to)
                if to.ip().is_loopback()
                    || to.ip().is_unspecified()
                    || enforces && is_this_host(to.ip()) =>
            {
                let theirs = self.receivers(socket, to.port());
                if theirs.is_empty() && enforces {
                    // As the kernel would say. A rank asks again until another listens.
                    return Err(Errno::ECONNREFUSED);
                } else if theirs.iter().all(|it| self.state.attempts.sockets.contains(it)) {
                    return Ok(());
                }
                (to.to_string(), Errno::ECONNREFUSED)
            }
            Address::Internet(to) => (to.to_string(), Errno::ENETUNREACH),
            Address::Abstract(name)
                if enforces && !self.state.attempts.socket_names.contains(name) =>
            {
                (format!("@{}", shown(name)), Errno::ECONNREFUSED)
            }
            Address::Path(path) => match self.real_socket(path)? {
                Some(path) => (shown(path.as_os_str()), Errno::ECONNREFUSED),
                None => return Ok(()),
            },
            Address::Other(family) => (format!("address family {family}"), Errno::ENETUNREACH),
            Address::Abstract(_) | Address::Local => return Ok(()),
        };
        // Which name server is asked says nothing of the workload.
        let name = if name.ends_with(":53") { "DNS".into() } else { name };
        self.state.attempts.addresses.insert(name);
        // In a network of its own, the kernel knows best. Only a socket with a path is outside that.
        if enforces || !matches!(address, Address::Internet(_)) { Err(errno) } else { Ok(()) }
    }

    /// The sockets on savecheck's own network that would take what `socket` sends to `port`.
    fn receivers(&self, socket: &Path, port: u16) -> Vec<u64> {
        let protocol = xattr::get_deref(socket, "system.sockprotoname").ok().flatten();
        let tables: &[_] = match protocol.as_deref().and_then(|name| name.get(..3)) {
            Some(b"TCP") => &["tcp", "tcp6"],
            Some(b"UDP") => &["udp", "udp6"],
            _ => &["tcp", "tcp6", "udp", "udp6"],
        };
        let read =
            |table| fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default();
        tables.iter().flat_map(|table| Vec::from_iter(receivers(&read(table), port))).collect()
    }

    /// Where `path` leads, if that is to the socket of a real service that could change something.
    fn real_socket(&mut self, path: &Path) -> Result<Option<PathBuf>, Errno> {
        let Location::Host(path) = self.locate(libc::AT_FDCWD, path, true)? else {
            return Ok(None);
        };
        let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
        let is_own = self.guard.is_scratch(&path)
            || self.state.attempts.socket_names.contains(path.as_os_str());
        let for_gpus =
            std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").is_some_and(|it| path.starts_with(it));
        let text = path.as_os_str().as_bytes();
        let is_harmless =
            for_gpus || SERVICES.iter().any(|start| text.starts_with(start.as_bytes()));
        Ok((is_socket && !is_own && !is_harmless).then_some(path))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn an_ipv4_address_is_the_same_inside_an_ipv6_one() {
        let with = |family: i32, rest: &[u8]| [&(family as u16).to_ne_bytes(), rest].concat();
        let plain = with(libc::AF_INET, &[0, 80, 127, 0, 0, 1]);
        let mapped =
            with(libc::AF_INET6, &[&[0, 80][..], &[0; 14], &[255, 255, 127, 0, 0, 1]].concat());
        assert_eq!(Address::read(&plain), Address::Internet("127.0.0.1:80".parse().unwrap()));
        assert_eq!(Address::read(&mapped), Address::read(&plain));
        assert_eq!(
            Address::read(&with(libc::AF_UNIX, b"/a\0junk")),
            Address::Path(Path::new("/a"))
        );
    }

    #[test]
    fn the_socket_that_listens_on_a_port_is_found() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let inode = fs::metadata(format!("/proc/self/fd/{}", server.as_raw_fd())).unwrap().ino();
        let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
        assert_eq!(Vec::from_iter(receivers(&table, server.local_addr().unwrap().port())), [inode]);
    }
}
