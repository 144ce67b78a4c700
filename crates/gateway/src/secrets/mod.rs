//! Keeps secret values out of what programs and the model are shown.

mod key;

pub use key::StoredKey;
