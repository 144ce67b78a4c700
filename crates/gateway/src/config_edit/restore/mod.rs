//! Puts a member back into a client's config as it was written in a backup: with its comments and
//! its layout, and after the member that it followed.
//!
//! The work is partly done on text, so the result is parsed again. It is used only if that member
//! means what it did in the backup, and no other member has changed.

mod json;
mod toml;

use ravenclaws_config::foreign::{ConfigSyntax, value_at};
use serde_json::{Map, Value};

use super::FileRevision;

/// The text of `revision`, with the member at `keys` as it is written in `backup`.
///
/// A JSON member that is missing goes to `position` in its object, if that is known. Returns `None`
/// if the member's old text does not fit into the current file.
pub fn restore_member(
    revision: &FileRevision,
    backup: &str,
    keys: &[String],
    position: Option<usize>,
) -> Option<String> {
    let syntax = ConfigSyntax::detect(&revision.path, backup);
    let restored = match syntax {
        ConfigSyntax::Toml => toml::restore(&revision.text, backup, keys)?,
        _ => json::restore(&revision.text, backup, keys, position)?,
    };

    let mut expected = syntax.parse(&revision.text, "").ok()?;
    let member = member_at(&mut expected, keys)?;
    let backup_value = syntax.parse(backup, "").ok()?;
    *member = value_at(&backup_value, keys).clone();

    let actual = syntax.parse(&restored, "").ok()?;
    if actual != expected {
        return None;
    }
    Some(restored)
}

/// The member that `keys` lead to. Missing objects are created on the way.
fn member_at<'a>(root: &'a mut Value, keys: &[String]) -> Option<&'a mut Value> {
    let mut member = root;
    for key in keys {
        if member.is_null() {
            *member = Value::Object(Map::new());
        }
        member = member.as_object_mut()?.entry(key).or_insert(Value::Null);
    }
    Some(member)
}
