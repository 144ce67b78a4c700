//! JSON-RPC frames. They are checked once and forwarded as raw bytes, so that unknown fields and
//! large numbers pass unchanged and what was checked is what is sent.

pub mod era;
mod frame;
mod lines;
mod object;
mod outbox;
mod scan;

pub use frame::{Frame, Message, notification, request, response, strict_object};
pub use lines::{Line, Lines};
pub use object::{Object, ObjectWriter};
pub use outbox::Outbox;

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const UNSUPPORTED_VERSION: i32 = -32022;
