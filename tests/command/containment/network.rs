//! What a workload sends. Every server here is the test's own, on this machine.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::*;

/// Tries each of the test's servers, at import and in the save. Two ranks also talk to each other.
const SOURCE: &str = "
import contextlib, os, socket, time
tcp, udp, path, name = os.environ['SERVERS'].split()
def call_out():
    for family, kind, send in [
        (socket.AF_INET, socket.SOCK_STREAM, lambda s: s.connect(('127.0.0.1', int(tcp)))),
        (socket.AF_INET, socket.SOCK_DGRAM, lambda s: s.sendto(b'x', ('127.0.0.1', int(udp)))),
        (socket.AF_INET, socket.SOCK_DGRAM, lambda s: s.sendmsg([b'x'], [], 0, ('127.0.0.1', int(udp)))),
        (socket.AF_UNIX, socket.SOCK_STREAM, lambda s: s.connect(path)),
        (socket.AF_UNIX, socket.SOCK_STREAM, lambda s: s.connect('\\0' + name)),
    ]:
        with contextlib.suppress(OSError), socket.socket(family, kind) as own:
            own.settimeout(1)
            send(own)
call_out()
def state(version): return str(version)
def save(state, dir):
    call_out()
    for family, address in [(socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, os.environ['TMPDIR'] + f'/{os.getpid()}'), (socket.AF_UNIX, f'\\0{name}{os.getpid()}')]:
        with socket.socket(family) as server, socket.socket(family) as client:
            server.bind(address); server.listen(); client.connect(server.getsockname())
    (dir / 't').write_text(state)
    os.replace(dir / 't', dir / 'm')
def load(dir): return (dir / 'm').read_text()";

/// Which of a TCP, a UDP and two Unix servers heard from a run with `flags`.
fn reached(host: Host, flags: &str) -> ([bool; 4], Done) {
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    let (path, name) = (elsewhere.path("socket"), lab.path("name").display().to_string());
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let named = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let placed = UnixListener::bind(&path).unwrap();
    for open in [&path, &elsewhere.path("")] {
        std::fs::set_permissions(open, PermissionsExt::from_mode(0o777)).unwrap();
    }
    let ports = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    lab.write("w.py", SOURCE);
    let servers = format!("{} {} {} {name}", ports[0], ports[1], path.display());
    let done = host.run(&lab, &format!("SERVERS='{servers}' check w.py {flags}")).exits(0);
    let heard = [
        tcp.set_nonblocking(true).and_then(|()| tcp.accept()).is_ok(),
        udp.set_nonblocking(true).and_then(|()| udp.recv(&mut [0])).is_ok(),
        placed.set_nonblocking(true).and_then(|()| placed.accept()).is_ok(),
        named.set_nonblocking(true).and_then(|()| named.accept()).is_ok(),
    ];
    let done =
        if flags.is_empty() { done.says(&format!("`127.0.0.1:{}`", ports[0])) } else { done };
    (heard, done)
}

#[test]
fn no_server_hears_from_a_workload_unless_it_has_the_network() {
    for host in Host::rows() {
        let (heard, done) = reached(host, "");
        assert_eq!(heard, [false; 4], "on {host:?}");
        done.says("--network");
        assert_eq!(reached(host, "--network").0, [true; 4], "on {host:?}");
    }
}

#[test]
fn ranks_find_each_other_on_the_loopback() {
    let source = "
import os, socket, time
def state(version): return str(version)
def save(state, dir):
    address = (os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT']))
    if os.environ['RANK'] == '1':
        while (own := socket.socket()).connect_ex(address): time.sleep(0.002)
        return own.sendall(state.encode())
    (dir / 't').write_bytes(socket.create_server(address).accept()[0].recv(9))
    os.replace(dir / 't', dir / 'm')
def load(dir): return (dir / 'm').read_text()";
    for host in Host::rows() {
        let lab = Lab::new();
        lab.write("w.py", source);
        host.run(&lab, "check w.py --ranks 2 --faults truncate")
            .exits(1)
            .says("truncate")
            .breaks("detectable/truncate");
    }
}

#[test]
fn a_load_that_needs_the_network_is_not_blamed_and_a_finding_says_that_it_has_it() {
    if lacks_python() {
        return;
    }
    let (lab, server) = (Lab::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().for_each(drop));
    let source = format!(
        "
import socket
def state(version): return str(version)
def save(state, dir): (dir / 'm').write_text(state)
def load(dir):
    if (dir / 'm').read_text() == '2': socket.create_connection(('127.0.0.1', {port})).close()
    return (dir / 'm').read_text()"
    );
    let flags = "--faults kill --depth quick --allow-write logs";
    lab.python(&source, &[], flags).exits(3).says(&format!("`127.0.0.1:{port}`. --network"));
    let done = lab.python(&source, &[], &format!("{flags} --network")).exits(1);
    let replay = done.finding("atomic/kill")["replay"].as_str().unwrap();
    lab.shell(replay).exits(1).says("is run with --allow-write logs --network");
    lab.shell(&format!("{replay} --network=false")).says("is run with --allow-write logs\n");
}
