//! Finds the secrets in files and output, and puts stand-ins in their place. It does no I/O.
//!
//! | Start at | To |
//! |---|---|
//! | [`FileKind`] | Learn from a file's path whether it may hold secrets. |
//! | [`MaskedFile`] | Show a file with stand-ins, and put the values back into what is written to it. |
//! | [`Screen`], [`ScreenedStream`] | Replace known values and tokens in any text. |
//!
//! No secret spans lines: one that does in its file gets a stand-in for each line. So a text keeps
//! its line numbers, and output can be screened line by line.

mod embedded;
mod entries;
mod find;
mod history;
mod kinds;
mod masked;
mod names;
mod places;
mod private_keys;
mod profile;
mod screen;
mod shapes;
mod stand_in;
mod stream;
#[cfg(test)]
mod tests;
mod values;

pub use history::GitOutput;
pub use kinds::{FileKind, MAX_MASKED_BYTES, is_granted_as_is, is_shown_as_is};
pub use masked::{MaskedFile, MisplacedStandIn, STAND_IN_FIX};
pub use profile::load_profile;
pub use screen::{KnownValues, Screen};
pub use stand_in::{STAND_IN_LENGTH, STAND_IN_PREFIX, StandInKey, find_stand_ins};
pub use stream::{ScreenedReader, ScreenedStream};

/// A range of bytes in a text.
type Span = std::ops::Range<usize>;
