//! Names for a temporary file that is about to replace another file.
//!
//! `policies/files.toml` guards names of this form.

use std::io;

use ravenclaws_protocol::random;

const PREFIX: &str = ".ravenclaws-";
const SUFFIX: &str = ".tmp";
const RANDOM_BYTES: usize = 8;

/// Makes a fresh name.
pub fn temp_file_name() -> io::Result<String> {
    let random_part = hex::encode(random::<RANDOM_BYTES>()?);
    Ok(format!("{PREFIX}{random_part}{SUFFIX}"))
}

/// Whether [`temp_file_name`] could have made `name`.
pub fn is_temp_file_name(name: &str) -> bool {
    let Some(rest) = name.strip_prefix(PREFIX) else {
        return false;
    };
    let Some(random_part) = rest.strip_suffix(SUFFIX) else {
        return false;
    };
    hex::decode_to_slice(random_part, &mut [0; RANDOM_BYTES]).is_ok()
}
