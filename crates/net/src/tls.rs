//! Our side of TLS. A certificate that is renewed is taken up without a new start.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ravenclaws_config::http::Tls;
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::say;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

type Stamp = [Option<SystemTime>; 2];

pub struct Certificate {
    files: Tls,
    loaded: Mutex<(Stamp, TlsAcceptor)>,
}

fn stamp(Tls { certificate, key }: &Tls) -> Stamp {
    [certificate, key].map(|path| path.metadata().and_then(|about| about.modified()).ok())
}

fn load(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| {
        format!(
            "{} is no certificate in PEM: {error}",
            certificate.display()
        )
    })?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("{} is no private key in PEM: {error}", key.display()))?;
    let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let config =
        versions.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| {
        format!(
            "{} does not go with its key: {error}",
            certificate.display()
        )
    })?)
    .into())
}

impl Certificate {
    pub fn open(files: &Tls) -> Result<Self, String> {
        Ok(Self {
            loaded: Mutex::new((stamp(files), load(files)?)),
            files: files.clone(),
        })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let ((known, acceptor), now) = (&mut *lock(&self.loaded), stamp(&self.files));
        if std::mem::replace(known, now) != now {
            load(&self.files).map_or_else(
                |why| say(format!("warning: the old certificate stays in use: {why}")),
                |new| *acceptor = new,
            );
        }
        acceptor.clone()
    }
}
