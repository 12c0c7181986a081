//! Every use of `unsafe` in savecheck: the system calls that `nix` does not wrap safely.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid};

/// The child's id in the parent, and `None` in the child. Only for helper processes.
pub fn fork_single_threaded() -> io::Result<Option<Pid>> {
    // SAFETY: helpers never start a thread, so the child may do all that its parent may.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends a helper without running the exit handlers of a program that never started.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// For a descriptor that a system call has just returned, and that nothing else owns.
pub fn own(fresh: RawFd) -> OwnedFd {
    // SAFETY: the kernel has just made this descriptor for the caller.
    unsafe { OwnedFd::from_raw_fd(fresh) }
}

/// Makes `source` descriptor number `target` in the program about to be executed.
pub fn pass_on(source: BorrowedFd, target: RawFd) -> io::Result<()> {
    // SAFETY: whatever had the number `target` is not used again before the exec.
    Errno::result(unsafe { libc::dup2(source.as_raw_fd(), target) })?;
    Ok(())
}

/// Signals the process whose `/proc` folder is open as `process`, also in another PID namespace.
pub fn signal_by_handle(process: BorrowedFd, signal: i32) -> io::Result<()> {
    // SAFETY: a null `siginfo` is allowed, and nothing else is a pointer.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal, 0usize, 0)
    })?;
    Ok(())
}

/// A shell that starts savecheck in the background has it ignore SIGINT, and that is inherited.
pub fn stop_ignoring(signal: i32) {
    // SAFETY: the default action runs no code of this program.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// A copy of the descriptor `fd` of another process.
pub fn borrow_descriptor(process: i32, fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it takes no pointer.
    let process = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
    let process = own(process as RawFd);
    // SAFETY: nor does this.
    let copy = unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) };
    Ok(own(Errno::result(copy)? as RawFd))
}

/// Makes an `ioctl` whose `request` says that it reads one 64-bit number.
pub fn ask_number(file: BorrowedFd, request: u32) -> io::Result<u64> {
    assert_eq!(request >> 16 & 0x1fff, 8, "the request has the size of its answer in it");
    let mut number = 0u64;
    // SAFETY: the kernel writes as many bytes as the request says, and `number` has that many.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request as _, &mut number) })?;
    Ok(number)
}

/// Lets the program about to be executed keep the capabilities to enter a mount namespace.
pub fn keep_namespace_capabilities() -> io::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    const CAP_SYS_CHROOT: u32 = 18;
    const CAP_SYS_ADMIN: u32 = 21;
    let mut header = [CAPABILITY_VERSION_3, 0];
    // Effective, permitted and inheritable, for the low and the high 32 capabilities.
    let mut sets = [0u32; 6];
    // SAFETY: both arrays have the layout and size that version 3 of these calls reads and writes.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()))?;
        sets[2] |= 1 << CAP_SYS_CHROOT | 1 << CAP_SYS_ADMIN;
        Errno::result(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()))?;
        for capability in [CAP_SYS_CHROOT, CAP_SYS_ADMIN] {
            Errno::result(libc::prctl(
                libc::PR_CAP_AMBIENT,
                libc::PR_CAP_AMBIENT_RAISE,
                libc::c_ulong::from(capability),
                0usize,
                0usize,
            ))?;
        }
    }
    Ok(())
}

fn set_mount_attributes(path: &CStr, set: u64) -> nix::Result<()> {
    // What to set, what to clear, the propagation, and a user namespace.
    let (attributes, all_below) = ([set, 0, 0, 0], libc::AT_RECURSIVE);
    let (path, size) = (path.as_ptr(), size_of_val(&attributes));
    // SAFETY: the kernel only reads the path and `size` bytes of the attributes, during the call.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, all_below, &attributes, size)
    })
    .map(drop)
}

/// Makes the mount at `path` read-only in this namespace, with all below it.
pub fn make_tree_read_only(path: &CStr) -> nix::Result<()> {
    set_mount_attributes(path, libc::MOUNT_ATTR_RDONLY)
}

/// True from Linux 5.12 on. It asks for no change.
pub fn can_make_trees_read_only() -> bool {
    set_mount_attributes(c"/", 0) != Err(Errno::ENOSYS)
}

pub fn bring_loopback_up(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: an all-zero `ifreq` is valid, and it outlives the call that reads it.
    Errno::result(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })?;
    Ok(())
}

/// Installs a seccomp filter, each of whose instructions is a `sock_filter` read as one number.
/// Returns the descriptor on which its notifications arrive, if `listen`.
pub fn install_filter(program: &[u64], listen: bool) -> io::Result<Option<OwnedFd>> {
    nix::sys::prctl::set_no_new_privs()?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        // SAFETY: a `sock_filter` is eight bytes, and the kernel only reads the program, during the
        // call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    };
    if !listen {
        return Ok(install(0).map(|_| None)?);
    }
    // From Linux 5.19, a signal need not interrupt a call that the listener has taken.
    let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let listener = install(listening | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| install(listening))?;
    // From 6.6, the caller and the listener can take turns on one processor, which is faster.
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value.
    unsafe {
        libc::ioctl(listener as RawFd, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS as _, SYNC_WAKE_UP)
    };
    Ok(Some(own(listener as RawFd)))
}

pub fn receive_notification(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the kernel wants the structure zeroed, which is a valid value, and fills it in.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV as _,
            &mut call,
        ))?;
        Ok(call)
    }
}

/// Lets the call go on to the kernel if `proceed`, else returns 0 or the error from it.
pub fn answer_notification(
    listener: BorrowedFd,
    id: u64,
    proceed: Result<bool, Errno>,
) -> io::Result<()> {
    let flags = if proceed == Ok(true) { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
    let error = proceed.map_or_else(|errno| -(errno as i32), |_| 0);
    let answer = libc::seccomp_notif_resp { id, val: 0, error, flags };
    // SAFETY: the kernel only reads the structure, during the call.
    Errno::result(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND as _, &answer)
    })?;
    Ok(())
}

/// The next event of any of this thread's tracees, with its raw status: `nix` cannot represent
/// the real-time signals that threads send each other. `None` once no tracee is left.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn wait_for_tracee() -> Option<(Pid, i32)> {
    tracee_event(0)
}

/// The same, or `None` at once if there is no event yet.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn poll_tracees() -> Option<(Pid, i32)> {
    tracee_event(libc::WNOHANG).filter(|(thread, _)| thread.as_raw() > 0)
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn tracee_event(flags: i32) -> Option<(Pid, i32)> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call that writes it.
        match Errno::result(unsafe {
            libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD | flags)
        }) {
            Err(Errno::EINTR) => {}
            thread => return Some((Pid::from_raw(thread.ok()?), status)),
        }
    }
}

/// `PTRACE_CONT` or `PTRACE_LISTEN`, with any signal. It fails only if the thread has been killed.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn resume_tracee(request: impl Into<i64>, thread: Pid, signal: i32) {
    // SAFETY: neither request takes a pointer.
    unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request.into(),
            i64::from(thread.as_raw()),
            0usize,
            i64::from(signal),
        )
    };
}

/// Changes the call at which a tracee is stopped. Here no ordinary register does that.
#[cfg(target_arch = "aarch64")]
pub fn set_call_number(thread: Pid, mut number: i32) -> nix::Result<()> {
    const NT_ARM_SYSTEM_CALL: usize = 0x404;
    let mut part = libc::iovec { iov_base: (&raw mut number).cast(), iov_len: size_of::<i32>() };
    // SAFETY: `part` describes `number`, and both outlive the call.
    let set = unsafe {
        libc::ptrace(libc::PTRACE_SETREGSET, thread.as_raw(), NT_ARM_SYSTEM_CALL, &mut part)
    };
    Errno::result(set).map(drop)
}

/// Has the threads that start from now on share one heap. glibc would give each its own, and keep
/// every one at its peak.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Has the kernel reap this process's children. Waiting for one then fails once it has ended.
pub fn leave_no_zombies() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// A child that has ended, with its raw status, without waiting for one.
pub fn reap() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call that writes it.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (child > 0).then(|| (Pid::from_raw(child), status))
}
