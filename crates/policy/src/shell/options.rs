//! Splits a program's arguments into options and operands, as its profile says that the program would.

use super::argument::{Argument, ArgumentForm};
use crate::profiles::ProgramProfile;

/// An option, with its option-argument if it has one.
pub(super) struct ParsedOption {
    /// The name with its dashes. An abbreviation that the profile knows is written out in full.
    pub name: String,
    pub value: Option<Argument>,
}

/// The arguments of one program or subcommand.
#[derive(Default)]
pub(super) struct ParsedArguments<'a> {
    pub options: Vec<ParsedOption>,
    pub operands: Vec<&'a Argument>,
    /// The remaining words, if the program stops parsing at a subcommand or a wrapped command.
    pub rest: &'a [Argument],
    /// Some word that is not literal may turn out to be an option.
    pub may_hide_option: bool,
}

/// Whether the last option in a word ends with that word.
enum OptionEnd {
    /// The option is complete, and has been recorded.
    Complete,
    /// The next word is the value of the option with this name, which has not been recorded yet.
    NeedsValue(String),
}

impl<'a> ParsedArguments<'a> {
    pub fn parse(profile: &ProgramProfile, arguments: &'a [Argument]) -> Self {
        let mut parsed = Self::default();
        let mut rest = arguments;
        let mut options_ended = false;

        while let Some((argument, following)) = rest.split_first() {
            let is_option = !options_ended
                && argument.text.starts_with(profile.option_prefixes())
                && !argument.is("-");
            if !is_option && profile.stops_at_operand() && parsed.operands.len() == profile.leading
            {
                break;
            }
            rest = following;

            // Where an option takes shell code, even one unknown field is enough to run it.
            let may_run_code = argument.may_be_option && !profile.runs_script.is_empty();
            if !options_ended && (argument.form == ArgumentForm::Anything || may_run_code) {
                parsed.may_hide_option = true;
            }

            if !is_option {
                parsed.operands.push(argument);
                if profile.wraps {
                    options_ended = true;
                }
            } else if argument.is("--") {
                options_ended = true;
            } else if let OptionEnd::NeedsValue(name) = parsed.add_options(profile, argument) {
                let value = rest.split_off_first();
                if value.is_some_and(|value| value.form == ArgumentForm::Anything) {
                    parsed.may_hide_option = true;
                }
                parsed.push_option(name, value.cloned());
            }
        }

        parsed.rest = rest;
        parsed
    }

    /// Whether any option with one of `names` is given.
    pub fn has_any_option(&self, names: &[String]) -> bool {
        self.options
            .iter()
            .any(|option| names.contains(&option.name))
    }

    fn push_option(&mut self, name: String, value: Option<Argument>) {
        self.options.push(ParsedOption { name, value });
    }

    /// Adds the options in one word.
    fn add_options(&mut self, profile: &ProgramProfile, word: &Argument) -> OptionEnd {
        if word.text.starts_with("--") || word.text.starts_with('+') || profile.single_dash {
            self.add_long_option(profile, word)
        } else {
            self.add_short_options(profile, word)
        }
    }

    /// Adds `--name` or `--name=value`.
    fn add_long_option(&mut self, profile: &ProgramProfile, word: &Argument) -> OptionEnd {
        if let Some((written_name, _)) = word.text.split_once('=') {
            let name = profile.expand_abbreviation(written_name).to_owned();
            let value = word.suffix_from(written_name.len() + "=".len());
            self.push_option(name, Some(value));
            return OptionEnd::Complete;
        }

        // An expansion may complete the name.
        if word.form != ArgumentForm::Literal {
            self.may_hide_option = true;
        }
        let name = profile.expand_abbreviation(&word.text).to_owned();
        if profile.takes_value(&name) {
            return OptionEnd::NeedsValue(name);
        }
        self.push_option(name, None);
        OptionEnd::Complete
    }

    /// Adds a group such as `-abc`. An option that takes a value takes the rest of the word.
    fn add_short_options(&mut self, profile: &ProgramProfile, word: &Argument) -> OptionEnd {
        for (index, letter) in word.text.char_indices().skip(1) {
            let name = format!("-{letter}");
            let attached = word.suffix_from(index + letter.len_utf8());
            let has_attached = !attached.is("");
            let takes_value = profile.takes_value(&name);

            // The value of a placeholder option may be optional, as in `xargs -i`.
            if has_attached && (takes_value || profile.placeholder_options.contains(&name)) {
                self.push_option(name, Some(attached));
                return OptionEnd::Complete;
            }
            if takes_value {
                return OptionEnd::NeedsValue(name);
            }
            self.push_option(name, None);
        }

        // An expansion may add more letters.
        if word.form != ArgumentForm::Literal {
            self.may_hide_option = true;
        }
        OptionEnd::Complete
    }
}
