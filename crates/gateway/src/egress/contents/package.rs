//! Reads an upload to npm, to a cargo registry or to a Python index: the package, and its files.

use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use memchr::memmem;
use serde_json::Value;

use super::listed;

/// How much of a package is unpacked in order to list its files.
const MAX_UNPACKED_BYTES: u64 = 32 << 20;
const TAR_BLOCK_BYTES: usize = 512;
/// The fields of a Python upload's form that name its package.
const NAMING_FIELDS: [&str; 2] = ["name", "version"];
const MAX_PART_HEAD_BYTES: usize = 1024;

/// Returns `None` unless the body is an upload to npm or to a cargo registry.
pub(super) fn describe(body: &[u8]) -> Option<Vec<String>> {
    describe_npm(body).or_else(|| describe_crate(body))
}

fn describe_npm(body: &[u8]) -> Option<Vec<String>> {
    let upload: Value = serde_json::from_slice(body).ok()?;
    let attachments = upload.get("_attachments")?.as_object()?;

    let mut packages = Vec::new();
    for version in upload.get("versions")?.as_object()?.keys() {
        packages.push(format!("{} {version}", upload["name"].as_str()?));
    }
    let mut files = Vec::new();
    for attachment in attachments.values() {
        let encoded = attachment["data"].as_str().unwrap_or_default();
        files.extend(files_in(&STANDARD.decode(encoded).unwrap_or_default()));
    }
    Some(describe_package(&packages, &files))
}

/// Cargo sends the metadata and then the archive, each after its length.
fn describe_crate(body: &[u8]) -> Option<Vec<String>> {
    let (length, rest) = body.split_first_chunk()?;
    let (metadata, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let metadata: Value = serde_json::from_slice(metadata).ok()?;
    let package = format!(
        "{} {}",
        metadata["name"].as_str()?,
        metadata["vers"].as_str()?
    );
    let archive = rest.get(size_of::<u32>()..)?;
    Some(describe_package(&[package], &files_in(archive)))
}

/// Describes the parts of a form, which is how a Python package is uploaded.
pub(super) fn describe_form(parts: &[&[u8]]) -> Vec<String> {
    let mut naming = Vec::new();
    let mut files = Vec::new();
    for part in parts {
        let Some(end) = memmem::find(&part[..part.len().min(MAX_PART_HEAD_BYTES)], b"\r\n\r\n")
        else {
            continue;
        };
        let (head, value) = part.split_at(end);
        let head = String::from_utf8_lossy(head);
        if let Some(file) = parameter(&head, "filename") {
            files.push(file.to_owned());
        } else if parameter(&head, "name").is_some_and(|name| NAMING_FIELDS.contains(&name)) {
            naming.push(String::from_utf8_lossy(value.trim_ascii()).into_owned());
        }
    }
    if naming.is_empty() {
        return listed("Its files are", &files);
    }
    describe_package(&[naming.join(" ")], &files)
}

fn parameter<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = head.split_once(&format!(" {name}=\""))?;
    rest.split('"').next()
}

fn describe_package(packages: &[String], files: &[String]) -> Vec<String> {
    let mut lines = listed("It would publish", packages);
    lines.extend(listed("Among its files are", files));
    lines
}

/// The names in a gzipped tar archive, as far as it can be read.
fn files_in(archive: &[u8]) -> Vec<String> {
    let mut tar = GzDecoder::new(archive).take(MAX_UNPACKED_BYTES);
    let mut names = Vec::new();
    let mut header = [0; TAR_BLOCK_BYTES];
    while tar.read_exact(&mut header).is_ok() {
        let Ok(size) = u64::from_str_radix(field(&header[124..136]).trim(), 8) else {
            break;
        };
        let is_file = matches!(header[156], 0 | b'0');
        if is_file {
            let folder = field(&header[345..500]);
            let path = format!("{folder}/{}", field(&header[..100]));
            names.push(path.trim_start_matches('/').to_owned());
        }
        let padded = size.next_multiple_of(TAR_BLOCK_BYTES as u64);
        if io::copy(&mut (&mut tar).take(padded), &mut io::sink()).is_err() {
            break;
        }
    }
    names
}

/// A field of a tar header, which ends at its first NUL.
fn field(bytes: &[u8]) -> String {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}
