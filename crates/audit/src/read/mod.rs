//! Records as people ask for them: in order with their results, or all that belongs to one call.
//! Nothing here verifies.

mod entries;
mod record;
mod story;
pub mod words;

pub use entries::{Entries, Entry, Filter};
pub use record::Record;
pub use story::Story;
