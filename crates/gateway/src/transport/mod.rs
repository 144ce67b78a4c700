//! Moves newline-delimited frames over pipes and sockets, with a bound on every buffer.

mod lines;
mod outbox;
mod pipe;

pub use lines::{Line, Lines};
pub use outbox::Outbox;
pub use pipe::Pipe;
