//! The bounds on every queue, buffer and wait that a user can set under `[limits]`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Declares each limit once: its key, its default and the largest value that makes sense.
macro_rules! limits {
    ($($(#[$doc:meta])* $key:ident = $default:expr, $most:expr;)*) => {
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        pub struct Limits { $($(#[$doc])* pub $key: u64,)* }

        impl Default for Limits {
            fn default() -> Self { Self { $($key: $default,)* } }
        }

        impl Limits {
            pub const KEYS: &[&str] = &[$(stringify!($key),)*];

            /// The limit called `key`, and the largest value that it takes.
            pub fn by_key(&mut self, key: &str) -> Option<(&mut u64, u64)> {
                match key { $(stringify!($key) => Some((&mut self.$key, $most)),)* _ => None }
            }
        }
    };
}

const YEAR: u64 = 365 * 24 * 3600;

limits! {
    /// Wall time of one call.
    timeout_secs = 600, YEAR;
    /// How long a question waits for a person, and how long their answer waits for its call.
    approval_secs = 600, YEAR;
    /// Data segment of each jailed process.
    memory_mb = 4096, 1 << 30;
    /// Processor time of each process of a shell call.
    cpu_secs = 3600, YEAR;
    /// Processes and threads of one jail.
    processes = 4096, 1 << 22;
    /// Size of a file that a jailed process writes.
    file_mb = 4096, 1 << 30;
    /// Open files of each jailed process.
    open_files = 4096, 1 << 20;
    /// Output of a built-in tool.
    output_kb = 1024, 1 << 20;
    message_mb = 64, 2048;
    /// Parsers recurse, so the stack sets the most that the two depths can be.
    message_depth = 128, 512;
    command_kb = 128, 16 * 1024;
    command_depth = 64, 128;
    /// Tools of one server, and the items of each of its other lists.
    server_tools = 10_000, 1 << 24;
    /// Calls of one client that run at once.
    running_calls = 256, 1 << 16;
    /// Background commands that run at once.
    jobs = 16, 1024;
    /// Requests of one client that run or wait.
    held_mb = 128, 1 << 20;
    /// Open connections to the HTTP front, and its sessions.
    http_clients = 1024, 1 << 20;
    /// Principals whose listings, and whose own servers, are kept at once.
    principals = 1024, 1 << 20;
    /// How long the HTTP front waits for running calls after SIGTERM.
    drain_secs = 25, YEAR;
    /// How long a client may read nothing.
    stall_secs = 30, YEAR;
    /// What the agent's model is given of one result.
    agent_output_kb = 32, 1 << 20;
    /// Wall time, processor time and memory of a snippet in code mode, and its calls that run at once.
    snippet_secs = 25, YEAR;
    snippet_cpu_secs = 3, YEAR;
    snippet_mb = 64, 1 << 20;
    snippet_calls = 4, 256;
    /// How long a call waits for the log's lock.
    log_lock_secs = 5, 3600;
}

impl Limits {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_secs)
    }

    pub fn approval(&self) -> Duration {
        Duration::from_secs(self.approval_secs)
    }

    /// Those that a server's jail and connection are made from.
    pub fn of_servers(&self) -> [u64; 9] {
        let Self {
            timeout_secs,
            memory_mb,
            cpu_secs,
            processes,
            file_mb,
            open_files,
            message_mb,
            message_depth,
            server_tools,
            ..
        } = *self;
        [
            timeout_secs,
            memory_mb,
            cpu_secs,
            processes,
            file_mb,
            open_files,
            message_mb,
            message_depth,
            server_tools,
        ]
    }

    /// Those that a transport reads once, at its start.
    pub fn of_clients(&self) -> [u64; 8] {
        let Self {
            message_mb,
            message_depth,
            running_calls,
            held_mb,
            http_clients,
            stall_secs,
            principals,
            drain_secs,
            ..
        } = *self;
        [
            message_mb,
            message_depth,
            running_calls,
            held_mb,
            http_clients,
            stall_secs,
            principals,
            drain_secs,
        ]
    }

    pub fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_secs)
    }

    /// Why `what` was refused for its size.
    pub fn too_large(&self, what: &str) -> String {
        format!(
            "{what} is larger than {} MiB ([limits] message_mb)",
            self.message_mb
        )
    }

    pub fn output_bytes(&self) -> usize {
        (self.output_kb << 10) as usize
    }

    pub fn message_bytes(&self) -> usize {
        (self.message_mb << 20) as usize
    }
}
