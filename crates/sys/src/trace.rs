//! The `ptrace` requests that the jail's tracer makes.
//!
//! Unlike nix's wrappers, these can pass on a real-time signal.

use libc::c_long;
use nix::errno::Errno;
use nix::unistd::Pid;

/// The system call that a stopped thread was in.
pub struct SystemCall {
    /// The call's number, which is negative if the thread was in no call.
    pub number: c_long,
    pub args: [u64; 6],
    /// What the call is about to return: a value, or a negated error number.
    pub result: i64,
}

/// Makes a `ptrace` request.
///
/// # Safety
///
/// `request` must be one that takes neither `address` nor `data` as a pointer into this process.
unsafe fn request_by_value(
    request: impl Into<c_long>,
    thread: Pid,
    address: usize,
    data: i64,
) -> nix::Result<()> {
    // SAFETY: the caller promises that the kernel takes no argument as a pointer into this process,
    // so none of our memory is read or written.
    let result = unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request.into(),
            thread.as_raw(),
            address,
            data,
        )
    };
    Errno::result(result)?;
    Ok(())
}

/// Traces a thread, and all that it starts, without stopping it.
///
/// The traced threads are killed if the tracer ends.
pub fn seize(thread: Pid) -> nix::Result<()> {
    let options = libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    // SAFETY: `PTRACE_SEIZE` takes no address, and its data is a mask of options.
    unsafe { request_by_value(libc::PTRACE_SEIZE, thread, 0, options.into()) }
}

/// Has a traced thread stop before it next runs its own code.
pub fn interrupt(thread: Pid) -> nix::Result<()> {
    // SAFETY: `PTRACE_INTERRUPT` ignores both the address and the data.
    unsafe { request_by_value(libc::PTRACE_INTERRUPT, thread, 0, 0) }
}

/// Lets a stopped thread go on, and delivers `signal` unless that is 0.
pub fn resume(thread: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: `PTRACE_CONT` ignores the address, and its data is a signal's number.
    unsafe { request_by_value(libc::PTRACE_CONT, thread, 0, signal.into()) }
}

/// Leaves a thread stopped by job control, until `SIGCONT` comes.
pub fn listen(thread: Pid) -> nix::Result<()> {
    // SAFETY: `PTRACE_LISTEN` ignores both the address and the data.
    unsafe { request_by_value(libc::PTRACE_LISTEN, thread, 0, 0) }
}

/// Like [`resume`], and also stops tracing the thread.
pub fn detach(thread: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: `PTRACE_DETACH` ignores the address, and its data is a signal's number.
    unsafe { request_by_value(libc::PTRACE_DETACH, thread, 0, signal.into()) }
}

/// Reads from a stopped thread's registers which system call it was in.
#[cfg(target_arch = "x86_64")]
pub fn system_call(thread: Pid) -> nix::Result<SystemCall> {
    // SAFETY: every field of `user_regs_struct` is an integer, so all zeroes is a valid value.
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    // SAFETY: `PTRACE_GETREGS` writes one `user_regs_struct` through its data pointer, and
    // `registers` is one that outlives the call. Any bytes make a valid value of it.
    let result = unsafe {
        libc::ptrace(
            libc::PTRACE_GETREGS,
            thread.as_raw(),
            0usize,
            &raw mut registers,
        )
    };
    Errno::result(result)?;

    Ok(SystemCall {
        number: registers.orig_rax as c_long,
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

/// Replaces what a stopped thread's system call is about to return.
#[cfg(target_arch = "x86_64")]
pub fn set_result(thread: Pid, result: i64) -> nix::Result<()> {
    let offset = std::mem::offset_of!(libc::user_regs_struct, rax);
    // SAFETY: for `PTRACE_POKEUSER` the address is an offset into the traced thread's registers, and
    // the data is the word to store there.
    unsafe { request_by_value(libc::PTRACE_POKEUSER, thread, offset, result) }
}

/// Always fails. On AArch64 the kernel has taken an interrupted call's result out of the registers
/// before a tracer sees them.
#[cfg(not(target_arch = "x86_64"))]
pub fn system_call(_thread: Pid) -> nix::Result<SystemCall> {
    Err(Errno::ENOSYS)
}

/// Always fails, for the same reason as [`system_call`].
#[cfg(not(target_arch = "x86_64"))]
pub fn set_result(_thread: Pid, _result: i64) -> nix::Result<()> {
    Err(Errno::ENOSYS)
}
