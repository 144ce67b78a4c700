//! Applies a program's profile to its arguments, to find the files that they name and the programs
//! that they start. A program with no profile is recorded, and its arguments are not interpreted.

use std::slice;

use super::argument::{Argument, ArgumentForm};
use super::builtins::CommandLookup;
use super::options::{ParsedArguments, ParsedOption};
use super::walk::{Certainty, FIX_USE_LITERALS, FileMode, Walker};
use super::{CommandKind, Hidden, Invocation};
use crate::pattern::matches_any;
use crate::profiles::{KeyValueOptions, OperandUse, ProgramProfile, program_profile};

const FIX_OMIT_OPTION: &str = "run the command without that option";

/// What a command may hold besides letters and digits, and still be free of shell syntax.
const PLAIN_COMMAND_PUNCTUATION: &str = " -_./+=:,";

impl Walker<'_> {
    /// Records and checks a run of the external program that `command_name` names.
    pub(super) fn visit_program(&mut self, command_name: &Argument, arguments: &[Argument]) {
        let program = if command_name.has_home_prefix
            && let Some(path) = self.absolute_path(command_name)
        {
            path.to_string_lossy().into_owned()
        } else {
            command_name.text.clone()
        };
        let name = basename(&program).to_owned();

        let index = self.analysis.commands.len();
        self.analysis.commands.push(Invocation {
            program,
            kind: CommandKind::Program,
            may_be_alias: false,
            arguments: arguments.into(),
            leading_options: Vec::new(),
            cwd: self.cwd.clone(),
            profiles: Vec::new(),
        });
        self.nested(|walker| walker.apply_profiles(index, name, arguments));
    }

    /// Applies the profile of the program `name`, then that of each subcommand in turn, to the
    /// command that is recorded at `index`.
    fn apply_profiles(&mut self, index: usize, mut name: String, mut arguments: &[Argument]) {
        while let Some(profile) = program_profile(&name) {
            let rest = self.apply_profile(profile, &name, arguments);
            if let Some(equivalent_subcommand) = &profile.counts_as {
                let equivalent = Invocation {
                    arguments: vec![Argument::literal(equivalent_subcommand)],
                    ..self.analysis.commands[index].clone()
                };
                self.analysis.commands.push(equivalent);
            }

            let command = &mut self.analysis.commands[index];
            command.profiles.push(profile);
            if !profile.subcommands {
                return;
            }
            let Some((subcommand, subcommand_arguments)) = rest.split_first() else {
                return;
            };

            let is_first_subcommand = command.profiles.len() == 1;
            if is_first_subcommand {
                command.leading_options = arguments[..arguments.len() - rest.len()].into();
                command.arguments = rest.into();
            }
            if !profile.own_subcommands.is_empty()
                && !profile.own_subcommands.contains(&subcommand.text)
            {
                command.may_be_alias = true;
            }
            if subcommand.form != ArgumentForm::Literal {
                // The command is listed, and a denial holds for whatever the word could become.
                let hidden = if profile.can_start_programs() {
                    Hidden::Spelled(String::new())
                } else {
                    Hidden::Nothing
                };
                self.object_hiding(
                    hidden,
                    format!("the subcommand of `{name}` is not literal"),
                    FIX_USE_LITERALS,
                );
            }

            name = format!("{name} {}", subcommand.text);
            arguments = subcommand_arguments;
        }
    }

    /// Applies one profile. Returns the words from the subcommand on, if the program has one.
    fn apply_profile<'a>(
        &mut self,
        profile: &ProgramProfile,
        name: &str,
        arguments: &'a [Argument],
    ) -> &'a [Argument] {
        if profile.refused {
            let hidden = if profile.appends {
                Hidden::Anything
            } else {
                Hidden::among(arguments)
            };
            self.object_hiding(
                hidden,
                format!("`{name}` starts programs that cannot be checked"),
                "run those programs directly",
            );
        }
        if !profile.exec_options.is_empty() {
            self.visit_find(profile, name, arguments);
            return &[];
        }

        let parsed = ParsedArguments::parse(profile, arguments);
        if parsed.may_hide_option && profile.can_start_programs() {
            self.object_to_hidden_option(profile, name);
        }
        for option in &parsed.options {
            self.visit_option(profile, name, option, arguments);
        }

        // Leading operands, such as the pattern of `grep`, are no paths. An option may replace them.
        let leading_count = if parsed.has_any_option(&profile.leading_options) {
            0
        } else {
            profile.leading.min(parsed.operands.len())
        };
        let (leading, operands) = parsed.operands.split_at(leading_count);
        self.check_leading_operands(profile, name, leading);

        let operand_kind = if parsed.has_any_option(&profile.in_place) {
            OperandUse::Write
        } else {
            profile.operands
        };
        self.record_operands(profile, &parsed, operand_kind, operands);
        self.record_store(profile, arguments, operands);

        if parsed.has_any_option(&profile.script_options)
            && let Some(script) = operands.first()
        {
            self.visit_command_string(script, name);
        }
        if matches!(operand_kind, OperandUse::Script) {
            self.visit_command_string(&join_words(parsed.rest), name);
        } else if profile.wraps {
            self.visit_wrapped_command(profile, &parsed);
        }
        parsed.rest
    }

    /// Looks for text that starts a program in the operands that are code, such as a program for `awk`.
    fn check_leading_operands(
        &mut self,
        profile: &ProgramProfile,
        name: &str,
        leading: &[&Argument],
    ) {
        for text in &profile.refused_text {
            if leading.iter().any(|operand| operand.text.contains(text)) {
                let code: Vec<Argument> = leading.iter().copied().cloned().collect();
                self.object_hiding(
                    Hidden::among(&code),
                    format!("`{text}` in the program given to `{name}` starts another"),
                    "run that program directly",
                );
                return;
            }
        }
    }

    /// Records the files that `operands` name.
    fn record_operands(
        &mut self,
        profile: &ProgramProfile,
        parsed: &ParsedArguments<'_>,
        kind: OperandUse,
        operands: &[&Argument],
    ) {
        for (index, operand) in operands.iter().enumerate() {
            // A copy goes to the last of several operands, unless an option such as `-t` says where.
            let is_destination =
                index > 0 && index + 1 == operands.len() && !parsed.has_any_option(&profile.writes);
            let mode = match kind {
                OperandUse::Other | OperandUse::Script => return,
                OperandUse::Name => FileMode::Name,
                OperandUse::Write => FileMode::Write,
                OperandUse::Copy if is_destination => FileMode::Write,
                OperandUse::Read | OperandUse::Copy => FileMode::Read,
            };
            self.record_file(operand, mode, Certainty::Probable);
        }
    }

    /// Records the file in which a command such as `git config NAME VALUE` stores a value.
    fn record_store(
        &mut self,
        profile: &ProgramProfile,
        arguments: &[Argument],
        operands: &[&Argument],
    ) {
        let Some(store) = &profile.stores else {
            return;
        };
        let is_exempt = arguments
            .iter()
            .any(|argument| matches_any(&store.unless, &argument.text));
        if operands.len() > 1 && !is_exempt {
            let file = Argument::literal(&store.file);
            self.record_file(&file, FileMode::Store, Certainty::Certain);
        }
    }

    /// Objects that a word which is not literal could become an option of the program `name`.
    pub(super) fn object_to_hidden_option(&mut self, profile: &ProgramProfile, name: &str) {
        let reason =
            format!("an argument of `{name}` could become an option that starts another program");
        let fix = "write options and revisions out, and put other expansions in double quotes or after `--`";
        if profile.stops_at_operand() {
            // The word could also become the subcommand or the wrapped program.
            self.object(reason, fix);
        } else {
            self.object_unless_building(reason, fix);
        }
    }

    fn visit_option(
        &mut self,
        profile: &ProgramProfile,
        program: &str,
        option: &ParsedOption,
        arguments: &[Argument],
    ) {
        let name = &option.name;
        let usage = format!("{program} {name}");
        if profile.dangerous.contains(name) {
            self.object_hiding(
                Hidden::among(arguments),
                format!("`{usage}` can start another program"),
                FIX_OMIT_OPTION,
            );
            return;
        }
        // An unknown option may take the next word, and so hide which word is the wrapped program.
        if profile.wraps && !profile.knows_option(name) && !is_numeric_option(name) {
            self.object_hiding(
                Hidden::among(arguments),
                format!("`{usage}` is not an option that can be checked"),
                FIX_OMIT_OPTION,
            );
            return;
        }

        let Some(value) = &option.value else {
            return;
        };
        if profile.runs.contains(name) {
            self.visit_named_program(value, &usage);
        } else if profile.runs_script.contains(name) {
            self.visit_command_string(value, &usage);
        } else if profile.writes.contains(name) {
            self.record_file(value, FileMode::Write, Certainty::Probable);
        } else if profile.reads.contains(name) {
            self.record_file(value, FileMode::Read, Certainty::Probable);
        } else if profile.enters.contains(name) {
            self.change_directory(value);
        } else if let Some(settings) = &profile.settings
            && settings.options.contains(name)
        {
            self.visit_setting(settings, value, &usage);
        }
    }

    /// Visits the `key=value` of an option such as `git -c`. `usage` is the program and that option.
    fn visit_setting(&mut self, settings: &KeyValueOptions, setting: &Argument, usage: &str) {
        // Without an `=`, the key is known only if the whole word is.
        let key = match setting.text.split_once('=') {
            Some((key, _)) => key,
            None => setting.as_literal().unwrap_or_default(),
        };
        let has_value = key.len() < setting.text.len();
        let lowercase_key = key.to_lowercase();

        if has_value && matches_any(&settings.name_a_program, &lowercase_key) {
            let value = setting.suffix_from(key.len() + "=".len());
            self.visit_named_program(&value, &format!("{usage} {key}"));
        } else if !matches_any(&settings.harmless, &lowercase_key) {
            self.object_hiding(
                Hidden::among(slice::from_ref(setting)),
                format!("`{usage} {key}` is not a setting known to start no program"),
                FIX_OMIT_OPTION,
            );
        }
    }

    /// Visits a value that names a program, such as that of `EDITOR`. Whatever starts the program
    /// will give it further arguments.
    pub(super) fn visit_named_program(&mut self, value: &Argument, given_to: &str) {
        let Some(command) = value.as_literal().filter(|text| is_plain_command(text)) else {
            self.visit_program_script(value, given_to);
            return;
        };
        // These values are the usual ways to have nothing run.
        if matches!(command, "" | ":" | "true" | "false") {
            return;
        }

        let mut words: Vec<Argument> = command.split_whitespace().map(Argument::literal).collect();
        words.push(Argument::unknown());
        self.nested(|walker| walker.visit_command(&words, CommandLookup::ProgramsOnly));
    }
}

/// What follows the last slash of `path`.
pub(super) fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Whether `name` is a number with a dash, as in `nice -5`.
fn is_numeric_option(name: &str) -> bool {
    name[1..].starts_with(|c: char| c.is_ascii_digit())
}

fn is_plain_command(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_alphanumeric() || PLAIN_COMMAND_PUNCTUATION.contains(c))
}

/// Joins `words` with spaces. The result is unknown unless all of them are literal.
fn join_words(words: &[Argument]) -> Argument {
    let literals: Option<Vec<&str>> = words.iter().map(Argument::as_literal).collect();
    match literals {
        Some(literals) => Argument::literal(literals.join(" ")),
        None => Argument::unknown(),
    }
}
