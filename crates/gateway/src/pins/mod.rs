//! What each server said of itself, and what was installed for it, when it was first seen.
//!
//! Those *pins* are kept in the store. An item that differs from its pin is *held*: it is hidden
//! from clients until the user accepts the change.

mod change;
mod package;
mod review;
mod stored;

use std::collections::BTreeSet;

pub use change::HeldChange;
use ravenclaws_protocol::text::hidden_characters;
use ravenclaws_protocol::wire;
pub use review::{PinReview, Reviewer, ServerPins};
pub use stored::{PinOwner, Pins};

// A pinned item is a server's instructions, its installed package, or one of its tools.
pub const INSTRUCTIONS: &str = "instructions";
pub const PACKAGE: &str = "package";
const TOOL_PREFIX: &str = "tool ";

const MAX_HIDDEN_CHARACTERS_NAMED: usize = 8;

/// The name of the item that pins a tool's definition.
pub fn tool_item(name: &str) -> String {
    format!("{TOOL_PREFIX}{name}")
}

fn is_tool(item: &str) -> bool {
    item.starts_with(TOOL_PREFIX)
}

/// The code points in an item's text that a model would read and a person would not see.
pub fn hidden_in(item: &str, text: &str) -> Vec<String> {
    let mut found = BTreeSet::new();
    let mut scan = |text: &str| {
        for (at, character) in hidden_characters(text) {
            if !text[at..].starts_with("\r\n") {
                found.insert(u32::from(character));
            }
        }
    };
    if is_tool(item) {
        // A definition is JSON, whose strings may spell such characters as escapes.
        wire::map_scalars(text, |_, string| {
            scan(string);
            None
        });
    } else {
        scan(text);
    }
    let named = found.into_iter().take(MAX_HIDDEN_CHARACTERS_NAMED);
    named.map(|code| format!("U+{code:04X}")).collect()
}
