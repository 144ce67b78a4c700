//! The seccomp filter: which system calls go to the broker, and which are refused outright.

use libc::{c_long, sock_filter};

use super::broker;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// `mseal`, the newest call that has been reviewed. Later ones, and x32's, are reported as missing.
const NEWEST_CALL: u32 = 462;
/// From this version on, Landlock keeps signals inside the jail.
const SCOPING_ABI: u32 = 6;
/// From this version on, it covers Unix sockets that have a path.
const UNIX_ABI: u32 = 9;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;
const REFUSE: u32 = fail(libc::EPERM);
/// Programs fall back to an older call, whose arguments the filter can read.
const MISSING: u32 = fail(libc::ENOSYS);
const PRETEND: u32 = fail(0);

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// Ways round the broker, and objects that the user's other processes share.
const REFUSED: &[c_long] = &[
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
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
];

/// A thread's own instruction or call raises these, so they never find it waiting for the broker.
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

/// If the low word of an argument, masked, has a value, then an action.
type Case = (u32, u32, u32, u32);

struct Filter(Vec<sock_filter>);

impl Filter {
    /// Leaves the call's number loaded.
    fn new() -> Self {
        let mut filter = Self(Vec::with_capacity(400));
        filter.load(4);
        filter.emit(libc::BPF_JMP | libc::BPF_JEQ, ARCHITECTURE, 1, 0);
        filter.answer(libc::SECCOMP_RET_KILL_PROCESS);
        filter.load(0);
        filter
    }

    fn emit(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        self.0.push(sock_filter {
            code: code as u16,
            jt,
            jf,
            k,
        });
    }

    fn load(&mut self, offset: u32) {
        self.emit(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    }

    fn answer(&mut self, action: u32) {
        self.emit(libc::BPF_RET, action, 0, 0);
    }

    /// The first rule for a call is the one that counts.
    fn rule(&mut self, call: c_long, cases: &[Case], otherwise: u32) {
        self.emit(
            libc::BPF_JMP | libc::BPF_JEQ,
            call as u32,
            0,
            (cases.len() * 4 + 1) as u8,
        );
        for (argument, mask, value, action) in cases {
            self.load(16 + 8 * argument);
            self.emit(libc::BPF_ALU | libc::BPF_AND, *mask, 0, 0);
            self.emit(libc::BPF_JMP | libc::BPF_JEQ, *value, 0, 1);
            self.answer(*action);
        }
        self.answer(otherwise);
    }
}

const fn equals(argument: u32, value: i32, action: u32) -> Case {
    (argument, u32::MAX, value as u32, action)
}

const fn has(argument: u32, flag: i32, action: u32) -> Case {
    (argument, flag as u32, flag as u32, action)
}

/// For a process that has all its descriptors, and needs only memory and the time. It can signal only itself.
pub fn computing(own: i32) -> Vec<sock_filter> {
    use libc::*;
    let mut filter = Filter::new();
    let memory = [
        SYS_brk,
        SYS_mmap,
        SYS_munmap,
        SYS_mremap,
        SYS_mprotect,
        SYS_madvise,
    ];
    let itself = [
        SYS_futex,
        SYS_sigaltstack,
        SYS_rt_sigprocmask,
        SYS_rt_sigaction,
        SYS_rt_sigreturn,
        SYS_getpid,
        SYS_gettid,
    ];
    let others = [
        SYS_read,
        SYS_write,
        SYS_clock_gettime,
        SYS_gettimeofday,
        SYS_getrandom,
        SYS_exit,
        SYS_exit_group,
    ];
    memory
        .into_iter()
        .chain(itself)
        .chain(others)
        .for_each(|call| filter.rule(call, &[], ALLOW));
    filter.rule(SYS_tgkill, &[equals(0, own, ALLOW)], REFUSE);
    filter.answer(REFUSE);
    filter.0
}

/// Whether this call may wait for the broker. Unjailed, none of these waits, but for a FIFO's `open` and `connect`.
pub fn is_brokered(call: c_long, args: &[u64; 6]) -> bool {
    if call == libc::SYS_flock {
        return args[1] as i32 & libc::LOCK_NB != 0;
    }
    let lists = [
        broker::FILE_CALLS,
        broker::SOCKET_CALLS,
        broker::TUNING_CALLS,
        broker::PRIORITY_CALLS,
        broker::SIGNAL_CALLS,
        &[libc::SYS_rt_sigaction, libc::SYS_ptrace],
    ];
    lists.iter().any(|calls| calls.contains(&call))
}

pub fn program(landlock_abi: u32) -> Vec<sock_filter> {
    let mut filter = Filter::new();
    filter.emit(libc::BPF_JMP | libc::BPF_JGT, NEWEST_CALL, 0, 1);
    filter.answer(MISSING);

    // An O_PATH descriptor gives no access to the file.
    filter.rule(libc::SYS_openat, &[has(2, libc::O_PATH, ALLOW)], BROKER);
    #[cfg(target_arch = "x86_64")]
    filter.rule(libc::SYS_open, &[has(1, libc::O_PATH, ALLOW)], BROKER);
    // Typing into a terminal, and a file's flags, version, verity, encryption and project, which need no write access.
    let requests = [
        0x5412,
        0x541c,
        0x4008_6602,
        0x4008_7602,
        0x4008_6604,
        0x4080_6685,
        0x800c_6613_u32 as i32,
        0x401c_5820,
    ];
    // Without scoping, naming a process as a descriptor's owner would be a way to signal it.
    let owners = [0x8901, 0x8902]
        .into_iter()
        .filter(|_| landlock_abi < SCOPING_ABI);
    let mut cases: Vec<Case> = requests
        .into_iter()
        .chain(owners)
        .map(|request| equals(1, request, REFUSE))
        .collect();
    // Btrfs and bcachefs make and remove subvolumes by requests that Landlock does not see. Cloning a file's data is harmless.
    cases.extend(
        [libc::FICLONE, libc::FICLONERANGE].map(|request| equals(1, request as i32, ALLOW)),
    );
    cases.extend([0x9400, 0xbc00].map(|kind| (1, 0xff00, kind, REFUSE)));
    filter.rule(libc::SYS_ioctl, &cases, ALLOW);
    // The kernel refuses a second supervisor only while the broker lives.
    filter.rule(
        libc::SYS_seccomp,
        &[has(
            1,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32,
            REFUSE,
        )],
        ALLOW,
    );
    // In a namespace of its own, a path would mean one thing to the program and another to the broker.
    filter.rule(
        libc::SYS_clone,
        &[has(0, libc::CLONE_NEWUSER, REFUSE)],
        ALLOW,
    );
    filter.rule(
        libc::SYS_unshare,
        &[has(0, libc::CLONE_NEWUSER, REFUSE)],
        ALLOW,
    );
    // The broker must be able to read the program's memory.
    filter.rule(
        libc::SYS_prctl,
        &[equals(0, libc::PR_SET_DUMPABLE, PRETEND)],
        ALLOW,
    );
    // A datagram socket can send to any path, whatever it is paired with.
    let paired = |kind: i32| (1, 0xf, kind as u32, ALLOW);
    let datagrams = if landlock_abi < UNIX_ABI {
        REFUSE
    } else {
        ALLOW
    };
    filter.rule(
        libc::SYS_socketpair,
        &[paired(libc::SOCK_STREAM), paired(libc::SOCK_SEQPACKET)],
        datagrams,
    );
    // Fast Open connects without `connect`.
    for (call, flags) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        filter.rule(call, &[has(flags, libc::MSG_FASTOPEN, REFUSE)], ALLOW);
    }
    // The least hop limit is what keeps a listener private, and a routing header would send a loopback connection
    // elsewhere. At the socket's own level these numbers mean other things.
    let options = [
        equals(1, libc::SOL_SOCKET, ALLOW),
        equals(1, libc::SOL_TCP, ALLOW),
        equals(2, libc::IP_MINTTL, REFUSE),
        equals(2, libc::IPV6_MINHOPCOUNT, REFUSE),
        equals(2, libc::IPV6_RTHDR, REFUSE),
        equals(2, libc::IPV6_2292PKTOPTIONS, REFUSE),
    ];
    filter.rule(libc::SYS_setsockopt, &options, ALLOW);
    for call in [
        libc::SYS_openat2,
        libc::SYS_clone3,
        libc::SYS_io_uring_setup,
    ] {
        filter.rule(call, &[], MISSING);
    }
    REFUSED
        .iter()
        .for_each(|call| filter.rule(*call, &[], REFUSE));
    // Whether a file exists is no secret.
    #[cfg(target_arch = "x86_64")]
    filter.rule(libc::SYS_access, &[equals(1, libc::F_OK, ALLOW)], BROKER);
    for call in [libc::SYS_faccessat, libc::SYS_faccessat2] {
        filter.rule(call, &[equals(2, libc::F_OK, ALLOW)], BROKER);
    }
    // The helper traces a process that sets a handler without `SA_RESTART`, and makes way for a debugger.
    let mut harmless = vec![equals(1, 0, ALLOW)];
    harmless.extend(SYNCHRONOUS_SIGNALS.map(|signal| equals(0, signal, ALLOW)));
    filter.rule(libc::SYS_rt_sigaction, &harmless, BROKER);
    let attaching = [
        libc::PTRACE_TRACEME,
        libc::PTRACE_ATTACH,
        libc::PTRACE_SEIZE,
    ];
    filter.rule(
        libc::SYS_ptrace,
        &attaching.map(|request| equals(0, request as i32, BROKER)),
        ALLOW,
    );
    // Until the broker has closed its copy of a file that it opened, a lock on that file outlasts the program's `close`.
    filter.rule(libc::SYS_flock, &[has(1, libc::LOCK_NB, BROKER)], ALLOW);
    broker::FILE_CALLS
        .iter()
        .chain(broker::SOCKET_CALLS)
        .for_each(|call| filter.rule(*call, &[], BROKER));
    broker::TUNING_CALLS
        .iter()
        .for_each(|call| filter.rule(*call, &[equals(0, 0, ALLOW)], BROKER));
    broker::PRIORITY_CALLS
        .iter()
        .for_each(|call| filter.rule(*call, &[], BROKER));
    if landlock_abi < SCOPING_ABI {
        const F_SETOWN_EX: i32 = 15;
        filter.rule(
            libc::SYS_fcntl,
            &[
                equals(1, libc::F_SETOWN, REFUSE),
                equals(1, F_SETOWN_EX, REFUSE),
            ],
            ALLOW,
        );
        filter.rule(libc::SYS_pidfd_send_signal, &[], MISSING);
        broker::SIGNAL_CALLS
            .iter()
            .for_each(|call| filter.rule(*call, &[], BROKER));
    }
    filter.answer(ALLOW);
    filter.0
}
