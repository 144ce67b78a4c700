//! The certificate authority that lets us read TLS connections whose requests are inspected.
//!
//! Its key exists only in this process's memory, and only jails are told to trust it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use ravenclaws_policy::hosts::Host;
use ravenclaws_protocol::lock;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use thiserror::Error;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

type Authority = CertifiedIssuer<'static, KeyPair>;

static AUTHORITY: LazyLock<Result<Authority, rcgen::Error>> = LazyLock::new(generate_authority);

/// Making a certificate takes longer than a handshake, so each host's is kept.
static ACCEPTORS: LazyLock<Mutex<HashMap<Host, TlsAcceptor>>> = LazyLock::new(Mutex::default);
const MAX_ACCEPTORS: usize = 256;
/// A jail's `localhost` is an address, so a connection does not show which name it was made by.
const LOCALHOST_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Why we cannot accept TLS as some host.
#[derive(Debug, Error)]
pub(super) enum AuthorityError {
    #[error("{0}")]
    NoAuthority(&'static rcgen::Error),
    #[error(transparent)]
    Issuing(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

fn generate_authority() -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "ravenclaws, for this run only");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

fn authority() -> Result<&'static Authority, AuthorityError> {
    AUTHORITY.as_ref().map_err(AuthorityError::NoAuthority)
}

/// The authority's certificate, for a jail to trust.
pub(super) fn certificate() -> io::Result<CertificateDer<'static>> {
    let authority = authority().map_err(io::Error::other)?;
    Ok(authority.der().clone())
}

/// Returns an acceptor that presents a certificate for `host`, and offers only HTTP/1.1.
pub(super) fn acceptor(host: &Host) -> Result<TlsAcceptor, AuthorityError> {
    let mut acceptors = lock(&ACCEPTORS);
    if let Some(acceptor) = acceptors.get(host) {
        return Ok(acceptor.clone());
    }
    if acceptors.len() >= MAX_ACCEPTORS {
        acceptors.clear();
    }
    let acceptor = new_acceptor(host)?;
    acceptors.insert(host.clone(), acceptor.clone());
    Ok(acceptor)
}

fn new_acceptor(host: &Host) -> Result<TlsAcceptor, AuthorityError> {
    // A certificate names an IPv6 address without brackets.
    let name = host.to_string().replace(['[', ']'], "");
    let key = KeyPair::generate()?;

    let names = if host.is_localhost() {
        LOCALHOST_NAMES.map(String::from).into()
    } else {
        vec![name.clone()]
    };
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python's strict certificate checks demand this extension.
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, authority()?)?;

    let chain = vec![certificate.der().clone()];
    let private_key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
