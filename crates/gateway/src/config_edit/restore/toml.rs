//! Restores a member of a TOML file, at its old place among the keys and the table headers.

use std::iter;

use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::config_edit::toml_tables::{comments_above, table_at};

/// The keys that lead to a table with a header. A table in an array has its index as its last key.
type HeaderPath = Vec<String>;

/// Returns `text` with the member at `keys` as it is written in `backup`.
pub(super) fn restore(text: &str, backup: &str, keys: &[String]) -> Option<String> {
    let (key, parents) = keys.split_last()?;
    let mut old_root: DocumentMut = backup.parse().ok()?;
    let mut root: DocumentMut = text.parse().ok()?;
    let old_order = header_order(&mut old_root);
    let mut order = header_order(&mut root);

    let old_table = table_at(&mut old_root, parents)?;
    let (old_key, old_item) = old_table.get_key_value(key)?;
    let table = table_at(&mut root, parents)?;
    // A value that was only replaced still has its comments, so there is no text to restore.
    if table.contains_key(key) {
        return None;
    }

    // A key can only be appended, so the keys that followed it are moved behind it again.
    table.entry_format(old_key).or_insert(old_item.clone());
    let followers = old_table
        .iter()
        .skip_while(|(other, _)| other != key)
        .skip(1);
    for (follower, _) in followers {
        move_to_end(table, follower);
    }

    insert_restored_headers(&mut order, &old_order, keys);
    apply_header_order(&mut root, &order);

    let mut restored = root.to_string();
    remove_orphaned_comments(&mut restored, backup, old_item);
    Some(restored)
}

fn move_to_end(table: &mut dyn TableLike, name: &str) {
    if let Some(key) = table.key(name).cloned()
        && let Some(item) = table.remove(name)
    {
        table.entry_format(&key).or_insert(item);
    }
}

/// All headers, in the order in which they appear in the text.
fn header_order(root: &mut DocumentMut) -> Vec<HeaderPath> {
    let mut headers = Vec::new();
    visit_headers(root, &mut Vec::new(), &mut |path, table| {
        headers.push((table.position(), path.to_vec()));
    });
    headers.sort_by_key(|(position, _)| *position);
    headers.into_iter().map(|(_, path)| path).collect()
}

/// Adds the headers at or below `keys` to `order`, each after the nearest header that preceded it
/// in `old_order` and is still there.
fn insert_restored_headers(order: &mut Vec<HeaderPath>, old_order: &[HeaderPath], keys: &[String]) {
    for (old_index, header) in old_order.iter().enumerate() {
        if !header.starts_with(keys) {
            continue;
        }
        let predecessor = old_order[..old_index]
            .iter()
            .rev()
            .find_map(|earlier| order.iter().position(|other| other == earlier));
        let index = predecessor.map_or(0, |index| index + 1);
        order.insert(index, header.clone());
    }
}

fn apply_header_order(root: &mut DocumentMut, order: &[HeaderPath]) {
    visit_headers(root, &mut Vec::new(), &mut |path, table| {
        let index = order.iter().position(|other| other == path);
        // Position 0 belongs to the root table.
        table.set_position(index.map(|index| index as isize + 1));
    });
}

/// Calls `visit` for each table below `parent` that has a header. `path` leads to `parent`.
fn visit_headers(
    parent: &mut Table,
    path: &mut HeaderPath,
    visit: &mut impl FnMut(&[String], &mut Table),
) {
    for (key, item) in parent.iter_mut() {
        path.push(key.get().into());
        if let Some(table) = item.as_table_mut() {
            if !table.is_implicit() && !table.is_dotted() {
                visit(path, table);
            }
            visit_headers(table, path, visit);
        } else if let Some(tables) = item.as_array_of_tables_mut() {
            for (index, table) in tables.iter_mut().enumerate() {
                path.push(index.to_string());
                visit(path, table);
                visit_headers(table, path, visit);
                path.pop();
            }
        }
        path.pop();
    }
}

/// The comments above a table were moved to the end of the file when the table was removed. They
/// have been restored with the table, so this removes the copy at the end.
fn remove_orphaned_comments(text: &mut String, backup: &str, restored: &Item) {
    for comments in comments_above(restored).iter().rev() {
        // The client may have changed the blank lines around the comments.
        let without_blank_lines = format!("{}\n", comments.trim());
        for lines in [comments, &without_blank_lines] {
            let offsets = offsets_of_lines(text, lines);
            if let Some(&last) = offsets.last()
                && offsets.len() > offsets_of_lines(backup, lines).len()
            {
                text.replace_range(last..last + lines.len(), "");
                break;
            }
        }
    }
}

/// The offsets at which `lines` occur in `text`, counting only those at the start of a line.
fn offsets_of_lines(text: &str, lines: &str) -> Vec<usize> {
    let after_line_breaks = text.match_indices('\n').map(|(index, _)| index + 1);
    iter::once(0)
        .chain(after_line_breaks)
        .filter(|&start| text[start..].starts_with(lines))
        .collect()
}
