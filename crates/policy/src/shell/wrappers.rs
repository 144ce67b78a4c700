//! Finds the command that another program runs: the operands of a wrapper such as `env` or `xargs`,
//! and the `-exec` primaries of `find`. That command is checked like any other.

use super::argument::{Argument, ArgumentForm};
use super::builtins::CommandLookup;
use super::options::ParsedArguments;
use super::programs::basename;
use super::syntax::is_name;
use super::walk::{Certainty, FileMode, Walker};
use crate::profiles::{ProgramProfile, program_profile};

/// What `find` replaces with a path, and `xargs` with its input unless it is told otherwise.
const DEFAULT_PLACEHOLDER: &str = "{}";

impl Walker<'_> {
    /// Visits the command that follows a wrapper's own arguments.
    pub(super) fn visit_wrapped_command(
        &mut self,
        profile: &ProgramProfile,
        parsed: &ParsedArguments<'_>,
    ) {
        let mut words = if profile.assigns {
            self.visit_environment(parsed.rest).to_vec()
        } else {
            parsed.rest.to_vec()
        };
        if words.is_empty()
            && let Some(program) = &profile.default_program
        {
            words.push(Argument::literal(program));
        }

        let placeholder_option = parsed
            .options
            .iter()
            .rfind(|option| profile.placeholder_options.contains(&option.name));
        if let Some(option) = placeholder_option {
            let placeholder = match &option.value {
                // A placeholder that is not literal could be anywhere, as the empty string is.
                Some(value) => value.as_literal().unwrap_or_default(),
                None => DEFAULT_PLACEHOLDER,
            };
            mark_placeholders(&mut words, placeholder);
        } else if profile.appends {
            words.push(appended_input(&words));
        }

        self.visit_command(&words, CommandLookup::ProgramsOnly);
    }

    /// Visits the `NAME=value` words that `env` takes before its command, and returns the rest.
    fn visit_environment<'a>(&mut self, mut words: &'a [Argument]) -> &'a [Argument] {
        while let Some((word, rest)) = words.split_first()
            && let Some((name, _)) = word.text.split_once('=')
        {
            if word.form == ArgumentForm::Anything || !is_name(name) {
                self.object(
                    format!("the assignment to `{name}` could become other words"),
                    "put it in double quotes",
                );
            }
            self.assign_text(name, &word.suffix_from(name.len() + "=".len()));
            words = rest;
        }
        words
    }

    /// Visits the arguments of `find`: options, paths, and then an expression. Some primaries of the
    /// expression start a command that ends at `;` or `{} +`.
    pub(super) fn visit_find(
        &mut self,
        profile: &ProgramProfile,
        name: &str,
        arguments: &[Argument],
    ) {
        let paths = arguments
            .iter()
            .skip_while(|word| profile.flags.contains(&word.text))
            .take_while(|word| !word.text.starts_with(['-', '(', '!']));
        for path in paths {
            self.record_file(path, FileMode::Read, Certainty::Probable);
        }

        if may_hide_primary(profile, arguments) {
            self.object_to_hidden_option(profile, name);
        }

        let mut rest = arguments;
        while let Some(word) = rest.split_off_first() {
            if profile.exec_options.contains(&word.text) {
                let (command, following) = rest.split_at(exec_command_length(rest));
                self.visit_exec_primary(&word.text, command);
                rest = following;
            } else if profile.writes.contains(&word.text) {
                if let Some(path) = rest.first() {
                    self.record_file(path, FileMode::Write, Certainty::Certain);
                }
            } else if profile.in_place.contains(&word.text) {
                self.analysis.writes_files = true;
            }
        }
    }

    fn visit_exec_primary(&mut self, primary: &str, command: &[Argument]) {
        let mut words = command.to_vec();
        mark_placeholders(&mut words, DEFAULT_PLACEHOLDER);
        self.nested(|walker| {
            // `-execdir` and `-okdir` run the command in the directory of each match.
            if primary.ends_with("dir") {
                walker.cwd = None;
            }
            walker.visit_command(&words, CommandLookup::ProgramsOnly);
        });
    }
}

/// What is known of the input that `xargs` appends to `command`. It may be anything for `find`,
/// where the input could hold a whole `-exec`.
fn appended_input(command: &[Argument]) -> Argument {
    let mut input = Argument::unknown();
    if let Some(program) = command.first()
        && let Some(profile) = program_profile(basename(&program.text))
        && !profile.exec_options.is_empty()
    {
        input.form = ArgumentForm::Anything;
    }
    input
}

/// Whether an argument of `find` could expand to a primary such as `-exec`. Such a word could also
/// end one command early and start another.
fn may_hide_primary(profile: &ProgramProfile, arguments: &[Argument]) -> bool {
    // A `;` or `{}` with no `-exec` in sight shows that some expansion is meant to become one.
    let has_exec = arguments
        .iter()
        .any(|word| profile.exec_options.contains(&word.text));
    let has_exec_syntax = arguments
        .iter()
        .any(|word| word.is(DEFAULT_PLACEHOLDER) || word.is(";"));
    if has_exec_syntax && !has_exec {
        return true;
    }

    arguments.iter().any(|word| match word.form {
        ArgumentForm::Literal => false,
        ArgumentForm::Unknown => word.text.starts_with('-'),
        ArgumentForm::Anything => true,
    })
}

/// How many of the `words` after `-exec` make up its command. It ends at `;`, or at `+` after `{}`.
fn exec_command_length(words: &[Argument]) -> usize {
    let mut follows_placeholder = false;
    for (index, word) in words.iter().enumerate() {
        if word.is(";") || (follows_placeholder && word.is("+")) {
            return index;
        }
        follows_placeholder = word.is(DEFAULT_PLACEHOLDER);
    }
    words.len()
}

/// Marks each word as unknown from where a wrapper will replace `placeholder` with its input.
fn mark_placeholders(words: &mut [Argument], placeholder: &str) {
    for word in words {
        let Some(offset) = word.text.find(placeholder) else {
            continue;
        };
        word.text.truncate(offset);
        word.mark_not_literal();
        word.file_name = None;
        if offset == 0 {
            word.may_be_option = true;
        }
    }
}
