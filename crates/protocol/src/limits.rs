//! The bounds on every queue, buffer and wait that a user can set under `[limits]`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Declares each limit once, as `key = default, maximum;`.
macro_rules! limits {
    ($($(#[$doc:meta])* $key:ident = $default:expr, $max:expr;)*) => {
        /// The values of `[limits]`. A key's suffix gives its unit: seconds, KiB or MiB.
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        pub struct Limits {
            $($(#[$doc])* pub $key: u64,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl Limits {
            /// Every key, in the order of declaration.
            pub const KEYS: &[&str] = &[$(stringify!($key),)*];

            /// Returns the limit called `key`, and the largest value that it may be set to.
            pub fn by_key(&mut self, key: &str) -> Option<(&mut u64, u64)> {
                match key {
                    $(stringify!($key) => Some((&mut self.$key, $max)),)*
                    _ => None,
                }
            }
        }
    };
}

const YEAR_SECS: u64 = 365 * 24 * 3600;
/// Shifting left by these turns KiB and MiB into bytes.
const KIB_SHIFT: u32 = 10;
const MIB_SHIFT: u32 = 20;

limits! {
    /// Wall time of one call.
    timeout_secs = 600, YEAR_SECS;
    /// How long a question waits for a person, and how long their answer waits for its call.
    approval_secs = 600, YEAR_SECS;
    /// Memory of one jail's processes together. See [`Limits::for_machine`] for this default and the next two.
    memory_mb = 4096, 1 << 30;
    /// Processor time of one jail's processes together.
    cpu_secs = 3600, YEAR_SECS;
    /// Processes and threads of one jail.
    processes = 4096, 1 << 22;
    /// Size of a file that a jailed process writes.
    file_mb = 4096, 1 << 30;
    /// Open files of each jailed process.
    open_files = 4096, 1 << 20;
    /// Output of a built-in tool.
    output_kb = 1024, 1 << 20;
    /// Size of one message from a client or a server.
    message_mb = 64, 2048;
    /// Nesting of a message's JSON. The parser recurses, so the stack sets the maximum.
    message_depth = 128, 512;
    /// Length of a shell command.
    command_kb = 128, 16 * 1024;
    /// Nesting of a shell command. The parser recurses, so the stack sets the maximum.
    command_depth = 64, 128;
    /// Tools of one server, and the items of each of its other lists.
    server_tools = 10_000, 1 << 24;
    /// Calls of one client that run at once.
    running_calls = 256, 1 << 16;
    /// Background commands that run at once.
    jobs = 16, 1024;
    /// Total size of one client's requests that run or wait.
    held_mb = 128, 1 << 20;
    /// Open connections to the HTTP front, and its sessions.
    http_clients = 1024, 1 << 20;
    /// Principals whose listings, and whose own servers, are kept at once.
    principals = 1024, 1 << 20;
    /// How long the HTTP front waits for running calls after SIGTERM.
    drain_secs = 25, YEAR_SECS;
    /// How long a client may read nothing.
    stall_secs = 30, YEAR_SECS;
    /// What the agent's model is given of one result.
    agent_output_kb = 32, 1 << 20;
    /// Wall time of a snippet in code mode.
    snippet_secs = 25, YEAR_SECS;
    /// Processor time of a snippet.
    snippet_cpu_secs = 3, YEAR_SECS;
    /// Memory of a snippet.
    snippet_mb = 64, 1 << 20;
    /// Calls of one snippet that run at once.
    snippet_calls = 4, 256;
    /// How long a call waits for the log's lock.
    log_lock_secs = 5, 3600;
}

impl Limits {
    /// The defaults on a machine of this size. Those that are sums over a jail grow with the
    /// machine, as a parallel build does.
    pub fn for_machine(processors: u64, memory_bytes: u64) -> Self {
        const GIB_SHIFT: u32 = 30;
        const THREADS_PER_PROCESSOR: u64 = 256;

        // Counting whole GiB keeps the policy's hash the same from one boot to the next.
        let memory_mb = memory_bytes >> GIB_SHIFT << (GIB_SHIFT - MIB_SHIFT);
        let least = Self::default();
        Self {
            memory_mb: least.memory_mb.max(memory_mb / 4 * 3),
            cpu_secs: least.cpu_secs * processors,
            processes: least.processes.max(THREADS_PER_PROCESSOR * processors),
            ..least
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_secs)
    }

    pub fn approval_timeout(&self) -> Duration {
        Duration::from_secs(self.approval_secs)
    }

    pub fn stall_timeout(&self) -> Duration {
        Duration::from_secs(self.stall_secs)
    }

    pub fn output_bytes(&self) -> usize {
        (self.output_kb << KIB_SHIFT) as usize
    }

    pub fn message_bytes(&self) -> usize {
        (self.message_mb << MIB_SHIFT) as usize
    }

    /// Returns the limits that a server's jail and connection are made from. Compare two results to
    /// learn whether a change of config affects a running server.
    pub fn fixed_at_server_start(&self) -> [u64; 9] {
        [
            self.timeout_secs,
            self.memory_mb,
            self.cpu_secs,
            self.processes,
            self.file_mb,
            self.open_files,
            self.message_mb,
            self.message_depth,
            self.server_tools,
        ]
    }

    /// Returns the limits that a transport to clients reads once, when it starts.
    pub fn fixed_at_transport_start(&self) -> [u64; 8] {
        [
            self.message_mb,
            self.message_depth,
            self.running_calls,
            self.held_mb,
            self.http_clients,
            self.stall_secs,
            self.principals,
            self.drain_secs,
        ]
    }

    /// Returns the message that refuses `what` for being larger than `message_mb`.
    pub fn too_large(&self, what: &str) -> String {
        format!(
            "{what} is larger than {} MiB ([limits] message_mb)",
            self.message_mb
        )
    }
}
