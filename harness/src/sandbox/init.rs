//! A cell's init: it makes the namespaces and the mounts, and starts every process in the cell.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{FcntlArg, fcntl};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns, unshare};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getegid, geteuid, getpid, sethostname, setpgid};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::channel::{Channel, Notice, Order, Packet, Setup, Slot, Spawn};
use super::processes::Processes;
use crate::backend::fuse;
use crate::fault::Signal as Ending;
use crate::sys;
use strum::VariantArray;

const NONE: Option<&str> = None;

fn doing<T, E: Into<io::Error>>(what: &str, result: Result<T, E>) -> io::Result<T> {
    result.map_err(|cause| io::Error::other(format!("{what}: {}", cause.into())))
}

pub fn run() -> io::Result<()> {
    let mut channel = Channel::over(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let ended = SigSet::from(Signal::SIGCHLD);
    ended.thread_block()?;
    let Packet { message: Order::Setup(setup), mut fds, .. } = channel.receive()? else {
        return Ok(());
    };
    answer(&channel, set_up(&setup, &channel, fds.pop()))?;
    let result = serve(&mut channel, SignalFd::with_flags(&ended, SfdFlags::SFD_CLOEXEC)?);
    // In a PID namespace, the kernel does this when init exits.
    if setup.bind.is_none() {
        let mut processes = Processes::new(File::open("/proc")?.into(), getpid().as_raw(), false);
        while processes.kill_all() > 0 {
            while sys::reap().is_some() {}
        }
    }
    result
}

fn answer(channel: &Channel, result: io::Result<Vec<OwnedFd>>) -> io::Result<()> {
    match result {
        Ok(fds) => channel.send(
            &Notice::Ready(getpid().as_raw()),
            &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
        ),
        Err(cause) => channel.send(&Notice::Failed(cause.to_string()), &[]),
    }
}

fn serve(channel: &mut Channel, ended: SignalFd) -> io::Result<()> {
    let mut children = HashMap::new();
    let home = File::open("/proc/self/ns/mnt");
    let home = || home.as_ref().map_err(|cause| io::Error::from(cause.kind()));
    let last_pid = File::options().write(true).open("/proc/sys/kernel/ns_last_pid");
    loop {
        let mut ready =
            [channel.as_fd(), ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut ready, PollTimeout::NONE);
        let [ordered, reaps] = ready.map(|fd| fd.any() == Some(true));
        if reaps {
            ended.read_signal()?;
            while let Some((child, status)) = sys::reap() {
                children
                    .remove(&child)
                    .map_or(Ok(()), |id| channel.send(&Notice::Exited { id, status }, &[]))?;
            }
        }
        if !ordered {
            continue;
        }
        let packet = channel.receive()?;
        match packet.message {
            Order::View(view) => answer(channel, away(home(), || Ok(view.enter()?.into())))?,
            Order::Mount(path) => {
                answer(channel, away(home(), || mount_apart(&path, &packet.fds[0])))?
            }
            Order::Carry(path) => {
                answer(channel, away(home(), || carry(&path, &packet.fds[0], &packet.fds[1])))?
            }
            Order::Greet(path) => answer(channel, away(home(), || greet(&path, &packet.fds[1])))?,
            Order::Listen(port) => {
                answer(channel, TcpListener::bind(("127.0.0.1", port)).map(|it| vec![it.into()]))?
            }
            Order::Knock => {
                let _ = fs::remove_dir("");
                answer(channel, Ok(Vec::new()))?
            }
            Order::Spawn(spawn) => {
                if let (Some(pid), Ok(file)) = (spawn.last_pid, &last_pid) {
                    // If this write fails, ids are still distinct within a cell.
                    let _ = file.write_at(pid.to_string().as_bytes(), 0);
                }
                if let Some(child) = spawn_quickly(&spawn, &packet.fds, home().ok())? {
                    children.insert(child, spawn.id);
                    channel.send(&Notice::Started { id: spawn.id, pid: child.as_raw() }, &[])?;
                    continue;
                }
                match sys::fork_single_threaded() {
                    Ok(Some(child)) => drop(children.insert(child, spawn.id)),
                    Ok(None) => {
                        let Err(cause) = become_workload(channel, &spawn, packet.fds);
                        eprintln!("cannot start {}: {cause}", spawn.argv[0].display());
                        sys::exit_now(127);
                    }
                    Err(cause) => answer(channel, Err(cause))?,
                }
            }
            Order::Setup(_) => {}
        }
    }
}

fn set_up(setup: &Setup, channel: &Channel, handles: Option<OwnedFd>) -> io::Result<Vec<OwnedFd>> {
    match &setup.bind {
        Some((own, common)) => {
            unshare_namespaces(setup.private_network)?;
            become_process_one(channel, handles)?;
            furnish(own, common, setup.private_network)?;
        }
        None => prctl::set_child_subreaper(true)?,
    }
    Ending::VARIANTS.iter().for_each(|signal| sys::stop_ignoring(signal.number() as i32));
    let listener = (!setup.filter.is_empty()).then(|| sys::install_filter(&setup.filter, true));
    let listener = listener.and_then(|listener| listener.ok()?);
    Ok([doing("opening /proc", File::open("/proc"))?.into()].into_iter().chain(listener).collect())
}

fn unshare_namespaces(private_network: bool) -> io::Result<()> {
    let mut wanted = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    wanted.set(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS, private_network);
    if unshare(wanted).is_err() {
        let (uid, gid) = (geteuid(), getegid());
        doing("making a user namespace", unshare(wanted | CloneFlags::CLONE_NEWUSER))?;
        for (file, text) in [
            ("setgroups", "deny".into()),
            ("uid_map", format!("{uid} {uid} 1")),
            ("gid_map", format!("{gid} {gid} 1")),
        ] {
            doing(
                "mapping ids in a user namespace",
                fs::write(Path::new("/proc/self").join(file), text),
            )?;
        }
    }
    Ok(())
}

/// Forks, since only a child enters the new PID namespace. The parent stays outside, where it sees
/// the same process ids as savecheck, and answers on `handles`.
fn become_process_one(channel: &Channel, handles: Option<OwnedFd>) -> io::Result<()> {
    if let Some(init) = sys::fork_single_threaded()? {
        // savecheck learns of init's death by the closing of this socket.
        sys::pass_on(io::stdin().as_fd(), channel.as_fd().as_raw_fd())?;
        // `handles` closes once no process uses init's filter, and on Linux 6.1 a zombie still
        // does.
        sys::leave_no_zombies();
        let _ = handles.map(fuse::find_handles);
        let _ = nix::sys::wait::waitpid(init, None);
        sys::exit_now(0);
    }
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

fn furnish(own: &Path, common: &Path, private_network: bool) -> io::Result<()> {
    doing(
        "making mounts private",
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE),
    )?;
    doing(
        "mounting /proc",
        mount(
            Some("proc"),
            "/proc",
            Some("proc"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC,
            NONE,
        ),
    )?;
    refuse_a_chroot()?;
    doing("binding the scratch folder", mount(Some(own), common, NONE, MsFlags::MS_BIND, NONE))?;
    if private_network {
        doing("bringing up loopback", sys::bring_loopback_up(UnixDatagram::unbound()?.as_fd()))?;
        // Ranks meet at the host's name, and the real one leads to no address here.
        let _ = sethostname("localhost");
    }
    Ok(())
}

/// Fails inside a chroot, which each process of a run would escape by entering a mount namespace.
fn refuse_a_chroot() -> io::Result<()> {
    let mounts = || fs::read("/proc/self/mountinfo").ok();
    let (before, folder) = (mounts(), std::env::current_dir());
    setns(File::open("/proc/self/ns/mnt")?, CloneFlags::CLONE_NEWNS)?;
    if mounts() != before {
        return Err(io::Error::other("namespaces cannot be used inside a chroot"));
    }
    // Entering has changed the working folder too.
    let _ = folder.map(std::env::set_current_dir);
    Ok(())
}

/// Does `work`, which may enter other mount namespaces, and comes back to `home`.
fn away(
    home: io::Result<&File>,
    work: impl FnOnce() -> io::Result<Vec<OwnedFd>>,
) -> io::Result<Vec<OwnedFd>> {
    let (home, result) = (home?, work());
    setns(home, CloneFlags::CLONE_NEWNS)?;
    result
}

/// Enters a copy of `view`, and returns it. So several mounts can have the same path.
fn enter_a_copy(view: &OwnedFd) -> io::Result<OwnedFd> {
    setns(view, CloneFlags::CLONE_NEWNS)?;
    doing("making a mount namespace", unshare(CloneFlags::CLONE_NEWNS))?;
    Ok(File::open("/proc/self/ns/mnt")?.into())
}

fn mount_apart(path: &Path, view: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    let device =
        doing("opening /dev/fuse", File::options().read(true).write(true).open("/dev/fuse"))?;
    let namespace = enter_a_copy(view)?;
    let options = format!(
        "fd={},rootmode=40000,user_id={},group_id={},allow_other",
        device.as_raw_fd(),
        geteuid(),
        getegid()
    );
    let mounted = mount(
        Some("savecheck"),
        path,
        Some("fuse"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some(&*options),
    );
    doing("mounting FUSE", mounted)?;
    Ok(vec![device.into(), namespace])
}

fn carry(path: &Path, view: &OwnedFd, earlier: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    setns(earlier, CloneFlags::CLONE_NEWNS)?;
    let mount =
        open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let namespace = enter_a_copy(view)?;
    move_mount(mount, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    Ok(vec![namespace])
}

fn greet(path: &Path, namespace: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    setns(namespace, CloneFlags::CLONE_NEWNS)?;
    // The call fails outside a run, but all that matters is that it reaches the mount's server.
    let _ = nix::sys::statvfs::statvfs(path);
    Ok(Vec::new())
}

/// Starts a plain process on a mount without forking init, which is a good part of a trial's cost.
/// `None` if a fork is needed, to prepare the process or to report why it cannot start.
fn spawn_quickly(spawn: &Spawn, fds: &[OwnedFd], home: Option<&File>) -> io::Result<Option<Pid>> {
    let namespace = spawn.slots.iter().position(|slot| *slot == Slot::Namespace);
    let is_plain = !spawn.privileged && spawn.filter.is_empty() && !spawn.starts_on_the_disk;
    let (Some(namespace), Some(home)) = (namespace.filter(|_| is_plain), home) else {
        return Ok(None);
    };
    let start = || -> io::Result<Pid> {
        let (mut actions, mut attributes) =
            (PosixSpawnFileActions::init()?, PosixSpawnAttr::init()?);
        let moved = out_of_the_way(fds)?;
        for (slot, fd) in spawn.slots.iter().zip(&moved) {
            if let Slot::Fd(number) = slot {
                actions.add_dup2(fd.as_raw_fd(), *number)?;
            }
        }
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETPGROUP,
        )?;
        let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
        env.extend(spawn.env.iter().map(|(name, value)| (name.into(), value.into())));
        let env = env
            .iter()
            .map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let argv = spawn
            .argv
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        setns(&fds[namespace], CloneFlags::CLONE_NEWNS)?;
        std::env::set_current_dir(&spawn.folder)?;
        Ok(posix_spawnp(
            &argv[0],
            &actions,
            &attributes,
            &argv,
            &env.collect::<Result<Vec<_>, _>>()?,
        )?)
    };
    let child = start().ok();
    setns(home, CloneFlags::CLONE_NEWNS)?;
    Ok(child)
}

/// Duplicates `fds` to high numbers, so that they do not clash with the numbers they are to get.
fn out_of_the_way(fds: &[OwnedFd]) -> nix::Result<Vec<OwnedFd>> {
    fds.iter().map(|fd| fcntl(fd, FcntlArg::F_DUPFD_CLOEXEC(16)).map(sys::own)).collect()
}

fn become_workload(
    channel: &Channel,
    spawn: &Spawn,
    fds: Vec<OwnedFd>,
) -> io::Result<std::convert::Infallible> {
    // Use a process group: Linux would schedule a new session apart, ignoring savecheck's `nice`.
    setpgid(getpid(), getpid())?;
    SigSet::empty().thread_set_mask()?;
    channel.send(&Notice::Started { id: spawn.id, pid: getpid().as_raw() }, &[])?;
    let moved = out_of_the_way(&fds)?;
    drop(fds);
    for (slot, fd) in spawn.slots.iter().zip(moved) {
        match slot {
            Slot::Fd(number) => sys::pass_on(fd.as_fd(), *number)?,
            Slot::Namespace => setns(fd, CloneFlags::CLONE_NEWNS)?,
            Slot::Go => {
                File::from(fd).read_exact(&mut [0])?;
                doing("installing a seccomp filter", sys::install_filter(&spawn.filter, false))?;
            }
        }
    }
    if spawn.privileged {
        sys::keep_namespace_capabilities()?;
    }
    doing(
        &format!("entering {}", spawn.folder.display()),
        std::env::set_current_dir(&spawn.folder),
    )?;
    Err(Command::new(&spawn.argv[0]).args(&spawn.argv[1..]).envs(spawn.env.iter().cloned()).exec())
}
