//! Whether a server is running, and what calls and listings can use of it.

use std::sync::{Arc, Mutex};

use ravenclaws_protocol::lock;
use serde_json::json;

use super::{Connection, ServerLists, ServerSettings, TransportError};
use crate::undo::ServerCalls;

/// Whether a server can take calls.
#[derive(Clone)]
pub enum ServerStatus {
    Starting,
    Connected(Arc<ServerLists>),
    /// The server is not running, for this reason.
    Down(String),
}

/// The part of a server that changes as it starts and ends.
pub(super) struct UpstreamState {
    settings: Arc<ServerSettings>,
    status: Mutex<ServerStatus>,
    /// The lists that the server had when it was last connected.
    last_lists: Mutex<Option<Arc<ServerLists>>>,
    /// Set only once the server's tools have been read.
    connection: Mutex<Option<Arc<Connection>>>,
    /// What a call's record says of the jail, as JSON.
    jail: Mutex<String>,
    /// Set if the changes in the server's jail are followed.
    pub server_calls: Mutex<Option<ServerCalls>>,
}

impl UpstreamState {
    pub fn new(settings: Arc<ServerSettings>) -> Self {
        Self {
            settings,
            status: Mutex::new(ServerStatus::Starting),
            last_lists: Mutex::default(),
            connection: Mutex::default(),
            jail: Mutex::new("null".into()),
            server_calls: Mutex::default(),
        }
    }

    pub fn status(&self) -> ServerStatus {
        lock(&self.status).clone()
    }

    pub fn set_status(&self, status: ServerStatus) {
        *lock(&self.status) = status;
        self.settings.clients.note_change();
    }

    pub fn lists(&self) -> Option<Arc<ServerLists>> {
        match &*lock(&self.status) {
            ServerStatus::Connected(lists) => Some(lists.clone()),
            ServerStatus::Starting | ServerStatus::Down(_) => None,
        }
    }

    pub fn last_lists(&self) -> Option<Arc<ServerLists>> {
        lock(&self.last_lists).clone()
    }

    /// Marks the server as connected with these lists. Fails if the server draws on this instance.
    pub fn publish(&self, lists: ServerLists) -> Result<(), TransportError> {
        if lists.instances().contains(&self.settings.instance_id) {
            return Err(TransportError::circle());
        }
        let lists = Arc::new(lists);
        *lock(&self.last_lists) = Some(lists.clone());
        self.set_status(ServerStatus::Connected(lists));
        Ok(())
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        lock(&self.connection).clone()
    }

    /// Lets calls use `connection`.
    pub fn attach(&self, connection: Arc<Connection>) {
        *lock(&self.connection) = Some(connection);
    }

    /// Keeps new calls from the connection. Returns whether there was one.
    pub fn detach(&self) -> bool {
        lock(&self.connection).take().is_some()
    }

    pub fn jail(&self) -> String {
        lock(&self.jail).clone()
    }

    /// Notes the jail's kind, and the `seq` of the `launch` record that describes it.
    pub fn set_jail(&self, kind: &str, launch: u64) {
        *lock(&self.jail) = json!({"kind": kind, "launch": launch}).to_string();
    }
}
