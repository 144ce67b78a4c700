//! The life of a connection after its handshake, which is the same on every transport.
//!
//! Calls reach the server only once its tools have been read, and it is known not to draw on this
//! instance.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use ravenclaws_audit::Recorder;
use ravenclaws_jail::ViolationSeverity;
use ravenclaws_protocol::ListKind;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::link::ServerLink;
use super::lists::ListKeeper;
use super::pending::OutcomeSender;
use super::{Connection, ServerHandshake, TransportError, Upstream, http, subscriptions};

/// How long a server's start waits for the stream on which it announces changes.
const STREAM_WAIT: Duration = Duration::from_millis(300);

/// Reads the server's tools, and from then on keeps the server and its clients in step. Returns
/// only when the connection cannot go on.
pub(super) async fn run(
    upstream: &Upstream,
    recorder: &Recorder,
    connection: &Arc<Connection>,
    handshake: ServerHandshake,
) -> Result<Infallible, TransportError> {
    if handshake.instance.as_ref() == Some(&upstream.settings.instance_id) {
        return Err(TransportError::circle());
    }
    let handshake = connection
        .server_handshake
        .get_or_init(|| Arc::new(handshake));

    let (opened, is_open) = oneshot::channel();
    let serve = async {
        let _ = timeout(STREAM_WAIT, is_open).await;
        serve(upstream, recorder, connection, handshake.clone()).await
    };
    tokio::select! {
        error = connection.closed() => Err(error),
        error = listen(connection, opened) => Err(error),
        outcome = serve => outcome,
        never = connection.tally.keep_flushing(recorder) => match never {},
    }
}

/// Keeps open the stream on which the server speaks outside any request, if it needs one. `opened`
/// is used or dropped as soon as there is nothing more to wait for.
async fn listen(connection: &Arc<Connection>, opened: OutcomeSender) -> TransportError {
    if connection.era().has_listen_streams() {
        subscriptions::listen_for_list_changes(connection, opened).await;
    } else if let ServerLink::Http(link) = &connection.link
        && !link.is_single_stream()
    {
        http::listen_in_sessions(link, connection, opened).await;
    } else {
        drop(opened);
    }
    connection.closed().await
}

async fn serve(
    upstream: &Upstream,
    recorder: &Recorder,
    connection: &Arc<Connection>,
    handshake: Arc<ServerHandshake>,
) -> Result<Infallible, TransportError> {
    let keeper = ListKeeper {
        connection,
        state: &upstream.state,
        stderr: &upstream.stderr,
        recorder,
    };
    let lists = keeper.read_first_lists(handshake).await?;
    // What the jail blocked while the server started belongs to no call.
    upstream
        .violations
        .report(recorder, ViolationSeverity::Unnoticed);
    upstream.state.publish(lists)?;
    upstream.state.attach(connection.clone());

    let keep_lists = try_join_all(ListKind::ALL.map(|list| keeper.keep_fresh(list)));
    tokio::select! {
        Err(error) = keep_lists => Err(error),
        never = subscriptions::follow_clients(connection) => match never {},
    }
}
