//! The only code that opens network connections.
//!
//! A name is resolved once, each of its addresses is checked, and the connection goes to those
//! addresses. A second lookup can therefore never lead somewhere else.

mod git_ssh;
mod listen;
mod local;
mod outer_proxy;
mod peer;
mod route;
pub mod site;
mod store;
mod tls;
mod trust;

pub use git_ssh::{GIT_SSH_ADDRESS, GIT_SSH_ARGUMENT, GitSshRequest, run_git_ssh};
pub use listen::{listen, listen_protected};
pub use local::{get_over, is_listened_at};
pub use outer_proxy::is_proxied;
pub use peer::peer_uid;
pub use route::{NetError, Route, route};
pub use store::connect_to_store;
pub use tls::ServerCertificate;
pub use trust::{CertificateCheck, TrustedCertificates};
