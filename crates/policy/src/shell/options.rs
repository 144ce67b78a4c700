//! Sorts a program's arguments into options and operands, as its profile says that it would.

use super::argument::{Argument, Form};
use crate::profiles::Profile;

pub(super) struct Given {
    /// As the profile spells it, where the profile knows it.
    pub name: String,
    pub value: Option<Argument>,
}

#[derive(Default)]
pub(super) struct Sorted<'a> {
    pub options: Vec<Given>,
    pub operands: Vec<&'a Argument>,
    /// What follows, for a program that stops reading options at a subcommand or a wrapped command.
    pub rest: &'a [Argument],
    /// A word that may turn out to be an option.
    pub uncertain: bool,
}

pub(super) fn sort<'a>(profile: &Profile, arguments: &'a [Argument]) -> Sorted<'a> {
    let mut sorted = Sorted::default();
    let mut rest = arguments;
    let mut options_ended = false;
    while let Some((argument, after)) = rest.split_first() {
        let is_option = !options_ended
            && argument.text.starts_with(profile.option_marks())
            && !argument.is("-");
        if !is_option && profile.stops_at_operand() && sorted.operands.len() == profile.leading {
            break;
        }
        rest = after;
        // Where an option takes shell code, even one unknown word is too much.
        let may_run_code = argument.may_be_option && !profile.runs_script.is_empty();
        sorted.uncertain |= !options_ended && (argument.form == Form::Anything || may_run_code);
        if !is_option {
            sorted.operands.push(argument);
            options_ended |= profile.wraps;
        } else if argument.is("--") {
            options_ended = true;
        } else if let Some(name) = option(profile, argument, &mut sorted) {
            let value = rest.split_off_first().cloned();
            sorted.uncertain |= value
                .as_ref()
                .is_some_and(|value| value.form == Form::Anything);
            sorted.options.push(Given { name, value });
        }
    }
    sorted.rest = rest;
    sorted
}

/// Adds the options in one word. Returns the last of them instead, if the next word is its value.
fn option(profile: &Profile, word: &Argument, sorted: &mut Sorted<'_>) -> Option<String> {
    let text = &word.text;
    if text.starts_with("--") || text.starts_with('+') || profile.single_dash {
        let (spelt, value) = text.split_once('=').map_or((&text[..], None), |(name, _)| {
            (name, Some(word.after(name.len() + 1)))
        });
        let name = profile.full_name(spelt).to_owned();
        sorted.uncertain |= value.is_none() && word.form != Form::Literal;
        if value.is_none() && profile.takes_value(&name) {
            return Some(name);
        }
        sorted.options.push(Given { name, value });
        return None;
    }
    for (index, letter) in text.char_indices().skip(1) {
        let name = format!("-{letter}");
        let attached = word.after(index + letter.len_utf8());
        let takes_attached = profile.placeholder_options.contains(&name) && !attached.is("");
        if !profile.takes_value(&name) && !takes_attached {
            sorted.options.push(Given { name, value: None });
        } else if attached.is("") {
            return Some(name);
        } else {
            sorted.options.push(Given {
                name,
                value: Some(attached),
            });
            return None;
        }
    }
    sorted.uncertain |= word.form != Form::Literal;
    None
}
