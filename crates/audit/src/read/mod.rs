//! Reads the log as people ask for it: in order, each call with its result, or all that belongs to
//! one call. Nothing here verifies the log.

mod entries;
mod history;
mod line;
pub mod summary;

pub use self::entries::{EntryFilter, LogEntries, LogEntry};
pub use self::history::CallHistory;
pub use self::line::LogLine;
