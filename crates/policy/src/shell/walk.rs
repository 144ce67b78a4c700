//! Visits every command and expansion of a script, tracking its working directory and functions.
//!
//! Every branch is visited, whether or not it would run.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};

use super::argument::{Argument, find_brace_expansion, mask_quoted};
use super::builtins::CommandLookup;
use super::normalize::normalize_lexically;
use super::syntax::{
    Node, ParameterExpansion, Redirection, RedirectionKind, SimpleCommand, Word, WordPart,
};
use super::variables::VariableFacts;
use super::{FileUse, Hidden, Objection, ScriptAnalysis, SyntaxError, parser};
use crate::profiles::SHELL;

/// Streams that bash or the jail always provides.
const STREAMS: [&str; 5] = [
    "/dev/null",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd",
];
const SOCKET_FOLDERS: [&str; 2] = ["/dev/tcp/", "/dev/udp/"];
/// A longer path names nothing, and tracking it would cost memory for every later command.
const MAX_PATH_BYTES: usize = 4096;

pub(super) const FIX_USE_LITERALS: &str = "write the command out in full, with literal words";

/// How a command uses a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileMode {
    Name,
    /// It becomes the working directory.
    Enter,
    Read,
    Write,
    /// The program stores a setting in it.
    Store,
}

/// How sure the analysis is that a word is a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    Probable,
    Certain,
}

/// The state of the analysis as it moves through a script.
pub(super) struct Walker<'a> {
    /// What has been found so far.
    pub analysis: ScriptAnalysis,
    /// The working directory. It is unknown in a function, and after a `cd` whose target is not literal.
    pub cwd: Option<PathBuf>,
    /// The functions that are certainly defined at this point.
    pub functions: HashSet<String>,
    pub variables: VariableFacts,
    /// Whether any command may run, so that the analysis must go on past an objection.
    pub allows_any: bool,
    home: &'a Path,
    /// How many more levels of programs that start programs may follow.
    depth_left: u64,
}

impl<'a> Walker<'a> {
    pub fn new(cwd: &Path, home: &'a Path, max_depth: u64) -> Self {
        Self {
            analysis: ScriptAnalysis::default(),
            cwd: Some(cwd.into()),
            functions: HashSet::new(),
            variables: VariableFacts::default(),
            allows_any: false,
            home,
            depth_left: max_depth,
        }
    }

    /// Parses and visits a whole command line, and returns the findings.
    pub fn walk(mut self, command: &str) -> Result<ScriptAnalysis, SyntaxError> {
        if command.contains('\0') {
            return Err(SyntaxError::Ambiguous("a NUL character"));
        }
        let nodes = parser::parse(command, self.depth_left)?;
        self.visit_script(&nodes);
        self.check_variables();
        Ok(self.analysis)
    }

    /// Objects to something that could run any command.
    pub fn object(&mut self, reason: impl Into<String>, fix: &'static str) {
        self.object_hiding(Hidden::Anything, reason, fix);
    }

    /// Objects to something that could run no more than `hidden`.
    pub fn object_hiding(&mut self, hidden: Hidden, reason: impl Into<String>, fix: &'static str) {
        self.analysis.objections.push(Objection {
            reason: reason.into(),
            fix,
            is_waived_for_builds: false,
            hidden,
        });
    }

    /// Objects to something that could only run the project's own code by another route. That does
    /// not matter where the policy lets any program in the workdir run.
    pub fn object_unless_building(&mut self, reason: String, fix: &'static str) {
        self.analysis.objections.push(Objection {
            reason,
            fix,
            is_waived_for_builds: true,
            hidden: Hidden::Nothing,
        });
    }

    /// Visits the top level of a script.
    pub fn visit_script(&mut self, nodes: &[Node]) {
        for node in nodes {
            // Only a definition that always runs hides the program of the same name.
            if let Node::FunctionDefinition { name, .. } = node {
                self.functions.insert(name.clone());
            }
            self.visit_node(node);
        }
    }

    /// Runs `visit` one level deeper, and then restores the working directory. At the depth limit it
    /// objects instead.
    pub fn nested(&mut self, visit: impl FnOnce(&mut Self)) {
        if self.depth_left == 0 {
            self.object(
                "programs start programs too many levels deep",
                "raise [limits] command_depth",
            );
            return;
        }

        let outer_cwd = self.cwd.clone();
        self.depth_left -= 1;
        visit(self);
        self.depth_left += 1;
        self.cwd = outer_cwd;
    }

    /// Analyses `argument` as a script of its own. It is the argument of `sh -c`, of `trap`, or of an
    /// option that runs shell code.
    pub fn visit_command_string(&mut self, argument: &Argument, given_to: &str) {
        let Some(text) = argument.as_literal() else {
            self.object(
                format!("the command given to `{given_to}` is not literal"),
                FIX_USE_LITERALS,
            );
            return;
        };

        self.nested(|walker| match parser::parse(text, walker.depth_left) {
            Ok(nodes) => {
                let outer_functions = mem::take(&mut walker.functions);
                walker.visit_script(&nodes);
                walker.functions = outer_functions;
            }
            Err(error) => walker.object(
                format!("the command given to `{given_to}` cannot be read: {error}"),
                FIX_USE_LITERALS,
            ),
        });
    }

    fn visit_node(&mut self, node: &Node) {
        match node {
            Node::Simple(command) => self.visit_simple_command(command),
            Node::Group(nodes) => self.visit_nodes(nodes),
            Node::Subshell(nodes) => self.visit_subshell(nodes),
            Node::FunctionDefinition { body, .. } => {
                // A function may be called from any directory.
                let outer_cwd = self.cwd.take();
                self.visit_node(body);
                self.cwd = outer_cwd;
            }
            Node::LoopVariable(assignment) => self.visit_assignment(assignment),
            Node::Words(words) => self.visit_words(words),
            Node::Conditional(words) => self.visit_conditional(words),
            Node::Arithmetic(expression) => self.visit_arithmetic(expression),
        }
    }

    fn visit_nodes(&mut self, nodes: &[Node]) {
        for node in nodes {
            self.visit_node(node);
        }
    }

    fn visit_subshell(&mut self, nodes: &[Node]) {
        let outer_cwd = self.cwd.clone();
        self.visit_nodes(nodes);
        self.cwd = outer_cwd;
    }

    fn visit_simple_command(&mut self, command: &SimpleCommand) {
        for assignment in &command.assignments {
            self.visit_assignment(assignment);
        }

        let mut arguments = Vec::with_capacity(command.words.len());
        for word in &command.words {
            arguments.push(self.classify_word(word));
        }

        let cwd_before = self.cwd.clone();
        let first_file = self.analysis.files.len();
        if self.visit_if_declaration(&command.words) {
            self.mark_files_for_variables(&arguments, first_file);
        } else {
            // Substitutions run first, but are listed after their command, in the order of the text.
            let first_substituted = self.analysis.commands.len();
            self.visit_words(&command.words);
            self.mark_files_for_variables(&arguments, first_file);
            let substituted = self.analysis.commands.split_off(first_substituted);
            self.visit_command(&arguments, CommandLookup::Shell);
            self.analysis.commands.extend(substituted);
        }

        // Redirections are opened before a `cd` takes effect.
        let cwd_after = mem::replace(&mut self.cwd, cwd_before);
        for redirection in &command.redirections {
            self.visit_redirection(redirection);
        }
        self.cwd = cwd_after;
    }

    /// Marks the files from `first_file` on, which substitutions in `words` have named, if the command
    /// sets variables from its words.
    fn mark_files_for_variables(&mut self, words: &[Argument], first_file: usize) {
        let Some(name) = words.first() else {
            return;
        };
        if SHELL.set_variables.iter().any(|listed| name.is(listed)) {
            for file in &mut self.analysis.files[first_file..] {
                file.sets_variables = true;
            }
        }
    }

    /// What is known of `word`, given the assignments so far.
    pub fn classify_word(&mut self, word: &Word) -> Argument {
        Argument::from_word(word, |part| self.expansion_value(part))
    }

    fn visit_words(&mut self, words: &[Word]) {
        for word in words {
            self.visit_word(word);
        }
    }

    /// Finds the commands that expanding `word` would run, and the variables that it would assign.
    pub fn visit_word(&mut self, word: &Word) {
        if may_assemble_expansion(word) {
            self.object(
                "a brace expansion could assemble another expansion",
                FIX_USE_LITERALS,
            );
        }

        for part in &word.parts {
            match part {
                WordPart::Text { .. } | WordPart::Opaque => {}
                WordPart::CommandSubstitution { script, .. }
                | WordPart::ProcessSubstitution(script) => self.visit_subshell(script),
                WordPart::Arithmetic(expression) => self.visit_arithmetic(expression),
                WordPart::Parameter { parameter, .. } => self.visit_parameter(parameter),
                WordPart::Uncheckable(construct) => {
                    self.object(format!("{construct} cannot be checked"), FIX_USE_LITERALS);
                }
            }
        }
    }

    fn visit_parameter(&mut self, parameter: &ParameterExpansion) {
        if let Some(operand) = &parameter.operand {
            self.visit_word(operand);
        }
        for expression in &parameter.arithmetic {
            self.visit_arithmetic(expression);
        }
        if parameter.assigns_default {
            self.assign_text(&parameter.name, &Argument::unknown());
        }
    }

    /// Visits the words of `[[ ... ]]`. Bash evaluates both operands of a numeric comparison as
    /// arithmetic, and the operand of `-v` as a variable's name.
    fn visit_conditional(&mut self, words: &[Word]) {
        for (index, word) in words.iter().enumerate() {
            let previous = words[..index].last().and_then(Word::as_unquoted);
            let next = words.get(index + 1).and_then(Word::as_unquoted);
            if previous.is_some_and(is_numeric_comparison)
                || next.is_some_and(is_numeric_comparison)
            {
                self.visit_arithmetic(word);
                continue;
            }

            self.visit_word(word);
            if previous == Some("-v") {
                let name = self.classify_word(word);
                self.require_variable_name(&name, "[[ -v");
            }
        }
    }

    fn visit_redirection(&mut self, redirection: &Redirection) {
        self.visit_word(&redirection.target);
        let target = self.classify_word(&redirection.target);
        if self.allows_any && SOCKET_FOLDERS.iter().any(|it| target.text.starts_with(it)) {
            self.analysis.opens_sockets = true;
            return;
        }
        match redirection.kind {
            RedirectionKind::Input => self.record_file(&target, FileMode::Read, Certainty::Certain),
            RedirectionKind::Output => {
                self.record_file(&target, FileMode::Write, Certainty::Certain);
            }
            RedirectionKind::Duplicate => self.visit_duplication(&target),
            RedirectionKind::HereString => {}
        }
    }

    /// Visits the target of `>&` or `<&`, which is a file unless it names or closes a descriptor.
    fn visit_duplication(&mut self, target: &Argument) {
        match target.as_literal() {
            Some(text) if text.chars().all(|c| c.is_ascii_digit() || c == '-') => {}
            // Bash expands the word after `>&` twice, so even quoted text must hold no expansion.
            Some(text) if !text.contains(['$', '`', '(', '{']) => {
                self.record_file(target, FileMode::Write, Certainty::Certain);
            }
            _ => self.object("the word after `>&` is not literal", "write `> FILE 2>&1`"),
        }
    }

    /// The absolute path that `argument` names, if it is literal and any directory that it depends
    /// on is known.
    pub fn absolute_path(&self, argument: &Argument) -> Option<PathBuf> {
        let text = argument.as_literal()?;
        let path = if argument.has_home_prefix
            && let Some(in_home) = text.strip_prefix('~')
        {
            self.home.join(in_home.trim_start_matches('/'))
        } else if text.starts_with('/') {
            PathBuf::from(text)
        } else {
            self.cwd.as_ref()?.join(text)
        };

        if path.as_os_str().len() > MAX_PATH_BYTES {
            return None;
        }
        Some(path)
    }

    /// Follows a change of the working directory.
    pub fn change_directory(&mut self, target: &Argument) {
        self.record_file(target, FileMode::Enter, Certainty::Probable);
        self.cwd = self.absolute_path(target);
    }

    /// Records a file that the script names. One whose path is not known is left to the jail.
    pub fn record_file(&mut self, argument: &Argument, mode: FileMode, certainty: Certainty) {
        let path = self.absolute_path(argument);
        if path.as_deref().is_some_and(is_stream) || argument.is("-") {
            return;
        }

        let writes = matches!(mode, FileMode::Write | FileMode::Store);
        if writes {
            self.analysis.writes_files = true;
        }
        if let Some(path) = path {
            self.analysis.files.push(FileUse {
                path,
                writes,
                is_only_named: mode == FileMode::Name,
                is_only_entered: mode == FileMode::Enter,
                is_certain: certainty == Certainty::Certain,
                sets_variables: false,
                stores_setting: mode == FileMode::Store,
            });
        }
    }
}

fn is_stream(path: &Path) -> bool {
    let path = normalize_lexically(path);
    STREAMS.iter().any(|stream| path.starts_with(stream))
}

fn is_numeric_comparison(operator: &str) -> bool {
    matches!(operator, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge")
}

/// Brace expansion comes before all other expansions, so it can assemble one that the parser never
/// saw, from a lone `$` or from a backquote.
fn may_assemble_expansion(word: &Word) -> bool {
    let masked = mask_quoted(word);
    find_brace_expansion(&masked).is_some()
        && (masked.contains('$') || has_mixed_case_sequence(&masked))
}

/// Whether there is a sequence such as `{Z..a}`. ASCII has the backquote between the two cases.
fn has_mixed_case_sequence(masked: &str) -> bool {
    masked.as_bytes().windows("Z..a".len()).any(|window| {
        matches!(window, [from, b'.', b'.', to]
            if from.is_ascii_uppercase() != to.is_ascii_uppercase())
    })
}
