//! The seccomp filters: which system calls go to the broker, and which are refused outright.
//!
//! The first rule for a call decides, so the order in which rules are added matters. In particular,
//! the exceptions for brokered calls must come before [`add_brokered_calls`].

use libc::{c_long, sock_filter};

use crate::bpf::{Arg, FilterAction, FilterBuilder};
use crate::broker::{
    FILE_CALLS, LINK_CALLS, PRIORITY_CALLS, REFUSED_OPTIONS, SEGMENT_CALLS, SHARING_OPTIONS,
    SIGNAL_CALLS, SOCKET_CALLS, TUNING_CALLS,
};
use crate::spec::CommandTraits;

/// The number of `mseal`, the newest system call that has been reviewed. Later ones, and those of
/// the x32 ABI, are reported as missing.
const NEWEST_REVIEWED_CALL: u32 = 462;
/// From this version on, Landlock keeps signals inside the jail.
pub const SIGNAL_SCOPING_ABI: u32 = 6;
/// From this version on, Landlock covers Unix sockets that have a path.
const UNIX_SOCKET_ABI: u32 = 9;

const ALLOW: FilterAction = FilterAction::Allow;
const BROKER: FilterAction = FilterAction::Notify;
const REFUSE: FilterAction = FilterAction::Errno(libc::EPERM);
/// Reports a call as missing, so that programs fall back to an older one whose arguments the filter
/// can read.
const MISSING: FilterAction = FilterAction::Errno(libc::ENOSYS);
/// Reports success without running the call.
const PRETEND_SUCCESS: FilterAction = FilterAction::Errno(0);

/// Calls that take their arguments in memory, which a filter cannot read.
const OPAQUE_CALLS: &[c_long] = &[
    libc::SYS_openat2,
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
];

/// Calls that would get round the broker, or reach objects that the user's other processes share.
const REFUSED_CALLS: &[c_long] = &[
    libc::SYS_open_by_handle_at,
    libc::SYS_setns,
    libc::SYS_chroot,
    libc::SYS_mount,
    libc::SYS_open_tree,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    libc::SYS_syslog,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
];

/// A thread's own instruction or system call raises these signals, so they never arrive while it
/// waits for the broker.
const SYNCHRONOUS_SIGNALS: [i32; 8] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGPIPE,
    libc::SIGSYS,
];

/// Requests of `ioctl(2)`. They have the same numbers on x86-64 and AArch64.
mod ioctl {
    pub const TIOCSTI: i32 = 0x5412;
    pub const TIOCLINUX: i32 = 0x541c;
    pub const FS_IOC_SETFLAGS: i32 = 0x4008_6602;
    pub const FS_IOC_SETVERSION: i32 = 0x4008_7602;
    pub const EXT4_IOC_SETVERSION: i32 = 0x4008_6604;
    pub const FS_IOC_ENABLE_VERITY: i32 = 0x4080_6685;
    pub const FS_IOC_SET_ENCRYPTION_POLICY: i32 = 0x800c_6613_u32 as i32;
    pub const FS_IOC_FSSETXATTR: i32 = 0x401c_5820;
    pub const FIOSETOWN: i32 = 0x8901;
    pub const SIOCSPGRP: i32 = 0x8902;

    /// The bits of a request that say which driver or file system it belongs to.
    pub const TYPE_MASK: u32 = 0xff00;
    pub const BTRFS_TYPE: u32 = 0x9400;
    pub const BCACHEFS_TYPE: u32 = 0xbc00;
}

/// Builds the filter of a jailed program. A call that no rule names is allowed.
///
/// `command` is present if the program is a command, which shares its run's loopback and processes.
pub fn for_jail(landlock_abi: u32, command: Option<CommandTraits>) -> Vec<sock_filter> {
    let mut filter = FilterBuilder::new();
    filter.calls_above(NEWEST_REVIEWED_CALL, MISSING);

    add_open_rules(&mut filter);
    add_ioctl_rule(&mut filter, landlock_abi);
    add_broker_protections(&mut filter, command.is_some());
    add_socket_rules(&mut filter, landlock_abi);
    add_send_rules(&mut filter, command.is_some());
    add_socket_option_rule(&mut filter, command.is_some());
    filter.always(OPAQUE_CALLS, MISSING);
    filter.always(REFUSED_CALLS, REFUSE);
    add_access_rules(&mut filter);
    add_tracer_rules(&mut filter);
    add_brokered_calls(&mut filter);
    if landlock_abi < SIGNAL_SCOPING_ABI {
        add_signal_rules(&mut filter);
    } else if command.is_some() {
        // Landlock would stop a signal to another jail of the run.
        filter.always(&[libc::SYS_kill, libc::SYS_pidfd_send_signal], BROKER);
    }
    if command.is_some_and(|command| command.inspects_processes) {
        filter.always(LINK_CALLS, BROKER);
    }

    filter.finish(ALLOW)
}

/// An `O_PATH` descriptor gives no access to the file, so opening one does not need the broker.
fn add_open_rules(filter: &mut FilterBuilder) {
    let path_only = |flags: Arg| [flags.has_flag(libc::O_PATH, ALLOW)];

    filter.rule(libc::SYS_openat, &path_only(Arg(2)), BROKER);
    #[cfg(target_arch = "x86_64")]
    filter.rule(libc::SYS_open, &path_only(Arg(1)), BROKER);
}

fn add_ioctl_rule(filter: &mut FilterBuilder, landlock_abi: u32) {
    let request = Arg(1);
    let mut cases = vec![
        // These type into a terminal.
        request.equals(ioctl::TIOCSTI, REFUSE),
        request.equals(ioctl::TIOCLINUX, REFUSE),
        // These set a file's flags, version, verity, encryption and project, and need no write
        // access to do it.
        request.equals(ioctl::FS_IOC_SETFLAGS, REFUSE),
        request.equals(ioctl::FS_IOC_SETVERSION, REFUSE),
        request.equals(ioctl::EXT4_IOC_SETVERSION, REFUSE),
        request.equals(ioctl::FS_IOC_ENABLE_VERITY, REFUSE),
        request.equals(ioctl::FS_IOC_SET_ENCRYPTION_POLICY, REFUSE),
        request.equals(ioctl::FS_IOC_FSSETXATTR, REFUSE),
    ];

    // Without Landlock's scoping, naming a process as a descriptor's owner is a way to signal it.
    if landlock_abi < SIGNAL_SCOPING_ABI {
        cases.push(request.equals(ioctl::FIOSETOWN, REFUSE));
        cases.push(request.equals(ioctl::SIOCSPGRP, REFUSE));
    }

    // Btrfs and bcachefs make and remove subvolumes by requests that Landlock does not see. The
    // requests that clone a file's data are of btrfs's type, but are harmless.
    cases.extend([
        request.equals(libc::FICLONE as i32, ALLOW),
        request.equals(libc::FICLONERANGE as i32, ALLOW),
        request.masked_equals(ioctl::TYPE_MASK, ioctl::BTRFS_TYPE, REFUSE),
        request.masked_equals(ioctl::TYPE_MASK, ioctl::BCACHEFS_TYPE, REFUSE),
    ]);

    filter.rule(libc::SYS_ioctl, &cases, ALLOW);
}

/// Keeps a program from replacing, misleading or blinding the broker.
fn add_broker_protections(filter: &mut FilterBuilder, has_udp: bool) {
    // The kernel itself refuses a second supervisor only while the broker lives.
    let new_listener = Arg(1).has_flag(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32, REFUSE);
    filter.rule(libc::SYS_seccomp, &[new_listener], ALLOW);

    // In a namespace of the program's own, a path would mean one thing to the program and another
    // to the broker.
    let new_namespace = [Arg(0).has_flag(libc::CLONE_NEWUSER, REFUSE)];
    filter.rule(libc::SYS_unshare, &new_namespace, ALLOW);
    let mut clone_cases = Vec::from(new_namespace);
    if has_udp {
        // A process that shares another's descriptors can swap a socket that the broker has checked.
        let sharing = libc::CLONE_FILES as u32;
        clone_cases.push(Arg(0).masked_equals(
            sharing | libc::CLONE_THREAD as u32,
            sharing,
            BROKER,
        ));
    }
    filter.rule(libc::SYS_clone, &clone_cases, ALLOW);

    // The broker must be able to read the program's memory, so the program has to stay dumpable.
    let set_dumpable = Arg(0).equals(libc::PR_SET_DUMPABLE, PRETEND_SUCCESS);
    filter.rule(libc::SYS_prctl, &[set_dumpable], ALLOW);
}

/// Closes the ways to reach another socket that do not pass the broker.
fn add_socket_rules(filter: &mut FilterBuilder, landlock_abi: u32) {
    /// The bits of a socket's type that are not flags, such as `SOCK_CLOEXEC`.
    const SOCK_TYPE_MASK: u32 = 0xf;

    // A datagram socket can send to any path, whatever it is paired with. So a pair of them is
    // allowed only where Landlock checks those paths.
    let socket_type = Arg(1);
    let connected_types = [
        socket_type.masked_equals(SOCK_TYPE_MASK, libc::SOCK_STREAM as u32, ALLOW),
        socket_type.masked_equals(SOCK_TYPE_MASK, libc::SOCK_SEQPACKET as u32, ALLOW),
    ];
    let datagrams = if landlock_abi < UNIX_SOCKET_ABI {
        REFUSE
    } else {
        ALLOW
    };
    filter.rule(libc::SYS_socketpair, &connected_types, datagrams);
}

/// With UDP, the broker must see every call that can name where a datagram goes.
fn add_send_rules(filter: &mut FilterBuilder, has_udp: bool) {
    let otherwise = if has_udp { BROKER } else { ALLOW };
    // TCP Fast Open connects without a call to `connect`.
    let fast_open = |flags: Arg| flags.has_flag(libc::MSG_FASTOPEN, REFUSE);
    let no_address = Arg(5).equals(0, ALLOW);

    filter.rule(
        libc::SYS_sendto,
        &[fast_open(Arg(3)), no_address],
        otherwise,
    );
    filter.rule(libc::SYS_sendmsg, &[fast_open(Arg(2))], otherwise);
    filter.rule(libc::SYS_sendmmsg, &[fast_open(Arg(3))], otherwise);
}

fn add_socket_option_rule(filter: &mut FilterBuilder, has_udp: bool) {
    let level = Arg(1);
    let option = Arg(2);
    let mut options = Vec::new();
    if has_udp {
        options.extend(SHARING_OPTIONS.map(|number| option.equals(number, BROKER)));
    }
    options.extend([
        // At these levels, the numbers of the options below mean other things.
        level.equals(libc::SOL_SOCKET, ALLOW),
        level.equals(libc::SOL_TCP, ALLOW),
        // The minimum hop limit is what keeps a listener private.
        option.equals(libc::IP_MINTTL, REFUSE),
        option.equals(libc::IPV6_MINHOPCOUNT, REFUSE),
        // A routing header would send a loopback connection elsewhere.
        option.equals(libc::IPV6_RTHDR, REFUSE),
        option.equals(libc::IPV6_2292PKTOPTIONS, REFUSE),
    ]);
    if has_udp {
        options.extend(REFUSED_OPTIONS.map(|(_, number)| option.equals(number, BROKER)));
    }
    filter.rule(libc::SYS_setsockopt, &options, ALLOW);
}

/// Whether a file exists is no secret, so only a test of permissions needs the broker.
fn add_access_rules(filter: &mut FilterBuilder) {
    let existence_only = |mode: Arg| [mode.equals(libc::F_OK, ALLOW)];

    #[cfg(target_arch = "x86_64")]
    filter.rule(libc::SYS_access, &existence_only(Arg(1)), BROKER);
    filter.rule(libc::SYS_faccessat, &existence_only(Arg(2)), BROKER);
    filter.rule(libc::SYS_faccessat2, &existence_only(Arg(2)), BROKER);
}

/// Shows the broker the calls that decide whether the helper traces a process.
fn add_tracer_rules(filter: &mut FilterBuilder) {
    // The helper traces a process that sets a handler without `SA_RESTART`. A call whose new action
    // is null sets no handler.
    let signal = Arg(0);
    let new_action = Arg(1);
    let mut harmless = vec![new_action.equals(0, ALLOW)];
    for synchronous in SYNCHRONOUS_SIGNALS {
        harmless.push(signal.equals(synchronous, ALLOW));
    }
    filter.rule(libc::SYS_rt_sigaction, &harmless, BROKER);

    // The helper stops tracing a thread that a debugger wants.
    let request = Arg(0);
    let attaching = [
        request.equals(libc::PTRACE_TRACEME as i32, BROKER),
        request.equals(libc::PTRACE_ATTACH as i32, BROKER),
        request.equals(libc::PTRACE_SEIZE as i32, BROKER),
    ];
    filter.rule(libc::SYS_ptrace, &attaching, ALLOW);
}

/// Sends the broker the calls that name a file, a socket address or another process.
fn add_brokered_calls(filter: &mut FilterBuilder) {
    // Until the broker has closed its copy of a file that it opened, a lock on that file outlasts
    // the program's `close`. So an attempt that would not wait for the lock waits for the broker.
    let non_blocking = Arg(1).has_flag(libc::LOCK_NB, BROKER);
    filter.rule(libc::SYS_flock, &[non_blocking], ALLOW);

    // The C library makes this call as a program starts, before any signal handler could interrupt
    // it. So the broker learns what really runs, which the arguments of `execve` would not prove.
    filter.always(&[libc::SYS_set_tid_address], BROKER);

    filter.always(FILE_CALLS, BROKER);
    filter.always(SOCKET_CALLS, BROKER);
    filter.always(SEGMENT_CALLS, BROKER);

    // A process id of zero stands for the caller, which may tune itself.
    let on_itself = [Arg(0).equals(0, ALLOW)];
    for &call in TUNING_CALLS {
        filter.rule(call, &on_itself, BROKER);
    }
    filter.always(PRIORITY_CALLS, BROKER);
}

/// Keeps signals inside the jail, on a kernel whose Landlock cannot.
fn add_signal_rules(filter: &mut FilterBuilder) {
    const F_SETOWN_EX: i32 = 15;

    // Naming a process as a descriptor's owner is a way to signal it.
    let command = Arg(1);
    let set_owner = [
        command.equals(libc::F_SETOWN, REFUSE),
        command.equals(F_SETOWN_EX, REFUSE),
    ];
    filter.rule(libc::SYS_fcntl, &set_owner, ALLOW);

    filter.always(&[libc::SYS_pidfd_send_signal], MISSING);
    filter.always(SIGNAL_CALLS, BROKER);
}

/// Whether [`for_jail`]'s filter may have made this call wait for the broker.
///
/// Outside a jail none of these calls waits, except for `connect`, the `open` of a FIFO, and
/// sending on a full socket.
pub fn is_brokered(call: c_long, args: &[u64; 6]) -> bool {
    if call == libc::SYS_flock {
        let operation = args[1] as i32;
        return operation & libc::LOCK_NB != 0;
    }
    if call == libc::SYS_sendto {
        let address_length = args[5] as i32;
        return address_length != 0;
    }

    let brokered = [
        FILE_CALLS,
        SOCKET_CALLS,
        TUNING_CALLS,
        PRIORITY_CALLS,
        SIGNAL_CALLS,
        LINK_CALLS,
        &[
            libc::SYS_sendmsg,
            libc::SYS_sendmmsg,
            libc::SYS_setsockopt,
            libc::SYS_pidfd_send_signal,
            libc::SYS_clone,
            libc::SYS_rt_sigaction,
            libc::SYS_ptrace,
            libc::SYS_set_tid_address,
        ],
    ];
    brokered.iter().any(|calls| calls.contains(&call))
}

/// Builds the filter of a process that has all its descriptors, and needs only memory and the time.
///
/// The process can signal only itself. A call that no rule names is refused.
pub fn for_computation(own_pid: i32) -> Vec<sock_filter> {
    const MEMORY_CALLS: &[c_long] = &[
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_mremap,
        libc::SYS_mprotect,
        libc::SYS_madvise,
    ];
    const THREAD_CALLS: &[c_long] = &[
        libc::SYS_futex,
        libc::SYS_sigaltstack,
        libc::SYS_rt_sigprocmask,
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigreturn,
        libc::SYS_getpid,
        libc::SYS_gettid,
    ];
    const OTHER_CALLS: &[c_long] = &[
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_clock_gettime,
        libc::SYS_gettimeofday,
        libc::SYS_getrandom,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];

    let mut filter = FilterBuilder::new();
    filter.always(MEMORY_CALLS, ALLOW);
    filter.always(THREAD_CALLS, ALLOW);
    filter.always(OTHER_CALLS, ALLOW);
    filter.rule(libc::SYS_tgkill, &[Arg(0).equals(own_pid, ALLOW)], REFUSE);
    filter.finish(REFUSE)
}
