//! Puts a member back into a client's config as it was written in an earlier text: with its comments and its layout, and
//! after the member that it followed.

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use ravenclaws_config::foreign::{Syntax, at, json_options};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::Revision;
use super::document::{comments_above, object_at, table_at};

/// Stands in a JSON text where the earlier text is to go.
const PLACEHOLDER: &str = "ravenclaws-restores-a-member-here";

/// The text of `revision`, with the member at `keys` as it is in `earlier`. A JSON member that is missing goes to
/// `position`, if that is known. The result is `None` if the member's text does not fit the file as it is now.
pub fn restored(
    revision: &Revision,
    earlier: &str,
    keys: &[String],
    position: Option<usize>,
) -> Option<String> {
    let syntax = Syntax::of(&revision.path, earlier);
    let text = match syntax {
        Syntax::Toml => in_toml(&revision.text, earlier, keys)?,
        _ => in_json(&revision.text, earlier, keys, position)?,
    };
    // Only that member may differ, and it must mean what it did.
    let mut expected = syntax.parse(&revision.text, "").ok()?;
    let mut member = &mut expected;
    for key in keys {
        if member.is_null() {
            *member = serde_json::json!({});
        }
        member = member
            .as_object_mut()?
            .entry(key)
            .or_insert(serde_json::Value::Null);
    }
    *member = at(&syntax.parse(earlier, "").ok()?, keys).clone();
    (syntax.parse(&text, "").ok()? == expected).then_some(text)
}

fn in_json(text: &str, earlier: &str, keys: &[String], position: Option<usize>) -> Option<String> {
    let (key, parents) = keys.split_last()?;
    let old_root = CstRootNode::parse(earlier, &json_options()).ok()?;
    let old_object = object_at(&old_root, parents)?;
    let old_member = old_object.get(key)?;
    let root = CstRootNode::parse(text, &json_options()).ok()?;
    let object = object_at(&root, parents)?;
    if let Some(member) = object.get(key) {
        member.set_value(CstInputValue::String(PLACEHOLDER.into()));
        return Some(root.to_string().replacen(
            &format!("\"{PLACEHOLDER}\""),
            &old_member.value()?.to_string(),
            1,
        ));
    }

    let leading = trivia_before(&old_member);
    remove_stranded_comments(&object, &old_object, &leading);
    let position = position.unwrap_or_else(|| place_after_predecessor(&object, &old_member));
    let count = object.properties().len();
    // An object's only member would go below the comments in it, which stood below that member.
    let spacer = (count == 0).then(|| object.append("", CstInputValue::Null));
    object.insert(position.min(count), PLACEHOLDER, CstInputValue::Null);
    if let Some(spacer) = spacer {
        spacer.remove();
    }
    let text = root.to_string();
    let (before, after) = text.split_once(&format!("\"{PLACEHOLDER}\": null"))?;
    let (comma, after) = after.split_at(usize::from(after.starts_with(',')));
    let leading: String = leading.iter().map(CstNode::to_string).collect();
    let mut trailing = comments_after(&old_member);
    if trailing.contains("//") && !after.starts_with(['\n', '\r']) {
        trailing.push('\n');
    }
    Some(format!(
        "{before}{}{old_member}{comma}{trailing}{after}",
        leading.trim_start()
    ))
}

/// The white space and comments before a member, without those that end the line of the one before it.
fn trivia_before(member: &CstObjectProp) -> Vec<CstNode> {
    let mut trivia: Vec<CstNode> = member
        .previous_siblings()
        .take_while(CstNode::is_trivia)
        .collect();
    trivia.reverse();
    let start = trivia.iter().position(CstNode::is_newline).unwrap_or(0);
    trivia.split_off(start)
}

/// The comments that end a member's last line, before or after its comma.
fn comments_after(member: &CstObjectProp) -> String {
    let rest_of_line = member.next_siblings().take_while(|node| !node.is_newline());
    let nearby = rest_of_line.take_while(|node| node.is_trivia() || node.is_comma());
    nearby
        .filter(CstNode::is_comment)
        .map(|comment| format!(" {comment}"))
        .collect()
}

/// The comments on the lines above a member stayed in the file when it was removed. They come back with it.
fn remove_stranded_comments(object: &CstObject, old_object: &CstObject, leading: &[CstNode]) {
    let lines_above = leading.iter().rposition(CstNode::is_newline).unwrap_or(0);
    for old in leading[..lines_above]
        .iter()
        .rev()
        .filter(|node| node.is_comment())
    {
        let is_stranded = |node: &CstNode| {
            node.to_string() == old.to_string() && !is_in_its_place(node, old_object)
        };
        let Some(comment) = object.children().into_iter().find(is_stranded) else {
            continue;
        };
        // The library takes the line away with a line comment, but not with a block comment.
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
}

/// Whether a comment stands before the member that it stood before in `old_object`.
fn is_in_its_place(comment: &CstNode, old_object: &CstObject) -> bool {
    let next = comment
        .next_siblings()
        .find_map(|node| node.as_object_prop());
    let old_next = next.and_then(|member| old_object.get(&member.decoded_name()?));
    old_next.is_some_and(|member| {
        trivia_before(&member)
            .iter()
            .any(|old| old.to_string() == comment.to_string())
    })
}

fn place_after_predecessor(object: &CstObject, old_member: &CstObjectProp) -> usize {
    let mut predecessors = std::iter::successors(
        old_member.previous_property(),
        CstObjectProp::previous_property,
    );
    let present = predecessors.find_map(|old| object.get(&old.decoded_name()?));
    present.map_or(0, |member| member.property_index() + 1)
}

fn in_toml(text: &str, earlier: &str, keys: &[String]) -> Option<String> {
    let (key, parents) = keys.split_last()?;
    let mut old_root: DocumentMut = earlier.parse().ok()?;
    let mut root: DocumentMut = text.parse().ok()?;
    let old_order = headers_of(&mut old_root);
    let mut order = headers_of(&mut root);

    let old_table = table_at(&mut old_root, parents)?;
    let (old_key, old_item) = old_table.get_key_value(key)?;
    let table = table_at(&mut root, parents)?;
    // A value that was only replaced has kept its comments.
    if table.contains_key(key) {
        return None;
    }
    table.entry_format(old_key).or_insert(old_item.clone());
    for (later, _) in old_table
        .iter()
        .skip_while(|(other, _)| other != key)
        .skip(1)
    {
        move_to_end(table, later);
    }

    for (index, header) in old_order
        .iter()
        .enumerate()
        .filter(|(_, header)| header.starts_with(keys))
    {
        let predecessor = old_order[..index]
            .iter()
            .rev()
            .find_map(|old| order.iter().position(|it| it == old));
        order.insert(predecessor.map_or(0, |place| place + 1), header.clone());
    }
    visit_headers(&mut root, &mut Vec::new(), &mut |header, table| {
        table.set_position(
            order
                .iter()
                .position(|it| it == header)
                .map(|place| place as isize + 1),
        );
    });

    let mut text = root.to_string();
    remove_stranded_lines(&mut text, earlier, old_item);
    Some(text)
}

fn move_to_end(table: &mut dyn TableLike, name: &str) {
    if let Some(key) = table.key(name).cloned()
        && let Some(item) = table.remove(name)
    {
        table.entry_format(&key).or_insert(item);
    }
}

/// The keys of each table that has a header, in the order of the text.
fn headers_of(root: &mut DocumentMut) -> Vec<Vec<String>> {
    let mut headers = Vec::new();
    visit_headers(root, &mut Vec::new(), &mut |keys, table| {
        headers.push((table.position(), keys.to_vec()))
    });
    headers.sort_by_key(|(position, _)| *position);
    headers.into_iter().map(|(_, keys)| keys).collect()
}

/// A table in an array has its index as its last key.
fn visit_headers(
    parent: &mut Table,
    keys: &mut Vec<String>,
    visit: &mut impl FnMut(&[String], &mut Table),
) {
    for (key, item) in parent.iter_mut() {
        keys.push(key.get().into());
        if let Some(table) = item.as_table_mut() {
            if !table.is_implicit() && !table.is_dotted() {
                visit(keys, table);
            }
            visit_headers(table, keys, visit);
        } else if let Some(tables) = item.as_array_of_tables_mut() {
            for (index, table) in tables.iter_mut().enumerate() {
                keys.push(index.to_string());
                visit(keys, table);
                visit_headers(table, keys, visit);
                keys.pop();
            }
        }
        keys.pop();
    }
}

/// The comments above a table went to the end of the file when it was removed. They have come back with it, so the
/// copy there goes.
fn remove_stranded_lines(text: &mut String, earlier: &str, item: &Item) {
    for comments in comments_above(item).iter().rev() {
        // The client may have changed the blank lines around them.
        for lines in [comments.clone(), format!("{}\n", comments.trim())] {
            let places = line_starts_of(text, &lines);
            if let Some(&last) = places.last()
                && places.len() > line_starts_of(earlier, &lines).len()
            {
                text.replace_range(last..last + lines.len(), "");
                break;
            }
        }
    }
}

fn line_starts_of(text: &str, lines: &str) -> Vec<usize> {
    let starts = std::iter::once(0).chain(text.match_indices('\n').map(|(index, _)| index + 1));
    starts
        .filter(|&start| text[start..].starts_with(lines))
        .collect()
}
