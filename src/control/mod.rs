//! The socket through which `mcp status`, `mcp retry`, `mcp pins`, `pause` and the console reach
//! the running instances.
//!
//! Each instance has one socket. It lies in the state folder, which no jail can reach whatever it
//! is granted, and it serves only processes of the same user. An exchange is one line of JSON each
//! way. An instance that a request does not select replies with `null`.

mod client;
mod commands;
mod messages;
mod socket;

use std::time::Duration;

pub use self::client::ask_all;
pub use self::messages::{ControlCommand, ControlRequest, InstanceStatus};
pub use self::socket::ControlSocket;

/// The folder of the sockets, within the state folder.
const SOCKET_FOLDER: &str = "running";
/// The limit on one exchange, of which up to ten seconds are spent waiting for servers.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(15);
