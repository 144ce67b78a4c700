//! The log level of a server that has a session.
//!
//! Such a server has one level for all clients. It is given the lowest that anyone wants, and each
//! client's own level is applied to the messages on their way back.

use std::sync::{Arc, Mutex};

use ravenclaws_protocol::{LogLevel, lock};
use tokio::time::timeout;

use super::subscriptions::ACKNOWLEDGEMENT_WAIT;
use super::{Connection, ServerHandshake, messages};

/// What one connection's server has been told about logging.
#[derive(Default)]
pub(super) struct SessionLogLevel(Mutex<KnownLevels>);

#[derive(Clone, Copy, Default)]
struct KnownLevels {
    /// The level that the server was last given.
    sent: Option<LogLevel>,
    /// The lowest level that a single call has wanted, below that of every client with a session.
    lowest_of_calls: Option<LogLevel>,
}

impl SessionLogLevel {
    /// Makes sure that the server logs at `level`, which one call has asked for.
    pub async fn lower_for_call(&self, connection: &Arc<Connection>, level: LogLevel) {
        let of_clients = connection.settings.clients.lowest_log_level();
        if of_clients.is_none_or(|of_clients| level < of_clients) {
            let mut levels = lock(&self.0);
            levels.lowest_of_calls = lower_of(levels.lowest_of_calls, Some(level));
        }
        self.update_server(connection).await;
    }

    /// Gives the server the lowest level that is wanted, unless it has that level already.
    pub async fn update_server(&self, connection: &Arc<Connection>) {
        let levels = *lock(&self.0);
        let of_clients = connection.settings.clients.lowest_log_level();
        let Some(wanted) = lower_of(levels.lowest_of_calls, of_clients) else {
            return;
        };
        let takes_level = connection
            .handshake()
            .is_some_and(ServerHandshake::has_session_log_level);
        if !takes_level || levels.sent == Some(wanted) {
            return;
        }

        lock(&self.0).sent = Some(wanted);
        let sending = connection.send(connection.era(), messages::set_level(wanted));
        let _ = timeout(ACKNOWLEDGEMENT_WAIT, sending).await;
    }

    /// Notes that the server has lost its level along with its session.
    pub fn forget_sent(&self) {
        lock(&self.0).sent = None;
    }
}

/// The lower of the levels that are present.
fn lower_of(first: Option<LogLevel>, second: Option<LogLevel>) -> Option<LogLevel> {
    [first, second].into_iter().flatten().min()
}
