//! Variables: those that change which code runs, and those whose value bash would evaluate.
//!
//! Bash evaluates a variable in arithmetic as an expression, and a subscript in that expression may
//! hold `$(...)`. So arithmetic may use only variables that never hold anything but a number.

use std::collections::{HashMap, HashSet};

use super::argument::{Argument, Form, Value, looks_like_option};
use super::syntax::{Assignment, Node, Part, Word, is_name, is_name_char};
use super::walk::{WRITE_IT_OUT, Walk};
use crate::pattern::wildcard;
use crate::profiles::SHELL;

const WITHOUT_SETTING: &str = "run the command without setting it";
const NUMBERS_ONLY: &str = "compare with `[ ... ]`, or compute with `expr`";

#[derive(Default)]
pub(super) struct Variables {
    /// Those that may hold text.
    textual: HashSet<String>,
    /// For each variable, those that are given its value.
    copied_to: HashMap<String, Vec<String>>,
    evaluated: Vec<String>,
    options: HashSet<String>,
    /// For each variable that is assigned, whether its every value so far is one word that is no option.
    plain: HashMap<String, bool>,
    /// Those that were taken to be plain, which a later assignment in a loop or a function could undo.
    taken_as_plain: Vec<String>,
    /// Those that could then become the `-v` of `printf` or `test`, or the `-p` of `wait`.
    pub given_to_builtins: Vec<String>,
    /// `IFS` is given a separator, at which a plain value could be split or joined into an option.
    splits_oddly: bool,
    pub arrays: HashSet<String>,
    /// Given a value by `declare`, which evaluates `(...)` in it if the variable is an array.
    pub declared: Vec<String>,
}

/// `names`, and every variable that a chain of assignments copies one of them to.
fn with_copies(
    mut names: HashSet<String>,
    copied_to: &HashMap<String, Vec<String>>,
) -> HashSet<String> {
    let mut spreading: Vec<String> = names.iter().cloned().collect();
    while let Some(name) = spreading.pop() {
        let copies = copied_to.get(&name).into_iter().flatten();
        spreading.extend(copies.filter(|copy| names.insert((*copy).clone())).cloned());
    }
    names
}

impl Walk<'_> {
    pub(super) fn assign(&mut self, assignment: &Assignment) {
        let name = &assignment.name;
        assignment
            .subscript
            .iter()
            .for_each(|subscript| self.arithmetic(subscript));
        if assignment.array {
            self.variables.arrays.insert(name.clone());
        }
        for value in &assignment.values {
            self.expand(value);
            if assignment.array
                && value
                    .0
                    .iter()
                    .take(1)
                    .any(|part| matches!(part, Part::Text { text, quoted: false } if text.starts_with('[')))
            {
                self.object(
                    format!("the subscripts in the array `{name}` cannot be checked"),
                    "list its values in order",
                );
            }
            let argument = self.argument(value);
            self.check_meaning(name, &argument);
            let is_option = looks_like_option(value)
                || value
                    .0
                    .iter()
                    .any(|part| self.expands_to(part) == Value::Option);
            self.variables
                .options
                .extend(is_option.then(|| name.clone()));
            let has_space = value
                .0
                .iter()
                .any(|part| matches!(part, Part::Text { text, .. } if text.contains(char::is_whitespace)));
            let parts_are_plain = value
                .0
                .iter()
                .all(|part| self.expands_to(part) == Value::Plain);
            *self.variables.plain.entry(name.clone()).or_insert(true) &=
                parts_are_plain && !is_option && !has_space && argument.form != Form::Anything;
            let mut sources = Vec::new();
            if !self.is_number(value, &mut sources) {
                self.variables.textual.insert(name.clone());
            }
            sources.into_iter().for_each(|source| {
                self.variables
                    .copied_to
                    .entry(source)
                    .or_default()
                    .push(name.clone())
            });
        }
    }

    /// An assignment of text by other means than `name=value`.
    pub(super) fn set_variable(&mut self, name: &str, value: &Argument) {
        self.check_meaning(name, value);
        self.variables.textual.insert(name.into());
        self.variables.plain.insert(name.into(), false);
    }

    pub(super) fn expands_to(&mut self, part: &Part) -> Value {
        match part {
            Part::Parameter { parameter, .. } if parameter.length => Value::Plain,
            Part::Parameter { parameter, .. } => {
                let (name, variables) = (&parameter.name, &mut self.variables);
                let is_given = || {
                    SHELL.variables.plain.contains(name) || SHELL.variables.numbers.contains(name)
                };
                if variables.options.contains(name)
                    || parameter.operand.iter().any(looks_like_option)
                {
                    Value::Option
                } else if variables.plain.get(name).copied().unwrap_or_else(is_given)
                    && parameter.operand.is_none()
                    && parameter.arithmetic.is_empty()
                {
                    variables.taken_as_plain.push(name.clone());
                    Value::Plain
                } else {
                    Value::Unknown
                }
            }
            Part::Output { script, .. } => {
                let prints =
                    |patterns| matches!(&script[..], [only] if self.prints(only, patterns));
                if prints(&SHELL.prints_numbers) || prints(&SHELL.prints_one_word) {
                    Value::Plain
                } else {
                    Value::Unknown
                }
            }
            Part::Text { .. } | Part::Arithmetic(_) | Part::Process(_) => Value::Plain,
            Part::Binary | Part::Unknowable(_) => Value::Unknown,
        }
    }

    fn check_meaning(&mut self, name: &str, value: &Argument) {
        self.variables.splits_oddly |= name == "IFS" && !value.is("");
        let listed = |patterns: &[String]| patterns.iter().any(|pattern| wildcard(pattern, name));
        let changes_code = || format!("setting `{name}` changes which code runs");
        if listed(&SHELL.variables.harmless) {
        } else if listed(&SHELL.variables.name_a_program) {
            self.named_program(value, name);
        } else if listed(&SHELL.variables.project_may_set) {
            self.object_unless_building(changes_code(), WITHOUT_SETTING);
        } else if listed(&SHELL.variables.refused) {
            self.object(changes_code(), WITHOUT_SETTING);
        }
    }

    /// The name that a builtin is told to read or set. A subscript there would be evaluated.
    pub(super) fn variable_name(&mut self, argument: &Argument, builtin: &str) -> Option<String> {
        let name = argument.as_literal().filter(|name| is_name(name));
        if name.is_none() {
            self.object(
                format!("`{builtin}` is given something other than a variable's plain name"),
                WRITE_IT_OUT,
            );
        }
        name.map(String::from)
    }

    /// Whether `word` is a number whenever the variables that this adds to `sources` are.
    fn is_number(&self, word: &Word, sources: &mut Vec<String>) -> bool {
        // Every part is visited, for its sources.
        let mut is_number = true;
        for part in &word.0 {
            is_number &= match part {
                Part::Text { text, .. } => text
                    .chars()
                    .all(|c| c.is_ascii_digit() || "-{}.,".contains(c)),
                Part::Arithmetic(_) => true,
                Part::Parameter { parameter, .. } if parameter.length => true,
                Part::Parameter { parameter, .. } => {
                    sources.push(parameter.name.clone());
                    parameter
                        .operand
                        .iter()
                        .all(|operand| self.is_number(operand, sources))
                }
                Part::Output { script, .. } => {
                    matches!(&script[..], [only] if self.prints(only, &SHELL.prints_numbers))
                }
                Part::Process(_) | Part::Binary | Part::Unknowable(_) => false,
            };
        }
        is_number
    }

    /// Whether what `node` prints comes from a command that matches one of `patterns`.
    fn prints(&self, node: &Node, patterns: &[String]) -> bool {
        match node {
            // A pipeline is a subshell of subshells, and prints what its last stage prints.
            Node::Subshell(stages)
                if stages.len() == 1
                    || stages
                        .iter()
                        .all(|stage| matches!(stage, Node::Subshell(_))) =>
            {
                stages
                    .last()
                    .is_some_and(|last| self.prints(last, patterns))
            }
            Node::Simple(simple) => {
                let words: Vec<String> = simple
                    .words
                    .iter()
                    .map(|word| word.text().unwrap_or("$".into()))
                    .collect();
                let is_program = words
                    .first()
                    .is_some_and(|name| !self.functions.contains(name));
                // An option that the pattern does not spell out could change what is printed.
                let fits = |pattern: &String| {
                    wildcard(pattern, &words.join(" "))
                        && words.iter().all(|word| {
                            !word.starts_with('-') || pattern.split(' ').any(|own| own == word)
                        })
                };
                is_program && patterns.iter().any(fits)
            }
            _ => false,
        }
    }

    pub(super) fn arithmetic(&mut self, expression: &Word) {
        self.expand(expression);
        let mut names = Vec::new();
        let mut text = String::new();
        for part in &expression.0 {
            match part {
                Part::Text { text: piece, .. } => text.push_str(piece),
                // A digit stands in for the number. After a letter it would complete a name that is not checked.
                _ if self.is_number(&Word(vec![part.clone()]), &mut names)
                    && !text.ends_with(|c: char| is_name_char(c) && !c.is_ascii_digit()) =>
                {
                    text.push('0')
                }
                _ => text.push('$'),
            }
        }
        if text.contains(['$', '`', '\'', '\\']) {
            return self.object(
                "arithmetic on text that is not known to be a number can run commands",
                NUMBERS_ONLY,
            );
        }
        for name in text
            .replace('"', "")
            .split(|c| !is_name_char(c))
            .filter(|name| is_name(name))
        {
            if !SHELL.variables.numbers.iter().any(|number| number == name) {
                // The expression may assign to it.
                self.check_meaning(name, &Argument::unknown());
            }
            names.push(name.into());
        }
        self.variables.evaluated.append(&mut names);
    }

    /// The checks that need every assignment, since a loop or a function can run them in any order.
    pub(super) fn check_variables(&mut self) {
        let Variables {
            mut textual,
            copied_to,
            evaluated,
            arrays,
            declared,
            plain,
            taken_as_plain,
            given_to_builtins,
            splits_oddly,
            ..
        } = std::mem::take(&mut self.variables);
        let set_by_shell = |name: &str| {
            let listed = SHELL
                .variables
                .set_by_shell
                .iter()
                .any(|pattern| wildcard(pattern, name));
            listed || !(is_name(name) || ["?", "#", "$", "!"].contains(&name))
        };
        textual.extend(
            copied_to
                .keys()
                .chain(&evaluated)
                .filter(|name| set_by_shell(name))
                .cloned(),
        );
        let textual = with_copies(textual, &copied_to);
        if let Some(name) = evaluated.iter().find(|name| textual.contains(*name)) {
            self.object(
                format!("`{name}` may hold text, and arithmetic on text can run commands"),
                NUMBERS_ONLY,
            );
        }
        let can_start_programs = self
            .script
            .commands
            .iter()
            .flat_map(|command| &command.profiles)
            .any(|profile| profile.can_start_programs());
        let not_plain = plain
            .into_iter()
            .filter_map(|(name, is_plain)| (!is_plain).then_some(name));
        let not_plain = with_copies(not_plain.collect(), &copied_to);
        if let Some(name) = taken_as_plain
            .iter()
            .filter(|_| can_start_programs)
            .chain(&given_to_builtins)
            .find(|name| splits_oddly || not_plain.contains(*name))
        {
            self.object_unless_building(
                format!("`{name}` could become an option that starts another program"),
                "give each value a variable of its own",
            );
        }
        if let Some(name) = declared.iter().find(|name| arrays.contains(*name)) {
            self.object(
                format!("declaring the array `{name}` from text can run commands"),
                "assign it as `name=(...)`",
            );
        }
    }
}
