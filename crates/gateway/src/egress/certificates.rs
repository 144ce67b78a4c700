//! The certificates that a jail's programs trust: those that they would trust anyway, and ours.
//!
//! Only certificates are copied from the files that settings name, so a setting that names a key
//! reveals nothing.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ravenclaws_policy::hosts::HostPattern;
use sha1::{Digest, Sha1};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::authority;

const MAX_FILE_BYTES: u64 = 4 << 20;
const PEM_LINE_BYTES: usize = 48;

const JKS_MAGIC: u32 = 0xfeed_feed;
const JKS_VERSION: u32 = 2;
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
/// The password of the store that comes with Java. It protects nothing, but may be checked.
const JKS_PASSWORD: &str = "changeit";
/// The format hashes these words after the password.
const JKS_SALT: &[u8] = b"Mighty Aphrodite";
/// In DER, this begins a sequence whose length takes two bytes, as a certificate and its body do.
const DER_SEQUENCE: [u8; 2] = [0x30, 0x82];
/// The field that says "version 3", with which a certificate's body begins.
const DER_VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];

/// What a jail's programs, and the proxy on their behalf, are to trust.
#[derive(Clone, Debug, Default)]
pub struct JailCertificates {
    /// The jail's private folder, which gets the three files below.
    pub folder: PathBuf,
    /// The PEM files that the system and the user's settings name.
    pub pem_files: Vec<PathBuf>,
    /// The PEM file that the user adds to Node's own certificates.
    pub node_file: Option<PathBuf>,
    /// The `cacerts` of each Java that the jail may run.
    pub java_stores: Vec<PathBuf>,
    /// The hosts whose certificates the user's own settings say not to check.
    pub unchecked_hosts: Vec<HostPattern>,
}

impl JailCertificates {
    /// The PEM file with all that is trusted.
    pub fn bundle(&self) -> PathBuf {
        self.folder.join("certificates.pem")
    }

    /// The PEM file with what Node lacks. Each Node process reads it, so it is kept short.
    pub fn node_bundle(&self) -> PathBuf {
        self.folder.join("node-certificates.pem")
    }

    pub fn java_store(&self) -> PathBuf {
        self.folder.join("certificates.jks")
    }

    /// The path and the content of each of those files that does not exist.
    pub fn missing_files(&self) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut files = Vec::new();
        if !self.bundle().exists() {
            files.push((self.bundle(), to_pem(&with_ours(self.named())?)));
        }
        if !self.node_bundle().exists() {
            let named = self.node_file.iter().flat_map(|file| in_pem_file(file));
            files.push((self.node_bundle(), to_pem(&with_ours(named.collect())?)));
        }
        if !self.java_stores.is_empty() && !self.java_store().exists() {
            files.push((self.java_store(), to_jks(&with_ours(self.in_java())?)));
        }
        Ok(files)
    }

    /// The certificates in the PEM files.
    pub(super) fn named(&self) -> Vec<CertificateDer<'static>> {
        let files = self.pem_files.iter();
        files.flat_map(|file| in_pem_file(file)).collect()
    }

    /// The certificates in Java's stores.
    pub(super) fn in_java(&self) -> Vec<CertificateDer<'static>> {
        let stores = self.java_stores.iter();
        stores.flat_map(|store| in_java_store(store)).collect()
    }
}

fn with_ours(
    mut certificates: Vec<CertificateDer<'static>>,
) -> io::Result<Vec<CertificateDer<'static>>> {
    certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
    certificates.dedup();
    certificates.push(authority::certificate()?);
    Ok(certificates)
}

/// A file that cannot be read is empty.
fn read_bounded(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    }
    bytes
}

fn in_pem_file(path: &Path) -> Vec<CertificateDer<'static>> {
    let bytes = read_bounded(path);
    CertificateDer::pem_slice_iter(&bytes)
        .map_while(Result::ok)
        .collect()
}

/// Java's own stores, in either of its formats, hold each certificate as plain DER.
fn in_java_store(path: &Path) -> Vec<CertificateDer<'static>> {
    let bytes = read_bounded(path);
    let mut certificates = Vec::new();
    for start in memchr::memmem::find_iter(&bytes, &DER_SEQUENCE) {
        let Some([_, _, high, low, body @ ..]) = bytes.get(start..) else {
            break;
        };
        let end = start + 4 + usize::from(u16::from_be_bytes([*high, *low]));
        if body.starts_with(&DER_SEQUENCE)
            && body.get(4..4 + DER_VERSION_3.len()) == Some(&DER_VERSION_3)
            && let Some(certificate) = bytes.get(start..end)
        {
            certificates.push(certificate.to_vec().into());
        }
    }
    certificates
}

fn to_pem(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut pem = String::new();
    for certificate in certificates {
        pem += "-----BEGIN CERTIFICATE-----\n";
        for line in certificate.chunks(PEM_LINE_BYTES) {
            STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    pem.into_bytes()
}

/// Writes the JKS format, which every Java reads as a trust store.
fn to_jks(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut store = Vec::new();
    store.extend(JKS_MAGIC.to_be_bytes());
    store.extend(JKS_VERSION.to_be_bytes());
    store.extend((certificates.len() as u32).to_be_bytes());
    for (index, certificate) in certificates.iter().enumerate() {
        let alias = format!("certificate-{index}");
        let creation_time = 0_u64;
        store.extend(JKS_TRUSTED_CERTIFICATE.to_be_bytes());
        push_java_string(&mut store, &alias);
        store.extend(creation_time.to_be_bytes());
        push_java_string(&mut store, "X.509");
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }

    let mut digest = Sha1::new();
    for unit in JKS_PASSWORD.encode_utf16() {
        digest.update(unit.to_be_bytes());
    }
    digest.update(JKS_SALT);
    digest.update(&store);
    store.extend(digest.finalize());
    store
}

fn push_java_string(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend_from_slice(text.as_bytes());
}
