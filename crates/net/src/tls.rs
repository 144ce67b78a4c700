//! The server side of TLS. A renewed certificate is picked up without a restart.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ravenclaws_config::http::Tls;
use ravenclaws_protocol::lock;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

/// A certificate and its private key, which are loaded again when their files change.
pub struct ServerCertificate {
    files: Tls,
    loaded: Mutex<LoadedCertificate>,
}

struct LoadedCertificate {
    /// The files' times at the last attempt to load them, whether or not it succeeded.
    modified: ModificationTimes,
    acceptor: TlsAcceptor,
}

#[derive(PartialEq)]
struct ModificationTimes {
    certificate: Option<SystemTime>,
    key: Option<SystemTime>,
}

#[derive(Debug, thiserror::Error)]
enum CertificateError {
    #[error("{0} is no certificate in PEM: {1}")]
    BadCertificate(PathBuf, pem::Error),
    #[error("{0} is no private key in PEM: {1}")]
    BadKey(PathBuf, pem::Error),
    #[error("{0} does not go with its key: {1}")]
    KeyMismatch(PathBuf, rustls::Error),
}

impl ServerCertificate {
    /// Loads the files. The error is a message for the user.
    pub fn open(files: &Tls) -> Result<Self, String> {
        let modified = modification_times(files);
        let acceptor = load(files).map_err(|error| error.to_string())?;
        Ok(Self {
            files: files.clone(),
            loaded: Mutex::new(LoadedCertificate { modified, acceptor }),
        })
    }

    /// The acceptor for a new connection. If changed files cannot be loaded, this is the old one.
    pub fn acceptor(&self) -> TlsAcceptor {
        let mut loaded = lock(&self.loaded);
        let modified = modification_times(&self.files);
        if modified != loaded.modified {
            loaded.modified = modified;
            match load(&self.files) {
                Ok(acceptor) => loaded.acceptor = acceptor,
                Err(error) => tracing::warn!("warning: the old certificate stays in use: {error}"),
            }
        }
        loaded.acceptor.clone()
    }
}

fn modification_times(files: &Tls) -> ModificationTimes {
    ModificationTimes {
        certificate: modification_time(&files.certificate),
        key: modification_time(&files.key),
    }
}

fn modification_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn load(files: &Tls) -> Result<TlsAcceptor, CertificateError> {
    let chain = read_chain(&files.certificate)
        .map_err(|error| CertificateError::BadCertificate(files.certificate.clone(), error))?;
    let key = PrivateKeyDer::from_pem_file(&files.key)
        .map_err(|error| CertificateError::BadKey(files.key.clone(), error))?;
    let config = server_config(chain, key)
        .map_err(|error| CertificateError::KeyMismatch(files.certificate.clone(), error))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_file_iter(path)?.collect()
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
}
