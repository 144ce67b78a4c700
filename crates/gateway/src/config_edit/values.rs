//! JSON values as the nodes of an edited file.

use jsonc_parser::cst::CstInputValue;
use serde_json::Value;
use toml_edit::{Array, InlineTable};

/// Past this, a list has a line for each item.
const LINE_BYTES: usize = 90;

pub fn jsonc(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(jsonc).collect()),
        Value::Object(members) => CstInputValue::Object(
            members
                .iter()
                .map(|(key, it)| (key.clone(), jsonc(it)))
                .collect(),
        ),
    }
}

pub fn toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.into(),
        Value::Array(items) => {
            let mut list = Array::from_iter(items.iter().map(toml));
            wrap(&mut list);
            list.into()
        }
        Value::Object(members) => {
            InlineTable::from_iter(members.iter().map(|(key, it)| (key, toml(it)))).into()
        }
    }
}

fn wrap(list: &mut Array) {
    let spelt = list.clone().into_iter().collect::<Array>().to_string();
    if spelt.len() > LINE_BYTES && !spelt.contains('\n') {
        list.iter_mut()
            .for_each(|item| item.decor_mut().set_prefix("\n  "));
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
}

fn spelt(raw: Option<&toml_edit::RawString>) -> String {
    raw.and_then(|raw| raw.as_str())
        .unwrap_or_default()
        .to_owned()
}

/// The comment after an item is kept as the start of the next, so that one takes over what came before the item.
pub fn remove(list: &mut Array, item: &str) {
    let Some(index) = list.iter().position(|listed| listed.as_str() == Some(item)) else {
        return;
    };
    let before = spelt(list.remove(index).decor().prefix());
    match (list.get_mut(index), before.rsplit_once('\n')) {
        (Some(next), _) => next.decor_mut().set_prefix(before),
        (None, Some((comments, _))) => list.set_trailing(format!("{comments}\n")),
        (None, None) => {}
    }
}

/// Adds an item as the others are laid out. A comment stays with the item that it follows.
pub fn push(list: &mut Array, item: toml_edit::Value) {
    let mut end = spelt(Some(list.trailing()));
    if let Some(last) = list
        .len()
        .checked_sub(1)
        .filter(|_| !list.trailing_comma())
        .and_then(|last| list.get_mut(last))
    {
        end.insert_str(0, &spelt(last.decor().suffix()));
        last.decor_mut().set_suffix("");
    }
    let Some((comment, closing)) = end.rsplit_once('\n') else {
        list.push(item);
        list.set_trailing(end);
        return wrap(list);
    };
    let indent = list
        .iter()
        .find_map(|item| Some(spelt(item.decor().prefix()).rsplit_once('\n')?.1.to_owned()));
    list.push_formatted(
        item.decorated(format!("{comment}\n{}", indent.unwrap_or("  ".into())), ""),
    );
    list.set_trailing_comma(true);
    list.set_trailing(format!("\n{closing}"));
}

pub fn is_same(item: &toml_edit::Value, value: &Value) -> bool {
    item.as_str().is_some_and(|text| value == text)
        || item.as_integer().is_some_and(|number| value == number)
}
