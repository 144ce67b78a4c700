//! Finds the secrets in files and output, and puts stand-ins in their place. It does no I/O.

mod stand_in;

pub use stand_in::{STAND_IN_LENGTH, STAND_IN_PREFIX, StandInKey, find_stand_ins};
