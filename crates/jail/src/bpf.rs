//! A small assembler for seccomp filters, which are classic BPF programs.
//!
//! A filter is a flat list of rules, one for each system call, and the first rule for a call
//! decides. Every filter kills a process that makes a call under another architecture's convention,
//! where the numbers would mean other calls.

use std::mem::offset_of;

use libc::{c_long, seccomp_data, sock_filter};

/// `AUDIT_ARCH_X86_64`.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const NUMBER_OFFSET: u32 = offset_of!(seccomp_data, nr) as u32;
const ARCHITECTURE_OFFSET: u32 = offset_of!(seccomp_data, arch) as u32;
const ARGUMENTS_OFFSET: u32 = offset_of!(seccomp_data, args) as u32;
const ARGUMENT_BYTES: u32 = size_of::<u64>() as u32;

/// A case loads its argument, masks it, compares it and returns.
const INSTRUCTIONS_PER_CASE: usize = 4;
/// Roughly the length of a jail's filter.
const INITIAL_CAPACITY: usize = 400;

/// What the kernel is to do with a system call.
#[derive(Clone, Copy)]
pub enum FilterAction {
    Allow,
    /// Hand the call to the supervisor, and wait for its answer.
    Notify,
    /// Skip the call and return this error number. With zero, the call appears to succeed.
    Errno(i32),
    KillProcess,
}

impl FilterAction {
    fn return_value(self) -> u32 {
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Notify => libc::SECCOMP_RET_USER_NOTIF,
            Self::Errno(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Self::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        }
    }
}

/// The position of a system call's argument, counted from zero. Only its low 32 bits are tested.
#[derive(Clone, Copy)]
pub struct Arg(pub u32);

impl Arg {
    /// Takes `action` if the argument is `value`.
    pub fn equals(self, value: i32, action: FilterAction) -> ArgumentCase {
        self.masked_equals(u32::MAX, value as u32, action)
    }

    /// Takes `action` if the argument has every bit of `flag` set.
    pub fn has_flag(self, flag: i32, action: FilterAction) -> ArgumentCase {
        self.masked_equals(flag as u32, flag as u32, action)
    }

    /// Takes `action` if the argument's bits under `mask` are `value`.
    pub fn masked_equals(self, mask: u32, value: u32, action: FilterAction) -> ArgumentCase {
        ArgumentCase {
            argument: self,
            mask,
            value,
            action,
        }
    }

    /// Where the low word lies in `seccomp_data`. Both supported architectures are little-endian.
    fn offset(self) -> u32 {
        ARGUMENTS_OFFSET + ARGUMENT_BYTES * self.0
    }
}

/// A test of one argument, and the action to take if it holds.
pub struct ArgumentCase {
    argument: Arg,
    mask: u32,
    value: u32,
    action: FilterAction,
}

/// A filter under construction. Between rules, the accumulator holds the call's number.
pub struct FilterBuilder {
    instructions: Vec<sock_filter>,
}

impl FilterBuilder {
    /// Starts a filter with the check of the architecture.
    pub fn new() -> Self {
        let mut filter = Self {
            instructions: Vec::with_capacity(INITIAL_CAPACITY),
        };
        filter.load(ARCHITECTURE_OFFSET);
        filter.skip_if(libc::BPF_JEQ, ARCHITECTURE, 1);
        filter.return_action(FilterAction::KillProcess);
        filter.load(NUMBER_OFFSET);
        filter
    }

    /// Takes `action` for every call whose number is greater than `number`.
    pub fn calls_above(&mut self, number: u32, action: FilterAction) {
        self.skip_unless(libc::BPF_JGT, number, 1);
        self.return_action(action);
    }

    /// Takes `action` for each of `calls`, whatever its arguments.
    pub fn always(&mut self, calls: &[c_long], action: FilterAction) {
        for &call in calls {
            self.rule(call, &[], action);
        }
    }

    /// Decides `call` by the first of `cases` that holds, or else by `otherwise`.
    ///
    /// A jump's length is one byte, so a rule may have 63 cases at most.
    pub fn rule(&mut self, call: c_long, cases: &[ArgumentCase], otherwise: FilterAction) {
        // Every path through the body returns, so only a skipped rule reaches the next one, and
        // then the accumulator is untouched.
        let body_length = cases.len() * INSTRUCTIONS_PER_CASE + 1;
        self.skip_unless(libc::BPF_JEQ, call as u32, body_length as u8);

        for case in cases {
            self.load(case.argument.offset());
            self.statement(libc::BPF_ALU | libc::BPF_AND, case.mask);
            self.skip_unless(libc::BPF_JEQ, case.value, 1);
            self.return_action(case.action);
        }
        self.return_action(otherwise);
    }

    /// Ends the filter with the action for calls that no rule names.
    pub fn finish(mut self, otherwise: FilterAction) -> Vec<sock_filter> {
        self.return_action(otherwise);
        self.instructions
    }

    /// Loads the 32-bit word at `offset` in `seccomp_data` into the accumulator.
    fn load(&mut self, offset: u32) {
        self.statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset);
    }

    fn return_action(&mut self, action: FilterAction) {
        self.statement(libc::BPF_RET, action.return_value());
    }

    fn statement(&mut self, code: u32, operand: u32) {
        self.instructions.push(sock_filter {
            code: code as u16,
            jt: 0,
            jf: 0,
            k: operand,
        });
    }

    /// Skips `count` instructions if comparing the accumulator with `operand` gives true.
    fn skip_if(&mut self, comparison: u32, operand: u32, count: u8) {
        self.instructions.push(sock_filter {
            code: (libc::BPF_JMP | comparison) as u16,
            jt: count,
            jf: 0,
            k: operand,
        });
    }

    /// Skips `count` instructions if comparing the accumulator with `operand` gives false.
    fn skip_unless(&mut self, comparison: u32, operand: u32, count: u8) {
        self.instructions.push(sock_filter {
            code: (libc::BPF_JMP | comparison) as u16,
            jt: 0,
            jf: count,
            k: operand,
        });
    }
}
