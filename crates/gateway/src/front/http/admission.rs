//! Which connections are served. With no credentials, only this user's own programs are. Off loopback, there are always
//! credentials, and TLS.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::StatusCode;
use ravenclaws_config::ConfigError;
use ravenclaws_config::http::HttpConfig;
use ravenclaws_net as net;
use ravenclaws_net::ServerCertificate;
use ravenclaws_protocol::Limits;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

use super::entrance::Entrance;
use super::reply::refusal_text;

/// Closing a connection with its request unread would discard our answer.
const LINGER: Duration = Duration::from_secs(1);

/// How an address is served.
pub struct Exposure {
    pub local_url: String,
    /// If it takes credentials.
    pub public_url: Option<String>,
    pub(super) entrance: Option<Entrance>,
    pub(super) certificate: Option<ServerCertificate>,
}

impl Exposure {
    /// To be asked before anything listens there.
    pub fn check(address: SocketAddr, http: Option<&HttpConfig>) -> Result<(), ConfigError> {
        let HttpConfig {
            tls,
            is_behind_proxy,
            public_url,
            ..
        } = http.cloned().unwrap_or_default();
        let why = match () {
            () if !address.ip().is_loopback() && tls.is_none() && !is_behind_proxy => {
                "off loopback it needs TLS: set [http] tls = { certificate, key }, or behind_proxy = true if a proxy provides it"
            }
            () if public_url.is_none() && (is_behind_proxy || address.ip().is_unspecified()) => {
                "clients need to be told its address: set [http] public_url"
            }
            () => return Ok(()),
        };
        Err(ConfigError(format!("{address} is not served: {why}")))
    }

    pub fn of(address: SocketAddr, http: Option<&HttpConfig>) -> Result<Self, ConfigError> {
        let certificate = http
            .and_then(|http| http.tls.as_ref())
            .map(ServerCertificate::open)
            .transpose()
            .map_err(ConfigError)?;
        let own = format!(
            "http{}://{address}",
            if certificate.is_some() { "s" } else { "" }
        );
        let entrance = http.map(|http| {
            Entrance::new(http.clone(), http.public_url.clone().unwrap_or(own.clone()))
        });
        Ok(Self {
            local_url: format!("{own}/mcp"),
            public_url: entrance.as_ref().map(|it| it.resource.clone()),
            entrance,
            certificate,
        })
    }
}

/// Open connections that have shown no credentials yet, oldest first.
#[derive(Default)]
pub(super) struct Strangers(VecDeque<(AbortHandle, Arc<AtomicBool>)>);

impl Strangers {
    fn forget_others(&mut self) {
        self.0
            .retain(|(task, is_known)| !task.is_finished() && !is_known.load(Ordering::Relaxed));
    }

    pub fn add(&mut self, task: AbortHandle, is_known: Arc<AtomicBool>) {
        self.forget_others();
        self.0.push_back((task, is_known));
    }

    /// Returns whether there was one to close.
    pub fn close_oldest(&mut self) -> bool {
        self.forget_others();
        self.0.pop_front().map(|(task, _)| task.abort()).is_some()
    }
}

/// `open` connections are being served already.
pub(super) fn of_connection(
    stream: &TcpStream,
    open: usize,
    limits: &Limits,
    has_credentials: bool,
) -> Result<(), (StatusCode, String)> {
    let ours = nix::unistd::geteuid().as_raw();
    match if has_credentials {
        Ok(ours)
    } else {
        net::peer_uid(stream)
    } {
        Err(error) => Err((
            StatusCode::FORBIDDEN,
            format!("the user behind this connection is unknown: {error}"),
        )),
        Ok(user) if user != ours => Err((
            StatusCode::FORBIDDEN,
            "only the user who started ravenclaws is served".into(),
        )),
        Ok(_) if open as u64 >= limits.http_clients => Err((
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{open} connections are open ([limits] http_clients)"),
        )),
        Ok(_) => Ok(()),
    }
}

pub(super) async fn turn_away(mut stream: TcpStream, (status, why): (StatusCode, String)) {
    let body = refusal_text(&why);
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    let _ = tokio::time::timeout(LINGER, async {
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}
