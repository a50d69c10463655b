//! The kernel's side of the guard; see `seccomp_unotify(2)`.

use std::io;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

use libc::{seccomp_data, seccomp_notif, sock_filter};

use super::calls::{HELD, OPENS, WRITING};
use crate::collect::cpu::procfs;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Whether calls can be held, read and resumed here, which takes Linux 5.5.
pub fn is_available() -> bool {
    // A filter binds only the thread that installs it.
    let trial = || {
        let listener = install(&[verdict(libc::SECCOMP_RET_ALLOW)])?;
        let error = Listener(listener).send_continue(0).err()?;
        (error.raw_os_error() == Some(libc::ENOENT)).then_some(())
    };
    let ptrace_scope = procfs::number("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0);
    let thread = std::thread::Builder::new().spawn(trial);
    ptrace_scope < 2 && thread.is_ok_and(|it| it.join().is_ok_and(|it| it.is_some()))
}

/// A filter for one process, and the socket through which its listener comes back.
pub struct Filter {
    code: Vec<sock_filter>,
    ours: UnixDatagram,
    theirs: UnixDatagram,
}

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: RawFd,
}

impl Filter {
    pub fn new() -> io::Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let allow = verdict(libc::SECCOMP_RET_ALLOW);
        let hold = verdict(libc::SECCOMP_RET_USER_NOTIF);
        let mut code = vec![
            load(offset_of!(seccomp_data, arch)),
            skip(libc::BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
            allow,
            load(offset_of!(seccomp_data, nr)),
        ];
        for call in HELD {
            code.extend([skip(libc::BPF_JEQ, call as u32, 0, 1), hold]);
        }
        for (call, flags) in OPENS {
            code.extend([
                skip(libc::BPF_JEQ, call as u32, 0, 4),
                load(offset_of!(seccomp_data, args) + 8 * flags),
                skip(libc::BPF_JSET, WRITING as u32, 0, 1),
                hold,
                allow,
            ]);
        }
        code.push(allow);
        Ok(Filter { code, ours, theirs })
    }

    /// For the new process, which ends if it cannot be guarded. Async-signal-safe.
    pub fn install(&self) {
        let sent = install(&self.code).is_some_and(|listener| {
            // SAFETY: `with_message` passes a valid message.
            let send = |message| unsafe { libc::sendmsg(self.theirs.as_raw_fd(), message, 0) };
            with_message(listener.as_raw_fd(), |message| send(message)).is_some()
        });
        if !sent {
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(126) };
        }
    }

    /// Readable once [`listener`](Self::listener) has something to give.
    pub fn socket(&self) -> RawFd {
        self.ours.as_raw_fd()
    }

    pub fn listener(&self) -> Option<Listener> {
        // SAFETY: `with_message` passes a valid message.
        let receive =
            |message| unsafe { libc::recvmsg(self.socket(), message, libc::MSG_CMSG_CLOEXEC) };
        let fd = with_message(-1, |message| receive(message))?;
        // SAFETY: a received descriptor is owned by nothing else.
        Some(Listener(unsafe { OwnedFd::from_raw_fd(fd) }))
    }
}

/// Calls `transfer` with a message of one byte and `fd`, and gives the descriptor in it afterwards.
fn with_message(fd: RawFd, transfer: impl FnOnce(*mut libc::msghdr) -> isize) -> Option<RawFd> {
    // SAFETY: both are plain data, for which all zeros is a value.
    let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { (zeroed(), zeroed()) };
    let mut byte = 0u8;
    let mut data = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    rights.header.cmsg_len = (offset_of!(Rights, fd) + size_of::<RawFd>()) as _;
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fd = fd;
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    (transfer(&raw mut message) == 1 && rights.fd >= 0).then_some(rights.fd)
}

fn install(code: &[sock_filter]) -> Option<OwnedFd> {
    let program = libc::sock_fprog {
        len: code.len() as u16,
        filter: code.as_ptr().cast_mut(),
    };
    // Without SPEC_ALLOW, older kernels turn off some speculation, and the program slows down.
    let needed = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // From Linux 5.19, the program's signals need not interrupt a call that is being judged.
    let wanted = needed | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` describes `code`, and a new descriptor is owned by nothing else.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64);
        [wanted, needed].into_iter().find_map(|flags| {
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            let fd = libc::syscall(libc::SYS_seccomp, mode, flags, &program);
            (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as RawFd))
        })
    }
}

fn statement(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

fn load(offset: usize) -> sock_filter {
    let code = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    statement(code, offset as u32, 0, 0)
}

fn skip(test: u32, operand: u32, if_true: u8, if_false: u8) -> sock_filter {
    statement(libc::BPF_JMP | test, operand, if_true, if_false)
}

fn verdict(action: u32) -> sock_filter {
    statement(libc::BPF_RET, action, 0, 0)
}

/// Readable while a call is held. Once it is closed, such calls fail.
pub struct Listener(OwnedFd);

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Listener {
    /// `None` if a signal has withdrawn the call.
    pub(super) fn receive(&self) -> Option<seccomp_notif> {
        // SAFETY: all zeros is a value of this plain data, which is what the request fills.
        unsafe {
            let mut call: seccomp_notif = zeroed();
            let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
            (libc::ioctl(self.as_raw_fd(), request, &mut call) == 0).then_some(call)
        }
    }

    pub(super) fn is_waiting(&self, call: &seccomp_notif) -> bool {
        let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
        // SAFETY: the request reads an id.
        unsafe { libc::ioctl(self.as_raw_fd(), request, &call.id) == 0 }
    }

    pub(super) fn resume(&self, call: &seccomp_notif) {
        // It fails only if the caller no longer waits.
        let _ = self.send_continue(call.id);
    }

    fn send_continue(&self, id: u64) -> io::Result<()> {
        let response = libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        // SAFETY: the request reads a response.
        match unsafe { libc::ioctl(self.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
