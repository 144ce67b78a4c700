//! Applies a program's profile to its arguments: the files that they name, and the programs that they start.

use super::argument::{Argument, Form};
use super::options::{self, Given, Sorted};
use super::syntax::is_name;
use super::walk::{WRITE_IT_OUT, Walk};
use super::{Command, Kind};
use crate::pattern::wildcard;
use crate::profiles::{Operands, Profile, program_profile};

const WITHOUT_OPTION: &str = "run the command without that option";

impl Walk<'_> {
    pub(super) fn program(&mut self, word: &Argument, arguments: &[Argument]) {
        let program = match self.path(word).filter(|_| word.from_home) {
            Some(path) => path.to_string_lossy().into_owned(),
            None => word.text.clone(),
        };
        let mut name = program.rsplit('/').next().unwrap_or_default().to_owned();
        let index = self.script.commands.len();
        let folder = self.folder.clone();
        self.script.commands.push(Command {
            program,
            kind: Kind::Program,
            may_be_alias: false,
            arguments: arguments.into(),
            leading_options: Vec::new(),
            folder,
            profiles: Vec::new(),
        });
        self.apart(|walk| {
            let mut arguments = arguments;
            while let Some(profile) = program_profile(&name) {
                let rest = walk.apply(profile, &name, arguments);
                if let Some(other) = &profile.counts_as {
                    let same = Command {
                        arguments: vec![Argument::literal(other)],
                        ..walk.script.commands[index].clone()
                    };
                    walk.script.commands.push(same);
                }
                let command = &mut walk.script.commands[index];
                command.profiles.push(profile);
                let Some((subcommand, after)) = rest.split_first().filter(|_| profile.subcommands)
                else {
                    break;
                };
                if command.profiles.len() == 1 {
                    command.leading_options = arguments[..arguments.len() - rest.len()].into();
                    command.arguments = rest.into();
                }
                command.may_be_alias |= !profile.own_subcommands.is_empty()
                    && !profile.own_subcommands.contains(&subcommand.text);
                if subcommand.form != Form::Literal {
                    walk.object(
                        format!("the subcommand of `{name}` is not literal"),
                        WRITE_IT_OUT,
                    );
                }
                name = format!("{name} {}", subcommand.text);
                arguments = after;
            }
        });
    }

    /// Returns the words from the subcommand on, if the program has one.
    fn apply<'a>(
        &mut self,
        profile: &Profile,
        name: &str,
        arguments: &'a [Argument],
    ) -> &'a [Argument] {
        if profile.refused {
            self.object(
                format!("`{name}` starts programs that cannot be checked"),
                "run those programs directly",
            );
        }
        if !profile.exec_options.is_empty() {
            self.expression(profile, name, arguments);
            return &[];
        }
        let sorted = options::sort(profile, arguments);
        if sorted.uncertain && profile.can_start_programs() {
            self.uncertain(profile, name);
        }
        sorted
            .options
            .iter()
            .for_each(|given| self.option(profile, name, given));
        let given = |names: &[String]| {
            sorted
                .options
                .iter()
                .any(|given| names.contains(&given.name))
        };
        let skipped = if given(&profile.leading_options) {
            0
        } else {
            profile.leading.min(sorted.operands.len())
        };
        let (leading, paths) = sorted.operands.split_at(skipped);
        if let Some(text) = profile
            .refused_text
            .iter()
            .find(|text| leading.iter().any(|word| word.text.contains(*text)))
        {
            self.object(
                format!("`{text}` in the program given to `{name}` starts another"),
                "run that program directly",
            );
        }
        let operands = if given(&profile.in_place) {
            Operands::Write
        } else {
            profile.operands
        };
        for (index, path) in paths.iter().enumerate() {
            let is_target = index > 0 && index + 1 == paths.len() && !given(&profile.writes);
            match operands {
                Operands::Other | Operands::Script => {}
                Operands::Read => self.file(path, false, false),
                Operands::Write => self.file(path, true, false),
                Operands::Copy => self.file(path, is_target, false),
            }
        }
        if let Some(store) = &profile.stores {
            let exempt = arguments.iter().any(|word| {
                store
                    .unless
                    .iter()
                    .any(|pattern| wildcard(pattern, &word.text))
            });
            if paths.len() > 1 && !exempt {
                self.file(&Argument::literal(&store.file), true, true);
            }
        }
        if let Some(script) = paths.first().filter(|_| given(&profile.script_options)) {
            self.inner_script(script, name);
        }
        if matches!(operands, Operands::Script) {
            let words: Option<Vec<&str>> = sorted.rest.iter().map(Argument::as_literal).collect();
            self.inner_script(
                &words.map_or_else(Argument::unknown, |words| {
                    Argument::literal(words.join(" "))
                }),
                name,
            );
        } else if profile.wraps {
            self.wrapped(profile, &sorted);
        }
        sorted.rest
    }

    fn uncertain(&mut self, profile: &Profile, name: &str) {
        let reason =
            format!("an argument of `{name}` could become an option that starts another program");
        let fix = "write options and revisions out, and put other expansions in double quotes or after `--`";
        // Before a subcommand or a wrapped program, it could also become that word.
        if profile.stops_at_operand() {
            self.object(reason, fix)
        } else {
            self.object_unless_building(reason, fix)
        }
    }

    fn option(&mut self, profile: &Profile, program: &str, Given { name, value }: &Given) {
        let used_as = format!("{program} {name}");
        if profile.dangerous.contains(name) {
            return self.object(
                format!("`{used_as}` can start another program"),
                WITHOUT_OPTION,
            );
        }
        // An unknown option may take the next word, and so hide which word is the wrapped program.
        if profile.wraps
            && !profile.knows(name)
            && !name[1..].starts_with(|c: char| c.is_ascii_digit())
        {
            return self.object(
                format!("`{used_as}` is not an option that can be checked"),
                WITHOUT_OPTION,
            );
        }
        let Some(value) = value else { return };
        if profile.runs.contains(name) {
            self.named_program(value, &used_as);
        } else if profile.runs_script.contains(name) {
            self.inner_script(value, &used_as);
        } else if profile.reads.contains(name) || profile.writes.contains(name) {
            self.file(value, profile.writes.contains(name), false);
        } else if profile.enters.contains(name) {
            self.enter(Some(value));
        } else if let Some(settings) = profile
            .settings
            .as_ref()
            .filter(|settings| settings.options.contains(name))
        {
            let (key, _) = value
                .text
                .split_once('=')
                .unwrap_or((value.as_literal().unwrap_or_default(), ""));
            let listed = |patterns: &[String]| {
                patterns
                    .iter()
                    .any(|pattern| wildcard(pattern, &key.to_lowercase()))
            };
            if listed(&settings.name_a_program) && key.len() < value.text.len() {
                self.named_program(&value.after(key.len() + 1), &format!("{used_as} {key}"));
            } else if !listed(&settings.harmless) {
                self.object(
                    format!("`{used_as} {key}` is not a setting known to start no program"),
                    WITHOUT_OPTION,
                );
            }
        }
    }

    /// A value that names a program, which its user will give further arguments.
    pub(super) fn named_program(&mut self, value: &Argument, given_to: &str) {
        let plain = |text: &&str| {
            text.chars()
                .all(|c| c.is_alphanumeric() || " -_./+=:,".contains(c))
        };
        let Some(text) = value.as_literal().filter(plain) else {
            return self.object(
                format!("`{given_to}` names a program, and is not a plain command"),
                WRITE_IT_OUT,
            );
        };
        let mut words: Vec<Argument> = text.split_whitespace().map(Argument::literal).collect();
        if !matches!(text, "" | ":" | "true" | "false") {
            words.push(Argument::unknown());
            self.apart(|walk| walk.invoke(&words, false));
        }
    }

    fn wrapped(&mut self, profile: &Profile, sorted: &Sorted<'_>) {
        let mut words = sorted.rest;
        while let Some((word, after)) = words.split_first().filter(|_| profile.assigns) {
            let Some((name, _)) = word.text.split_once('=') else {
                break;
            };
            if word.form == Form::Anything || !is_name(name) {
                self.object(
                    format!("the assignment to `{name}` could become other words"),
                    "put it in double quotes",
                );
            }
            self.set_variable(name, &word.after(name.len() + 1));
            words = after;
        }
        let mut words = words.to_vec();
        if words.is_empty() {
            words.extend(profile.default_program.iter().map(Argument::literal));
        }
        match sorted
            .options
            .iter()
            .rfind(|given| profile.placeholder_options.contains(&given.name))
        {
            Some(Given {
                value: Some(mark), ..
            }) => fill_in(&mut words, mark.as_literal().unwrap_or_default()),
            Some(_) => fill_in(&mut words, "{}"),
            None => {}
        }
        if profile.appends
            && !sorted
                .options
                .iter()
                .any(|given| profile.placeholder_options.contains(&given.name))
        {
            let is_expression = words
                .first()
                .and_then(|first| program_profile(first.text.rsplit('/').next()?))
                .is_some_and(|wrapped| !wrapped.exec_options.is_empty());
            words.push(Argument {
                form: if is_expression {
                    Form::Anything
                } else {
                    Form::Unknown
                },
                ..Argument::unknown()
            });
        }
        self.invoke(&words, false);
    }

    /// `find`: paths, then an expression in which some words start a command that ends at `;` or `{} +`.
    fn expression(&mut self, profile: &Profile, name: &str, arguments: &[Argument]) {
        let after_flags = arguments
            .iter()
            .skip_while(|word| profile.flags.contains(&word.text));
        after_flags
            .take_while(|word| !word.text.starts_with(['-', '(', '!']))
            .for_each(|path| self.file(path, false, false));
        // Such a word could also end a command early, and start another. A lone `;` shows that one is meant to.
        let runs_nothing = !arguments
            .iter()
            .any(|word| profile.exec_options.contains(&word.text));
        let has_stray_end =
            runs_nothing && arguments.iter().any(|word| word.is("{}") || word.is(";"));
        if has_stray_end
            || arguments.iter().any(|word| {
                word.form == Form::Anything
                    || (word.form == Form::Unknown && word.text.starts_with('-'))
            })
        {
            self.uncertain(profile, name);
        }
        let mut rest = arguments;
        while let Some(word) = rest.split_off_first() {
            if profile.exec_options.contains(&word.text) {
                let ends = |index: &usize| {
                    rest[*index].is(";")
                        || (*index > 0 && rest[*index].is("+") && rest[index - 1].is("{}"))
                };
                let (command, after) =
                    rest.split_at((0..rest.len()).find(ends).unwrap_or(rest.len()));
                let mut words = command.to_vec();
                fill_in(&mut words, "{}");
                self.apart(|walk| {
                    walk.folder = walk.folder.take().filter(|_| !word.text.ends_with("dir"));
                    walk.invoke(&words, false);
                });
                rest = after;
            } else if profile.writes.contains(&word.text) {
                rest.iter()
                    .take(1)
                    .for_each(|path| self.file(path, true, true));
            } else if profile.in_place.contains(&word.text) {
                self.script.writes = true;
            }
        }
    }
}

/// Marks the words in which a wrapper will replace `mark` with its input.
fn fill_in(words: &mut [Argument], mark: &str) {
    for word in words {
        if let Some(at) = word.text.find(mark) {
            word.text.truncate(at);
            word.may_be_option |= at == 0;
            word.form = if word.form == Form::Literal {
                Form::Unknown
            } else {
                word.form
            };
        }
    }
}
