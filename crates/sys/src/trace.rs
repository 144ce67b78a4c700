//! The `ptrace` requests that the jail's tracer makes. Unlike nix's wrappers, these can pass on a real-time signal.

use nix::errno::Errno;
use nix::unistd::Pid;

/// The system call that a stopped thread was in, with what it is about to return.
pub struct SystemCall {
    pub number: libc::c_long,
    pub args: [u64; 6],
    pub result: i64,
}

/// Makes a request whose address and data are plain numbers.
fn request(
    request: impl Into<libc::c_long>,
    thread: Pid,
    address: usize,
    data: i64,
) -> nix::Result<()> {
    // SAFETY: no request that is made through here reads or writes this process's memory.
    let result = unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request.into(),
            thread.as_raw(),
            address,
            data,
        )
    };
    Errno::result(result).map(drop)
}

/// Traces a thread, and all that it starts, without stopping it. They are killed if the tracer ends.
pub fn seize(thread: Pid) -> nix::Result<()> {
    let options = libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    request(libc::PTRACE_SEIZE, thread, 0, options.into())
}

/// Has a traced thread stop before it next runs its own code.
pub fn interrupt(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_INTERRUPT, thread, 0, 0)
}

/// Lets a stopped thread go on, and delivers `signal` unless that is 0.
pub fn resume(thread: Pid, signal: i32) -> nix::Result<()> {
    request(libc::PTRACE_CONT, thread, 0, signal.into())
}

/// Leaves a thread stopped by job control, until `SIGCONT` comes.
pub fn listen(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_LISTEN, thread, 0, 0)
}

/// Like [`resume`], and the thread is traced no more.
pub fn detach(thread: Pid, signal: i32) -> nix::Result<()> {
    request(libc::PTRACE_DETACH, thread, 0, signal.into())
}

#[cfg(target_arch = "x86_64")]
pub fn system_call(thread: Pid) -> nix::Result<SystemCall> {
    // SAFETY: the registers are plain numbers, for which zero is a value.
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    // SAFETY: the request fills one `user_regs_struct`.
    Errno::result(unsafe {
        libc::ptrace(
            libc::PTRACE_GETREGS,
            thread.as_raw(),
            0usize,
            &raw mut registers,
        )
    })?;
    Ok(SystemCall {
        number: registers.orig_rax as libc::c_long,
        args: [
            registers.rdi,
            registers.rsi,
            registers.rdx,
            registers.r10,
            registers.r8,
            registers.r9,
        ],
        result: registers.rax as i64,
    })
}

#[cfg(target_arch = "x86_64")]
pub fn set_result(thread: Pid, result: i64) -> nix::Result<()> {
    request(
        libc::PTRACE_POKEUSER,
        thread,
        std::mem::offset_of!(libc::user_regs_struct, rax),
        result,
    )
}

/// On AArch64 the kernel has put a call's result out of the registers before a tracer sees them.
#[cfg(not(target_arch = "x86_64"))]
pub fn system_call(_thread: Pid) -> nix::Result<SystemCall> {
    Err(Errno::ENOSYS)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn set_result(_thread: Pid, _result: i64) -> nix::Result<()> {
    Err(Errno::ENOSYS)
}
