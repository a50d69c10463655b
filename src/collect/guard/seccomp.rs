//! The kernel's side of the guard; see `seccomp_unotify(2)`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

use libc::{seccomp_data, seccomp_notif, sock_filter};
use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};

use super::calls::{HELD, OPENS, WRITING};
use crate::collect::cpu::procfs;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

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
pub(crate) struct Filter {
    code: Vec<sock_filter>,
    ours: UnixDatagram,
    theirs: UnixDatagram,
}

impl Filter {
    pub(crate) fn new() -> io::Result<Self> {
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
    pub(crate) fn install(&self) {
        let sent = install(&self.code).is_some_and(|listener| {
            let (mut space, rights) = ([MaybeUninit::uninit(); CONTROL_BYTES], [listener.as_fd()]);
            let mut control = net::SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&rights));
            let byte = [IoSlice::new(&[0])];
            net::sendmsg(&self.theirs, &byte, &mut control, SendFlags::empty()).is_ok()
        });
        if !sent {
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(126) };
        }
    }

    /// Readable once [`listener`](Self::listener) has something to give.
    pub(crate) fn socket(&self) -> RawFd {
        self.ours.as_raw_fd()
    }

    pub(crate) fn listener(&self) -> Option<Listener> {
        let (mut space, mut byte) = ([MaybeUninit::uninit(); CONTROL_BYTES], [0]);
        let mut control = net::RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut byte)];
        net::recvmsg(&self.ours, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
        match control.drain().next()? {
            RecvAncillaryMessage::ScmRights(mut rights) => rights.next().map(Listener),
            _ => None,
        }
    }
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
    rustix::thread::set_no_new_privs(true).ok()?;
    // SAFETY: `program` describes `code`, and a new descriptor is owned by nothing else.
    unsafe {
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
pub(crate) struct Listener(OwnedFd);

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
