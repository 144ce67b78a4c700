//! Restores a member of a JSON file that may have comments.
//!
//! The syntax tree accepts values but not raw text. So a placeholder goes into the tree, and the
//! member's old text replaces it in the printed result.

use std::iter;

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use ravenclaws_config::foreign::json_options;

use crate::config_edit::json_nodes::object_at;

const PLACEHOLDER: &str = "ravenclaws-restores-a-member-here";

/// Returns `text` with the member at `keys` as it is written in `backup`.
pub(super) fn restore(
    text: &str,
    backup: &str,
    keys: &[String],
    position: Option<usize>,
) -> Option<String> {
    let (key, parents) = keys.split_last()?;
    let old_root = CstRootNode::parse(backup, &json_options()).ok()?;
    let old_object = object_at(&old_root, parents)?;
    let old_member = old_object.get(key)?;
    let root = CstRootNode::parse(text, &json_options()).ok()?;
    let object = object_at(&root, parents)?;

    // A member that is still there needs only its value back.
    if let Some(member) = object.get(key) {
        member.set_value(CstInputValue::String(PLACEHOLDER.into()));
        let old_value = old_member.value()?.to_string();
        let placeholder = format!("\"{PLACEHOLDER}\"");
        return Some(root.to_string().replacen(&placeholder, &old_value, 1));
    }

    let leading = trivia_before(&old_member);
    remove_orphaned_comments(&object, &old_object, &leading);

    let position = position.unwrap_or_else(|| position_after_predecessor(&object, &old_member));
    insert_placeholder(&object, position);
    replace_placeholder(&root.to_string(), &old_member, &leading)
}

fn insert_placeholder(object: &CstObject, position: usize) {
    let member_count = object.properties().len();
    if member_count > 0 {
        object.insert(position.min(member_count), PLACEHOLDER, CstInputValue::Null);
        return;
    }

    // The library puts an object's only member below the comments in that object, but they stood
    // below the member. Inserting before a temporary member avoids that.
    let temporary = object.append("", CstInputValue::Null);
    object.insert(0, PLACEHOLDER, CstInputValue::Null);
    temporary.remove();
}

/// Replaces the placeholder member in `text` with `old_member` and the comments around it.
fn replace_placeholder(
    text: &str,
    old_member: &CstObjectProp,
    leading: &[CstNode],
) -> Option<String> {
    let (before, after) = text.split_once(&format!("\"{PLACEHOLDER}\": null"))?;
    let (comma, after) = match after.strip_prefix(',') {
        Some(rest) => (",", rest),
        None => ("", after),
    };

    let leading: String = leading.iter().map(CstNode::to_string).collect();
    let leading = leading.trim_start();

    // A line comment must not swallow what follows the member.
    let mut trailing = comments_after(old_member);
    if trailing.contains("//") && !after.starts_with(['\n', '\r']) {
        trailing.push('\n');
    }

    Some(format!(
        "{before}{leading}{old_member}{comma}{trailing}{after}"
    ))
}

/// The white space and comments before a member, except those that end the previous member's line.
fn trivia_before(member: &CstObjectProp) -> Vec<CstNode> {
    let mut trivia: Vec<CstNode> = member
        .previous_siblings()
        .take_while(CstNode::is_trivia)
        .collect();
    trivia.reverse();

    let first_newline = trivia.iter().position(CstNode::is_newline).unwrap_or(0);
    trivia.split_off(first_newline)
}

/// The comments that end a member's last line, before or after its comma.
fn comments_after(member: &CstObjectProp) -> String {
    let mut comments = String::new();
    for node in member.next_siblings() {
        if node.is_newline() || !(node.is_trivia() || node.is_comma()) {
            break;
        }
        if node.is_comment() {
            comments.push(' ');
            comments.push_str(&node.to_string());
        }
    }
    comments
}

/// Removes the comments that stood on the lines above a member, and stayed in the file when the
/// member was removed. They are restored with the member, and would otherwise appear twice.
fn remove_orphaned_comments(object: &CstObject, old_object: &CstObject, leading: &[CstNode]) {
    let last_newline = leading.iter().rposition(CstNode::is_newline).unwrap_or(0);
    for old in leading[..last_newline].iter().rev() {
        if !old.is_comment() {
            continue;
        }
        let orphan = object.children().into_iter().find(|node| {
            node.to_string() == old.to_string() && !belongs_to_next_member(node, old_object)
        });
        if let Some(comment) = orphan {
            remove_comment_line(comment);
        }
    }
}

fn remove_comment_line(comment: CstNode) {
    // The library removes the line along with a line comment, but not along with a block comment.
    if comment.to_string().starts_with("/*") {
        while let Some(indent) = comment.previous_sibling().filter(CstNode::is_whitespace) {
            indent.remove();
        }
        if let Some(line_break) = comment.previous_sibling().filter(CstNode::is_newline) {
            line_break.remove();
        }
    }
    comment.remove();
}

/// Whether the member that follows `comment` had the same comment before it in `old_object`.
fn belongs_to_next_member(comment: &CstNode, old_object: &CstObject) -> bool {
    let next = comment
        .next_siblings()
        .find_map(|node| node.as_object_prop());
    let Some(old_next) = next.and_then(|member| same_member_in(old_object, &member)) else {
        return false;
    };
    trivia_before(&old_next)
        .iter()
        .any(|old| old.to_string() == comment.to_string())
}

/// The position in `object` after the nearest predecessor of `old_member` that is still there.
fn position_after_predecessor(object: &CstObject, old_member: &CstObjectProp) -> usize {
    let predecessors = iter::successors(
        old_member.previous_property(),
        CstObjectProp::previous_property,
    );
    for predecessor in predecessors {
        if let Some(member) = same_member_in(object, &predecessor) {
            return member.property_index() + 1;
        }
    }
    0
}

/// The member of `object` that has the same name as `member`.
fn same_member_in(object: &CstObject, member: &CstObjectProp) -> Option<CstObjectProp> {
    object.get(&member.decoded_name()?)
}
