//! The certificate authority that lets us read TLS connections to the hosts that get a secret.
//!
//! Its key exists only in this process's memory, and only jails that have a secret are told to
//! trust it.

use std::io;
use std::sync::{Arc, LazyLock};

use ravenclaws_policy::hosts::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use thiserror::Error;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{self, ServerConfig};

type Authority = CertifiedIssuer<'static, KeyPair>;

static AUTHORITY: LazyLock<Result<Authority, rcgen::Error>> = LazyLock::new(generate_authority);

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
pub fn certificate_pem() -> io::Result<String> {
    let authority = authority().map_err(io::Error::other)?;
    Ok(authority.pem())
}

/// Returns an acceptor that presents a new certificate for `host`, and offers only HTTP/1.1.
pub(super) fn acceptor(host: &Host) -> Result<TlsAcceptor, AuthorityError> {
    // A certificate names an IPv6 address without brackets.
    let name = host.to_string().replace(['[', ']'], "");
    let key = KeyPair::generate()?;

    let mut params = CertificateParams::new([name.clone()])?;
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
