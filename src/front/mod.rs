//! The side that clients talk to. It turns their requests into calls for the gate, and has no other way to a tool.

mod methods;
mod roots;
mod session;
mod stdio;

pub use stdio::serve_stdio;
