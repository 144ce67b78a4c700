//! JSON-RPC frames, and the tools to read and write their JSON in place.
//!
//! A frame is checked once and forwarded as raw bytes. So unknown fields and large numbers pass
//! unchanged, and what was checked is what is sent.

mod content;
pub mod events;
mod frame;
pub mod mirror;
mod object;
mod scan;
mod schema;
mod simd;
mod value;

pub use content::reply_text;
pub use frame::{Frame, Message, error_code, notification, parse_strict_object, request, response};
pub use object::{Object, ObjectWriter};
pub use schema::{InputSchema, resolve_reference};
pub use value::{canonical, indented, map_scalars, to_value_lossy};

// The error codes of JSON-RPC.
pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

// The error codes that MCP adds.
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;
/// The policy refused the request. This is MCP's own code for a request that the user rejects.
pub const DENIED: i32 = -1;

/// From this magnitude on, 2 to the 53rd, an `f64` cannot tell an integer from its neighbours.
const F64_EXACT_LIMIT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
