//! The certificate authority that lets us open TLS to the hosts that get a secret. Its key exists
//! only in this process's memory, and only jails that have a secret are told to trust it.

use std::sync::{Arc, LazyLock};

use ravenclaws_policy::hosts::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn issuer() -> Result<&'static CertifiedIssuer<'static, KeyPair>, Failure> {
    static ISSUER: LazyLock<Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error>> =
        LazyLock::new(|| {
            let mut params = CertificateParams::default();
            params
                .distinguished_name
                .push(DnType::CommonName, "ravenclaws, for this run only");
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            CertifiedIssuer::self_signed(params, KeyPair::generate()?)
        });
    ISSUER.as_ref().map_err(|error| error.to_string().into())
}

pub fn certificate_pem() -> std::io::Result<String> {
    issuer()
        .map(CertifiedIssuer::pem)
        .map_err(std::io::Error::other)
}

/// Accepts TLS as `host`.
pub(super) fn acceptor(host: &Host) -> Result<TlsAcceptor, Failure> {
    let name = host.to_string().replace(['[', ']'], "");
    let (key, mut params) = (
        KeyPair::generate()?,
        CertificateParams::new([name.clone()])?,
    );
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python's strict checks demand it.
    params.use_authority_key_identifier_extension = true;
    let chain = vec![params.signed_by(&key, issuer()?)?.der().clone()];
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
