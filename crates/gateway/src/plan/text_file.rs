//! Reads small text files, such as settings and manifests, with a bound on their size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

/// The first [`MAX_BYTES`] of a file, with no byte order mark and with invalid bytes replaced.
/// A file that is missing, or is not a regular file, reads as empty.
pub fn read_small_text(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        // After an error, the bytes that were read before it still count.
        let _ = file.take(MAX_BYTES).read_to_end(&mut bytes);
    }
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    text.into_owned()
}
