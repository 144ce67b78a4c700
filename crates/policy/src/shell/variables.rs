//! Tracks assignments, to catch variables that change which code runs, that bash would evaluate as
//! code, or that could become an option.
//!
//! A loop or a function can run assignments in any order. So facts about each variable are collected
//! during the walk, and checked once the whole script has been seen.
//!
//! A value is *plain* if it is one field that is not an option.

use std::collections::{HashMap, HashSet};
use std::{mem, slice};

use super::Hidden;
use super::argument::{Argument, ArgumentForm, ExpansionValue, looks_like_option};
use super::arithmetic::FIX_AVOID_ARITHMETIC;
use super::syntax::{Assignment, ParameterExpansion, Word, WordPart, is_name};
use super::walk::{FIX_USE_LITERALS, Walker};
use crate::pattern::matches_any;
use crate::profiles::SHELL;

const FIX_DO_NOT_SET: &str = "run the command without setting it";

/// The special parameters whose value is always a number.
const NUMERIC_SPECIAL_PARAMETERS: [&str; 4] = ["?", "#", "$", "!"];

/// What the script does with its variables. Every string here is a variable's name.
#[derive(Default)]
pub(super) struct VariableFacts {
    /// Variables that are assigned something other than a number.
    may_hold_text: HashSet<String>,
    /// Variables that are assigned something that looks like an option.
    may_hold_option: HashSet<String>,
    /// For each variable, the variables that are assigned its value.
    copied_to: HashMap<String, Vec<String>>,
    /// For each variable that is assigned, whether every value so far is plain.
    is_plain: HashMap<String, bool>,
    /// Variables that were assumed to be plain, which a later assignment in a loop or a function
    /// could undo.
    assumed_plain: Vec<String>,
    /// Those of `assumed_plain` that could then become the `-v` of `printf` or `test`, or the `-p`
    /// of `wait`.
    pub given_to_builtins: Vec<String>,
    /// Those of `assumed_plain` that could then split a program's name into a whole command.
    pub in_program_names: Vec<String>,
    /// Variables whose names are not known are assigned.
    pub has_unknown_assignments: bool,
    /// `IFS` is given a separator, at which a plain value could be split or joined into an option.
    has_custom_ifs: bool,
    /// Variables that bash evaluates as arithmetic expressions.
    pub used_in_arithmetic: Vec<String>,
    pub arrays: HashSet<String>,
    /// Variables that are assigned by `declare` or its like, which evaluates a `(...)` in the value
    /// if the variable is an array.
    pub declared: Vec<String>,
}

impl VariableFacts {
    /// What is known of the value of `parameter`. If that is plain, the assumption is recorded.
    fn value_of(&mut self, parameter: &ParameterExpansion) -> ExpansionValue {
        if parameter.is_length {
            return ExpansionValue::Plain;
        }

        let name = &parameter.name;
        if self.may_hold_option.contains(name)
            || parameter.operand.as_ref().is_some_and(looks_like_option)
        {
            return ExpansionValue::OptionLike;
        }

        let is_plain = match self.is_plain.get(name) {
            Some(&is_plain) => is_plain,
            None => SHELL.variables.plain.contains(name) || SHELL.variables.numbers.contains(name),
        };
        if is_plain && parameter.operand.is_none() && parameter.arithmetic.is_empty() {
            self.assumed_plain.push(name.clone());
            return ExpansionValue::Plain;
        }
        ExpansionValue::Unknown
    }

    /// The first variable in arithmetic that may hold text.
    fn find_text_in_arithmetic(&self) -> Option<&String> {
        let mut textual: HashSet<&String> = self.may_hold_text.iter().collect();
        for name in self.copied_to.keys().chain(&self.used_in_arithmetic) {
            if self.has_unknown_assignments || shell_may_assign_text(name) {
                textual.insert(name);
            }
        }
        self.add_copies(&mut textual);

        self.used_in_arithmetic
            .iter()
            .find(|name| textual.contains(name))
    }

    /// The first of `candidates` that may not be plain after all.
    fn find_not_plain<'a>(
        &self,
        mut candidates: impl Iterator<Item = &'a String>,
    ) -> Option<&'a String> {
        let mut not_plain = HashSet::new();
        for (name, is_plain) in &self.is_plain {
            if !is_plain {
                not_plain.insert(name);
            }
        }
        self.add_copies(&mut not_plain);

        candidates.find(|name| {
            self.has_custom_ifs || self.has_unknown_assignments || not_plain.contains(name)
        })
    }

    /// The first array that is assigned by `declare` or its like.
    fn find_declared_array(&self) -> Option<&String> {
        self.declared
            .iter()
            .find(|name| self.arrays.contains(*name))
    }

    /// Adds to `names` every variable to which a chain of assignments copies one of them.
    fn add_copies<'a>(&'a self, names: &mut HashSet<&'a String>) {
        let mut unvisited: Vec<&String> = names.iter().copied().collect();
        while let Some(name) = unvisited.pop() {
            let Some(copies) = self.copied_to.get(name) else {
                continue;
            };
            for copy in copies {
                if names.insert(copy) {
                    unvisited.push(copy);
                }
            }
        }
    }
}

impl Walker<'_> {
    pub(super) fn visit_assignment(&mut self, assignment: &Assignment) {
        let name = &assignment.name;
        if let Some(subscript) = &assignment.subscript {
            self.visit_arithmetic(subscript);
        }
        if assignment.is_array {
            self.variables.arrays.insert(name.clone());
        }

        for value in &assignment.values {
            self.visit_word(value);
            if assignment.is_array && starts_with_subscript(value) {
                self.object(
                    format!("the subscripts in the array `{name}` cannot be checked"),
                    "list its values in order",
                );
            }

            let argument = self.classify_word(value);
            self.check_special_variable(name, &argument);
            self.track_plainness(name, value, argument.form);
            self.track_numbers(name, value);
        }
    }

    /// Records whether `value`, which is assigned to `name`, is plain or looks like an option.
    fn track_plainness(&mut self, name: &str, value: &Word, form: ArgumentForm) {
        let is_option = looks_like_option(value)
            || value
                .parts
                .iter()
                .any(|part| self.expansion_value(part) == ExpansionValue::OptionLike);
        if is_option {
            self.variables.may_hold_option.insert(name.into());
        }

        let parts_are_plain = value
            .parts
            .iter()
            .all(|part| self.expansion_value(part) == ExpansionValue::Plain);
        let is_plain = parts_are_plain
            && !is_option
            && !has_whitespace(value)
            && form != ArgumentForm::Anything;
        let always_plain = self.variables.is_plain.entry(name.into()).or_insert(true);
        *always_plain &= is_plain;
    }

    /// Records whether `value`, which is assigned to `name`, is a number, and which variables it copies.
    fn track_numbers(&mut self, name: &str, value: &Word) {
        let mut sources = Vec::new();
        if !self.is_numeric_word(value, &mut sources) {
            self.variables.may_hold_text.insert(name.into());
        }
        for source in sources {
            let copies = self.variables.copied_to.entry(source).or_default();
            copies.push(name.into());
        }
    }

    /// Records an assignment of text by other means than `name=value`, such as `read` or `env`.
    pub(super) fn assign_text(&mut self, name: &str, value: &Argument) {
        self.check_special_variable(name, value);
        self.variables.may_hold_text.insert(name.into());
        self.variables.is_plain.insert(name.into(), false);
    }

    /// What is known of the value of `part`. A variable that is assumed to be plain is recorded, so
    /// that the assumption is checked at the end.
    pub(super) fn expansion_value(&mut self, part: &WordPart) -> ExpansionValue {
        match part {
            WordPart::Parameter { parameter, .. } => self.variables.value_of(parameter),
            WordPart::CommandSubstitution { script, .. } => {
                if self.output_comes_from(script, &SHELL.prints_numbers)
                    || self.output_comes_from(script, &SHELL.prints_one_word)
                {
                    ExpansionValue::Plain
                } else {
                    ExpansionValue::Unknown
                }
            }
            WordPart::Text { .. } | WordPart::Arithmetic(_) | WordPart::ProcessSubstitution(_) => {
                ExpansionValue::Plain
            }
            WordPart::Opaque | WordPart::Uncheckable(_) => ExpansionValue::Unknown,
        }
    }

    /// Checks an assignment to a variable that may have a meaning to the shell or to other programs.
    pub(super) fn check_special_variable(&mut self, name: &str, value: &Argument) {
        if name == "IFS" && !value.is("") {
            self.variables.has_custom_ifs = true;
        }

        let lists = &SHELL.variables;
        if matches_any(&lists.harmless, name) {
            return;
        }
        if matches_any(&lists.name_a_program, name) {
            self.visit_named_program(value, name);
        } else if matches_any(&lists.project_may_set, name) {
            self.object_unless_building(changes_code_reason(name), FIX_DO_NOT_SET);
        } else if matches_any(&lists.refused, name) {
            let hidden = if matches_any(&lists.redefining, name) {
                Hidden::Anything
            } else if matches_any(&lists.hold_code, name) {
                Hidden::among(slice::from_ref(value))
            } else {
                Hidden::Nothing
            };
            self.object_hiding(hidden, changes_code_reason(name), FIX_DO_NOT_SET);
        }
    }

    /// Returns the name of the variable that `builtin` is told to read or set. Objects to anything
    /// but a literal name, because bash would evaluate a subscript there.
    pub(super) fn require_variable_name(
        &mut self,
        argument: &Argument,
        builtin: &str,
    ) -> Option<String> {
        if let Some(name) = argument.as_literal()
            && is_name(name)
        {
            return Some(name.into());
        }
        self.object(
            format!("`{builtin}` is given something other than a variable's plain name"),
            FIX_USE_LITERALS,
        );
        None
    }

    /// Makes the checks that need every assignment of the script.
    pub(super) fn check_variables(&mut self) {
        let facts = mem::take(&mut self.variables);

        if let Some(name) = facts.find_text_in_arithmetic() {
            self.object(
                format!("`{name}` may hold text, and arithmetic on text can run commands"),
                FIX_AVOID_ARITHMETIC,
            );
        }

        // An unforeseen option of a program matters only if some option can start another program.
        let given_to_programs: &[String] = if self.any_command_can_start_programs() {
            &facts.assumed_plain
        } else {
            &[]
        };
        let must_be_plain = given_to_programs.iter().chain(&facts.given_to_builtins);
        if let Some(name) = facts.find_not_plain(must_be_plain) {
            self.object_unless_building(
                format!("`{name}` could become an option that starts another program"),
                "give each value a variable of its own",
            );
        }

        if let Some(name) = facts.find_not_plain(facts.in_program_names.iter()) {
            self.object(
                format!("`{name}` could split a program's name into several words"),
                "put it in double quotes, or write it out",
            );
        }

        if let Some(name) = facts.find_declared_array() {
            self.object(
                format!("declaring the array `{name}` from text can run commands"),
                "assign it as `name=(...)`",
            );
        }
    }

    fn any_command_can_start_programs(&self) -> bool {
        self.analysis
            .commands
            .iter()
            .flat_map(|command| &command.profiles)
            .any(|profile| profile.can_start_programs())
    }
}

fn changes_code_reason(name: &str) -> String {
    format!("setting `{name}` changes which code runs")
}

/// Whether the parameter `name` may hold text without any assignment in the script. This is so for
/// some of bash's own variables, for positional parameters and for some special parameters.
fn shell_may_assign_text(name: &str) -> bool {
    matches_any(&SHELL.variables.set_by_shell, name)
        || !(is_name(name) || NUMERIC_SPECIAL_PARAMETERS.contains(&name))
}

/// Whether a value of an array may have the form `[subscript]=value`.
fn starts_with_subscript(value: &Word) -> bool {
    let start = value.parts.first().and_then(WordPart::as_unquoted);
    start.is_some_and(|text| text.starts_with('['))
}

fn has_whitespace(word: &Word) -> bool {
    word.parts
        .iter()
        .filter_map(WordPart::as_text)
        .any(|text| text.contains(char::is_whitespace))
}
