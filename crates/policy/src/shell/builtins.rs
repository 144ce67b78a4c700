//! Checks bash's builtins: which are harmless, and which of their arguments are code or the names
//! of variables.

use std::mem;

use super::argument::{Argument, ArgumentForm};
use super::syntax::{DECLARATION_BUILTINS, Word};
use super::walk::{Certainty, FIX_USE_LITERALS, FileMode, Walker};
use super::{CommandKind, Hidden, Invocation};
use crate::profiles::SHELL;

const FIX_LEAVE_OUT: &str = "run the command without it";

/// The letters of the options of `read` that take an option-argument.
const READ_VALUED_OPTIONS: &str = "dinNptu";
/// The same for `mapfile`. `-C` is left out, and so refused, because its argument is code.
const MAPFILE_VALUED_OPTIONS: &str = "dnOsu";
/// The letters of the other options that `read` and `mapfile` may be given.
const READ_FLAGS: &str = "rsta";
/// The letters of the options of `declare` and its like that make bash evaluate nothing.
const DECLARATION_FLAGS: &str = "agprx";

/// Where a command name is looked up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CommandLookup {
    /// Among builtins and functions first, as the shell does.
    Shell,
    /// Only among external programs, as `exec` and wrappers such as `env` do.
    ProgramsOnly,
}

impl Walker<'_> {
    /// Records and checks the command whose name and arguments are `words`.
    pub(super) fn visit_command(&mut self, words: &[Argument], lookup: CommandLookup) {
        let Some((first, arguments)) = words.split_first() else {
            return;
        };
        let Some(name) = first.as_literal() else {
            self.visit_unknown_program(first, arguments);
            return;
        };

        if lookup == CommandLookup::Shell {
            if let Some(kind) = self.check_builtin(name, arguments) {
                self.record_builtin(name, kind, arguments);
                return;
            }
            if self.functions.contains(name) {
                // The function's body was visited where it is defined.
                return;
            }
        }
        self.visit_program(first, arguments);
    }

    /// Checks the arguments of the builtin `name`. Returns `None` if there is no such builtin.
    fn check_builtin(&mut self, name: &str, arguments: &[Argument]) -> Option<CommandKind> {
        match name {
            "cd" | "pushd" | "popd" => self.visit_cd(arguments),
            // `command -v` only describes a command.
            "command" if starts_with_describe_option(arguments) => {}
            "command" | "builtin" => self.visit_without_functions(arguments, CommandLookup::Shell),
            "exec" => self.visit_without_functions(arguments, CommandLookup::ProgramsOnly),
            "source" | "." => {
                if let Some(script) = arguments.first() {
                    self.record_file(script, FileMode::Read, Certainty::Probable);
                }
                return Some(CommandKind::RestrictedBuiltin);
            }
            "trap" => self.visit_trap(arguments),
            "read" => self.visit_input_builtin(name, arguments, READ_VALUED_OPTIONS),
            "mapfile" | "readarray" => {
                self.visit_input_builtin(name, arguments, MAPFILE_VALUED_OPTIONS);
            }
            "getopts" => {
                // In `getopts OPTSTRING NAME ARGS...`, only the second operand names a variable.
                let variable = arguments.get(1..2).unwrap_or_default();
                self.visit_input_builtin(name, variable, "");
            }
            "unset" => self.visit_unset(arguments),
            "printf" | "test" | "[" | "wait" => self.visit_variable_options(name, arguments),
            // Other uses of `jobs` are refused below, because `jobs -x` runs a command.
            "jobs" if arguments.iter().all(|word| word.is("-p") || word.is("-l")) => {}
            "set" | "shopt" => self.visit_shell_options(name, arguments),
            // `visit_if_declaration` has already taken those that are written plainly.
            _ if DECLARATION_BUILTINS.contains(&name) => {
                self.object(format!("`{name}` is quoted or wrapped"), FIX_USE_LITERALS);
            }
            _ if is_listed(&SHELL.builtins.refused, name) => {
                self.visit_refused_builtin(name, arguments)
            }
            _ if is_listed(&SHELL.builtins.harmless, name) => {}
            _ => return None,
        }
        Some(CommandKind::HarmlessBuiltin)
    }

    fn record_builtin(&mut self, name: &str, kind: CommandKind, arguments: &[Argument]) {
        let program = if name == "." { "source" } else { name };
        self.analysis.commands.push(Invocation {
            program: program.into(),
            kind,
            may_be_alias: false,
            arguments: arguments.into(),
            leading_options: Vec::new(),
            cwd: None,
            profiles: Vec::new(),
        });
    }

    /// Visits `cd`, `pushd` or `popd`. Without a directory operand, the destination is not known.
    fn visit_cd(&mut self, arguments: &[Argument]) {
        let target = arguments
            .iter()
            .find(|argument| !argument.text.starts_with(['-', '+']));
        match target {
            Some(target) => self.change_directory(target),
            None => self.cwd = None,
        }
    }

    /// Visits the command given to `command`, `builtin` or `exec`, all of which bypass functions.
    fn visit_without_functions(&mut self, arguments: &[Argument], lookup: CommandLookup) {
        let words = match arguments {
            [first, rest @ ..] if first.is("--") => rest,
            _ => arguments,
        };
        let functions = mem::take(&mut self.functions);
        self.nested(|walker| walker.visit_command(words, lookup));
        self.functions = functions;
    }

    fn visit_trap(&mut self, arguments: &[Argument]) {
        // The action `-` resets the trap.
        if let Some(action) = arguments.iter().find(|argument| !argument.is("--"))
            && !action.is("-")
        {
            self.visit_command_string(action, "trap");
        }
    }

    fn visit_unset(&mut self, arguments: &[Argument]) {
        for argument in arguments {
            if argument.is("-v") || (self.allows_any && argument.is("-f")) {
                continue;
            }
            let Some(name) = self.require_variable_name(argument, "unset") else {
                continue;
            };
            // `unset` also removes a function, which uncovers the program of that name.
            if self.functions.contains(&name) || name == "PATH" {
                self.object_hiding(
                    Hidden::Spelled(String::new()),
                    format!("unsetting `{name}` changes which code runs"),
                    FIX_LEAVE_OUT,
                );
            }
        }
    }

    /// Visits a builtin whose operands are variables to fill with input. `valued_options` has the
    /// letters of its options that take an option-argument.
    fn visit_input_builtin(&mut self, builtin: &str, arguments: &[Argument], valued_options: &str) {
        let mut fills_array = builtin != "read";
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let Some(letters) = argument.as_literal().and_then(option_letters) else {
                if let Some(name) = self.require_variable_name(argument, builtin) {
                    self.assign_text(&name, &Argument::unknown());
                    if fills_array {
                        self.variables.arrays.insert(name);
                    }
                }
                continue;
            };

            // The flags end at the first option that takes a value.
            let valued_at = letters.find(|c| valued_options.contains(c));
            let flags = &letters[..valued_at.unwrap_or(letters.len())];
            if flags.contains('a') {
                fills_array = true;
            }

            let has_unknown_flag = flags.contains(|c| !READ_FLAGS.contains(c));
            // Bash takes the letters after `-a` for the array's name.
            let has_attached_name = flags.trim_end_matches('a').contains('a');
            let value_is_next_word = flags.len() + 1 == letters.len();
            if has_unknown_flag || has_attached_name {
                self.object(
                    format!("`{builtin} -{letters}` cannot be checked"),
                    FIX_LEAVE_OUT,
                );
            } else if value_is_next_word
                && let Some(value) = arguments.next()
                && value.form == ArgumentForm::Anything
            {
                self.object(
                    format!("the value of `{builtin} -{letters}` is not literal"),
                    "quote it",
                );
            }
        }
    }

    /// Looks for `printf -v NAME`, `test -v NAME` and `wait -p NAME`, and for words that could expand
    /// to one of them. Bash evaluates a subscript in that name.
    fn visit_variable_options(&mut self, builtin: &str, arguments: &[Argument]) {
        let assigns = matches!(builtin, "printf" | "wait");
        let possible_options = if builtin == "printf" {
            printf_format_index(arguments) + 1
        } else {
            arguments.len()
        };

        for (index, argument) in arguments.iter().enumerate().take(possible_options) {
            let next = arguments.get(index + 1);

            // `test` takes the name only from the next word, and the others from this one too.
            let name_may_have_subscript = assigns || next.is_some_and(may_have_subscript);
            let may_be_option = argument.may_be_option
                || (argument.form != ArgumentForm::Literal && argument.text.starts_with('-'));
            if argument.form == ArgumentForm::Anything || (may_be_option && name_may_have_subscript)
            {
                self.object_unless_building(
                    format!(
                        "an argument of `{builtin}` could become an option that evaluates a variable's name"
                    ),
                    "put expansions in double quotes, and write options, operators and formats out",
                );
            }

            for variable in &argument.assumed_plain {
                if variable.splits || name_may_have_subscript {
                    self.variables.given_to_builtins.push(variable.name.clone());
                }
            }

            let Some(variable) = variable_named_by_option(builtin, argument, next) else {
                continue;
            };
            let name = self.require_variable_name(&variable, builtin);
            if assigns && let Some(name) = name {
                self.assign_text(&name, &Argument::unknown());
            }
        }
    }

    /// Visits `set` or `shopt`. The words after `--` are positional parameters.
    fn visit_shell_options(&mut self, builtin: &str, arguments: &[Argument]) {
        for argument in arguments {
            if argument.is("--") {
                break;
            }
            if !argument.as_literal().is_some_and(is_harmless_shell_option) {
                self.object_hiding(
                    Hidden::Spelled(String::new()),
                    format!(
                        "`{builtin} {}` may change how commands are read",
                        argument.text
                    ),
                    FIX_LEAVE_OUT,
                );
            }
        }
    }

    /// If `words` run `export`, `local` or another builtin whose arguments are assignments, visits
    /// them and returns true.
    pub(super) fn visit_if_declaration(&mut self, words: &[Word]) -> bool {
        let Some(builtin) = words.first().and_then(Word::as_unquoted) else {
            return false;
        };
        if !DECLARATION_BUILTINS.contains(&builtin) {
            return false;
        }

        let mut declares_arrays = false;
        for word in &words[1..] {
            if let Some(letters) = word.as_unquoted().and_then(option_letters) {
                if letters.contains('a') {
                    declares_arrays = true;
                }
                if letters.contains(|c| !DECLARATION_FLAGS.contains(c)) {
                    // Only an integer's or a reference's value is evaluated.
                    let hidden = if letters.contains(['i', 'n']) {
                        Hidden::Anything
                    } else {
                        Hidden::Spelled(String::new())
                    };
                    self.object_hiding(
                        hidden,
                        format!("`{builtin} -{letters}` makes bash evaluate a variable's value"),
                        FIX_LEAVE_OUT,
                    );
                }
                continue;
            }

            let name = self.visit_declaration_operand(builtin, word);
            if declares_arrays && let Some(name) = name {
                self.variables.arrays.insert(name);
            }
        }
        true
    }

    /// Visits `name` or `name=value`, and returns the name if it is valid.
    fn visit_declaration_operand(&mut self, builtin: &str, word: &Word) -> Option<String> {
        if let Some(assignment) = word.to_assignment() {
            self.visit_assignment(&assignment);
            self.variables.declared.push(assignment.name.clone());
            return Some(assignment.name);
        }

        self.visit_word(word);
        let argument = self.classify_word(word);
        if self.allows_any && builtin == "export" && argument.as_literal().is_none() {
            // `export` takes no subscript, so like `source` it runs nothing that the script shows.
            self.variables.has_unknown_assignments = true;
            self.object_hiding(
                Hidden::Spelled(String::new()),
                "`export` is given something other than a variable's plain name",
                FIX_USE_LITERALS,
            );
            return None;
        }
        let name = self.require_variable_name(&argument, builtin)?;
        // Even with no value, `local PATH` hides the `PATH` that is in force.
        if name == "PATH" && builtin != "export" {
            self.assign_text("PATH", &Argument::unknown());
        }
        Some(name)
    }
}

fn is_listed(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == name)
}

/// What follows the dash, if `word` starts with one.
fn option_letters(word: &str) -> Option<&str> {
    word.strip_prefix('-')
}

fn starts_with_describe_option(arguments: &[Argument]) -> bool {
    arguments
        .first()
        .is_some_and(|first| first.is("-v") || first.is("-V"))
}

fn is_harmless_shell_option(word: &str) -> bool {
    match word.strip_prefix(['-', '+']) {
        Some(letters) => letters
            .chars()
            .all(|letter| SHELL.builtins.option_letters.contains(letter)),
        None => is_listed(&SHELL.builtins.options, word),
    }
}

fn may_have_subscript(argument: &Argument) -> bool {
    argument.as_literal().is_none_or(|text| text.contains('['))
}

/// The index of the format among the arguments of `printf`, which takes any number of `-v` first.
fn printf_format_index(arguments: &[Argument]) -> usize {
    let mut index = 0;
    while let Some(argument) = arguments.get(index)
        && let Some(attached_name) = argument.text.strip_prefix("-v")
    {
        index += 1;
        if attached_name.is_empty() {
            // The name is the next word.
            index += 1;
        }
    }
    index
}

/// If `argument` is the option by which `builtin` takes a variable's name, returns that name. It is
/// either the rest of `argument` or the `next` word.
fn variable_named_by_option(
    builtin: &str,
    argument: &Argument,
    next: Option<&Argument>,
) -> Option<Argument> {
    let letters = option_letters(&argument.text)?;
    let attached_name = match builtin {
        "printf" => letters.strip_prefix('v')?,
        "wait" => {
            let (_, name) = letters.split_once('p')?;
            name
        }
        _ if letters == "v" => "",
        _ => return None,
    };

    if attached_name.is_empty() && argument.form == ArgumentForm::Literal {
        return next.cloned();
    }
    Some(argument.suffix_from(argument.text.len() - attached_name.len()))
}
