//! Bash's builtins: which are harmless, and which of their arguments are code or variable names.

use super::argument::{Argument, Form};
use super::syntax::Word;
use super::walk::{WRITE_IT_OUT, Walk};
use super::{Command, Kind};
use crate::profiles::SHELL;

const LEAVE_IT_OUT: &str = "run the command without it";

/// Among the arguments of `printf`, which reads any number of `-v` before its format.
fn format_place(arguments: &[Argument]) -> usize {
    let mut place = 0;
    while let Some(name) = arguments
        .get(place)
        .and_then(|argument| argument.text.strip_prefix("-v"))
    {
        place += if name.is_empty() { 2 } else { 1 };
    }
    place
}

impl Walk<'_> {
    /// Notes the command in `words`. Builtins and functions count only `in_shell`: a wrapper starts programs.
    pub(super) fn invoke(&mut self, words: &[Argument], in_shell: bool) {
        let Some((first, arguments)) = words.split_first() else {
            return;
        };
        let Some(name) = first.as_literal() else {
            return self.object("a program's name is not literal", WRITE_IT_OUT);
        };
        let stays_in_shell =
            in_shell && (self.builtin(name, arguments) || self.functions.contains(name));
        if !stays_in_shell {
            self.program(first, arguments);
        }
    }

    /// Returns whether `name` is a builtin.
    fn builtin(&mut self, name: &str, arguments: &[Argument]) -> bool {
        let listed = |names: &[String]| names.iter().any(|listed| listed == name);
        let mut kind = Kind::Harmless;
        match name {
            "cd" | "pushd" | "popd" => {
                let target = arguments
                    .iter()
                    .find(|argument| !argument.text.starts_with(['-', '+']));
                self.enter(target);
            }
            "command"
                if arguments
                    .first()
                    .is_some_and(|first| first.is("-v") || first.is("-V")) => {}
            "command" | "builtin" | "exec" => {
                // These pass over functions.
                let functions = std::mem::take(&mut self.functions);
                let rest = arguments
                    .split_first()
                    .filter(|(first, _)| first.is("--"))
                    .map_or(arguments, |(_, rest)| rest);
                self.apart(|walk| walk.invoke(rest, name != "exec"));
                self.functions = functions;
            }
            "source" | "." => {
                kind = Kind::Builtin;
                arguments
                    .iter()
                    .take(1)
                    .for_each(|script| self.file(script, false, false));
            }
            "trap" => {
                let action = arguments.iter().find(|argument| !argument.is("--"));
                action
                    .iter()
                    .filter(|action| !action.is("-"))
                    .for_each(|action| self.inner_script(action, "trap"));
            }
            "read" => self.reader(name, arguments, "dinNptu"),
            "mapfile" | "readarray" => self.reader(name, arguments, "dnOsu"),
            "getopts" => self.reader(name, arguments.get(1..2).unwrap_or_default(), ""),
            "unset" => {
                for argument in arguments.iter().filter(|argument| !argument.is("-v")) {
                    // `unset` also removes a function, which uncovers the program of that name.
                    match self.variable_name(argument, name) {
                        Some(name) if self.functions.contains(&name) || name == "PATH" => {
                            self.object(
                                format!("unsetting `{name}` changes which code runs"),
                                LEAVE_IT_OUT,
                            );
                        }
                        _ => {}
                    }
                }
            }
            "printf" | "test" | "[" | "wait" => self.may_name_variable(name, arguments),
            "jobs"
                if arguments
                    .iter()
                    .all(|argument| argument.is("-p") || argument.is("-l")) => {}
            "set" | "shopt" => self.shell_options(name, arguments),
            "declare" | "typeset" | "local" | "export" | "readonly" => {
                self.object(format!("`{name}` is quoted or wrapped"), WRITE_IT_OUT);
            }
            _ if listed(&SHELL.builtins.refused) => {
                self.object(
                    format!("`{name}` runs text as code, or changes what a name runs"),
                    WRITE_IT_OUT,
                );
            }
            _ if listed(&SHELL.builtins.harmless) => {}
            _ => return false,
        }
        let (program, arguments) = (
            if name == "." { "source" } else { name }.into(),
            arguments.into(),
        );
        self.script.commands.push(Command {
            leading_options: Vec::new(),
            program,
            kind,
            may_be_alias: false,
            arguments,
            folder: None,
            profiles: Vec::new(),
        });
        true
    }

    /// A builtin whose operands are variables to fill. `valued` has the letters of the options that take a value.
    fn reader(&mut self, builtin: &str, arguments: &[Argument], valued: &str) {
        let mut arguments = arguments.iter();
        let mut array = builtin != "read";
        while let Some(argument) = arguments.next() {
            if let Some(letters) = argument
                .as_literal()
                .and_then(|text| text.strip_prefix('-'))
            {
                let flags = letters
                    .split(|c| valued.contains(c))
                    .next()
                    .unwrap_or_default();
                array |= flags.contains('a');
                if flags.contains(|c| !"rsta".contains(c))
                    || flags.trim_end_matches('a').contains('a')
                {
                    self.object(
                        format!("`{builtin} -{letters}` cannot be checked"),
                        LEAVE_IT_OUT,
                    );
                } else if flags.len() + 1 == letters.len()
                    && arguments
                        .next()
                        .is_some_and(|value| value.form == Form::Anything)
                {
                    self.object(
                        format!("the value of `{builtin} -{letters}` is not literal"),
                        "quote it",
                    );
                }
            } else if let Some(name) = self.variable_name(argument, builtin) {
                self.set_variable(&name, &Argument::unknown());
                self.variables.arrays.extend(array.then_some(name));
            }
        }
    }

    /// `printf -v NAME`, `test -v NAME` and `wait -p NAME`.
    fn may_name_variable(&mut self, builtin: &str, arguments: &[Argument]) {
        let searched = if builtin == "printf" {
            format_place(arguments) + 1
        } else {
            arguments.len()
        };
        for (index, argument) in arguments.iter().enumerate().take(searched) {
            // `test` takes the name from the next word, and the others from this one too.
            let may_have_subscript = matches!(builtin, "printf" | "wait")
                || arguments
                    .get(index + 1)
                    .is_some_and(|next| next.as_literal().is_none_or(|text| text.contains('[')));
            let may_be_option = argument.may_be_option
                || (argument.form != Form::Literal && argument.text.starts_with('-'));
            if argument.form == Form::Anything || (may_be_option && may_have_subscript) {
                self.object_unless_building(
                    format!("an argument of `{builtin}` could become an option that evaluates a variable's name"),
                    "put expansions in double quotes, and write options, operators and formats out",
                );
            }
            let relied_on = argument
                .relies_on
                .iter()
                .filter(|variable| variable.splits || may_have_subscript);
            self.variables
                .given_to_builtins
                .extend(relied_on.map(|variable| variable.name.clone()));
            let attached = match (builtin, argument.text.strip_prefix('-')) {
                ("printf", Some(letters)) => letters.strip_prefix('v'),
                ("wait", Some(letters)) => letters.split_once('p').map(|(_, name)| name),
                (_, letters) => letters.filter(|letters| *letters == "v").map(|_| ""),
            };
            let named = match attached {
                Some("") if argument.form == Form::Literal => arguments.get(index + 1).cloned(),
                Some(name) => Some(argument.after(argument.text.len() - name.len())),
                None => None,
            };
            let name = named.and_then(|named| self.variable_name(&named, builtin));
            if let Some(name) = name.filter(|_| matches!(builtin, "printf" | "wait")) {
                self.set_variable(&name, &Argument::unknown());
            }
        }
    }

    fn shell_options(&mut self, builtin: &str, arguments: &[Argument]) {
        for argument in arguments.iter().take_while(|argument| !argument.is("--")) {
            let harmless =
                argument
                    .as_literal()
                    .is_some_and(|text| match text.strip_prefix(['-', '+']) {
                        Some(letters) => letters
                            .chars()
                            .all(|letter| SHELL.builtins.option_letters.contains(letter)),
                        None => SHELL.builtins.options.iter().any(|option| option == text),
                    });
            if !harmless {
                self.object(
                    format!(
                        "`{builtin} {}` may change how commands are read",
                        argument.text
                    ),
                    LEAVE_IT_OUT,
                );
            }
        }
    }

    /// Handles `export`, `local` and their kin, whose arguments are assignments. Returns whether `words` is one.
    pub(super) fn declaration(&mut self, words: &[Word]) -> bool {
        let Some(builtin @ ("declare" | "typeset" | "local" | "export" | "readonly")) =
            words.first().and_then(Word::bare)
        else {
            return false;
        };
        let mut array = false;
        for word in &words[1..] {
            let name = if let Some(letters) = word.bare().and_then(|text| text.strip_prefix('-')) {
                array |= letters.contains('a');
                if letters.contains(|c| !"agprx".contains(c)) {
                    self.object(
                        format!("`{builtin} -{letters}` makes bash evaluate a variable's value"),
                        LEAVE_IT_OUT,
                    );
                }
                None
            } else if let Some(assignment) = word.assignment() {
                self.assign(&assignment);
                self.variables.declared.push(assignment.name.clone());
                Some(assignment.name)
            } else {
                self.expand(word);
                let argument = self.argument(word);
                let name = self.variable_name(&argument, builtin);
                if name.as_deref() == Some("PATH") && builtin != "export" {
                    self.set_variable("PATH", &Argument::unknown());
                }
                name
            };
            self.variables.arrays.extend(name.filter(|_| array));
        }
        true
    }
}
