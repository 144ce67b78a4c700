//! Visits every command and expansion of a script, keeping track of its folder and its functions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ravenclaws_sys::paths::tidy;

use super::argument::{Argument, brace_expansion, unquoted_outline};
use super::syntax::{Node, Part, Redirect, Redirection, Simple, Word};
use super::variables::Variables;
use super::{FileUse, Objection, Script, grammar};

/// Streams that bash or the jail always provides.
const STREAMS: [&str; 5] = [
    "/dev/null",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd",
];
/// A longer path names nothing, and following it would cost memory for every later command.
const PATH_BYTES: usize = 4096;

pub(super) const WRITE_IT_OUT: &str = "write the command out in full, with literal words";

pub(super) struct Walk<'a> {
    pub script: Script,
    pub home: &'a Path,
    /// `None` after a `cd` to a place that is not literal.
    pub folder: Option<PathBuf>,
    /// Functions that are certainly defined by now.
    pub functions: HashSet<String>,
    pub variables: Variables,
    depth_left: u64,
}

impl<'a> Walk<'a> {
    pub fn new(folder: &Path, home: &'a Path, depth_left: u64) -> Self {
        let (script, functions, variables) = Default::default();
        Self {
            script,
            home,
            folder: Some(folder.into()),
            functions,
            variables,
            depth_left,
        }
    }

    pub fn finish(mut self) -> Script {
        self.check_variables();
        self.script
    }

    pub fn object(&mut self, reason: impl Into<String>, fix: &'static str) {
        self.script.objections.push(Objection {
            reason: reason.into(),
            fix,
            is_moot_for_builds: false,
        });
    }

    /// Objects to what could only run the project's own code by another route.
    pub fn object_unless_building(&mut self, reason: String, fix: &'static str) {
        self.script.objections.push(Objection {
            reason,
            fix,
            is_moot_for_builds: true,
        });
    }

    pub fn top_level(&mut self, nodes: &[Node]) {
        for node in nodes {
            // Only a definition that always runs hides the program of the same name.
            if let Node::Function { name, .. } = node {
                self.functions.insert(name.clone());
            }
            self.node(node);
        }
    }

    /// Runs `visit` one level deeper, and forgets any `cd` in it.
    pub fn apart(&mut self, visit: impl FnOnce(&mut Self)) {
        let Some(depth_left) = self.depth_left.checked_sub(1) else {
            return self.object(
                "programs start programs too many levels deep",
                "raise [limits] command_depth",
            );
        };
        let outer = (
            self.folder.clone(),
            std::mem::replace(&mut self.depth_left, depth_left),
        );
        visit(self);
        (self.folder, self.depth_left) = outer;
    }

    /// Reads `text` as commands of their own: the argument of `sh -c`, of `trap`, or of an option that runs one.
    pub fn inner_script(&mut self, text: &Argument, given_to: &str) {
        let Some(text) = text.as_literal() else {
            return self.object(
                format!("the command given to `{given_to}` is not literal"),
                WRITE_IT_OUT,
            );
        };
        self.apart(|walk| match grammar::parse(text, walk.depth_left) {
            Ok(nodes) => {
                let outer = std::mem::take(&mut walk.functions);
                walk.top_level(&nodes);
                walk.functions = outer;
            }
            Err(error) => walk.object(
                format!("the command given to `{given_to}` cannot be read: {error}"),
                WRITE_IT_OUT,
            ),
        });
    }

    fn subshell(&mut self, nodes: &[Node]) {
        let outer = self.folder.clone();
        nodes.iter().for_each(|node| self.node(node));
        self.folder = outer;
    }

    fn node(&mut self, node: &Node) {
        match node {
            Node::Simple(simple) => self.simple(simple),
            Node::Branch(nodes) => nodes.iter().for_each(|node| self.node(node)),
            Node::Subshell(nodes) => self.subshell(nodes),
            Node::Function { body, .. } => {
                // It may be called from anywhere.
                let outer = self.folder.take();
                self.node(body);
                self.folder = outer;
            }
            Node::Loop(assignment) => self.assign(assignment),
            Node::Expand(words) => words.iter().for_each(|word| self.expand(word)),
            Node::Test(words) => self.test(words),
            Node::Arithmetic(word) => self.arithmetic(word),
        }
    }

    fn simple(&mut self, simple: &Simple) {
        simple
            .assignments
            .iter()
            .for_each(|assignment| self.assign(assignment));
        let arguments: Vec<Argument> = simple
            .words
            .iter()
            .map(|word| self.argument(word))
            .collect();
        let folder = self.folder.clone();
        if !self.declaration(&simple.words) {
            let first_found = self.script.commands.len();
            simple.words.iter().for_each(|word| self.expand(word));
            let substituted = self.script.commands.split_off(first_found);
            self.invoke(&arguments, true);
            self.script.commands.extend(substituted);
        }
        // Redirections are opened before a `cd` takes effect.
        let after = std::mem::replace(&mut self.folder, folder);
        simple
            .redirects
            .iter()
            .for_each(|redirect| self.redirect(redirect));
        self.folder = after;
    }

    pub fn argument(&mut self, word: &Word) -> Argument {
        Argument::from_word(word, |part| self.expands_to(part))
    }

    /// Finds the commands that expanding `word` would run.
    pub fn expand(&mut self, word: &Word) {
        let outline = unquoted_outline(word);
        // Brace expansion comes first, and can assemble a `$` or a backtick that the parser never saw.
        let crosses_case = |pair: &[u8]| {
            pair[1..3] == *b".." && pair[0].is_ascii_uppercase() != pair[3].is_ascii_uppercase()
        };
        if brace_expansion(&outline).is_some()
            && (outline.contains('$') || outline.as_bytes().windows(4).any(crosses_case))
        {
            self.object(
                "a brace expansion could assemble another expansion",
                WRITE_IT_OUT,
            );
        }
        for part in &word.0 {
            match part {
                Part::Text { .. } | Part::Binary => {}
                Part::Output { script, .. } | Part::Process(script) => self.subshell(script),
                Part::Arithmetic(expression) => self.arithmetic(expression),
                Part::Unknowable(what) => {
                    self.object(format!("{what} cannot be checked"), WRITE_IT_OUT)
                }
                Part::Parameter { parameter, .. } => {
                    parameter
                        .operand
                        .iter()
                        .for_each(|operand| self.expand(operand));
                    parameter
                        .arithmetic
                        .iter()
                        .for_each(|expression| self.arithmetic(expression));
                    if parameter.assigns {
                        self.set_variable(&parameter.name, &Argument::unknown());
                    }
                }
            }
        }
    }

    fn test(&mut self, words: &[Word]) {
        let is_numeric = |word: Option<&Word>| {
            matches!(
                word.and_then(Word::bare),
                Some("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge")
            )
        };
        for (index, word) in words.iter().enumerate() {
            let before = index.checked_sub(1).map(|before| &words[before]);
            if is_numeric(before) || is_numeric(words.get(index + 1)) {
                self.arithmetic(word);
                continue;
            }
            self.expand(word);
            if before.and_then(Word::bare) == Some("-v") {
                let name = self.argument(word);
                self.variable_name(&name, "[[ -v");
            }
        }
    }

    fn redirect(&mut self, redirect: &Redirect) {
        self.expand(&redirect.target);
        let target = self.argument(&redirect.target);
        match (redirect.kind, target.as_literal()) {
            (Redirection::Text, _) => {}
            (Redirection::Duplicate, Some(text))
                if text.chars().all(|c| c.is_ascii_digit() || c == '-') => {}
            // Bash expands the word after `>&` twice.
            (Redirection::Duplicate, text)
                if text.is_none_or(|text| text.contains(['$', '`', '(', '{'])) =>
            {
                self.object("the word after `>&` is not literal", "write `> FILE 2>&1`");
            }
            (kind, _) => self.file(&target, kind != Redirection::Read, true),
        }
    }

    /// Where `argument` points, if it is literal and the folder is known.
    pub fn path(&self, argument: &Argument) -> Option<PathBuf> {
        let text = argument.as_literal()?;
        let path = match text.strip_prefix('~').filter(|_| argument.from_home) {
            Some(rest) => self.home.join(rest.trim_start_matches('/')),
            None if text.starts_with('/') => text.into(),
            None => self.folder.as_ref()?.join(text),
        };
        (path.as_os_str().len() <= PATH_BYTES).then_some(path)
    }

    /// Follows a change of folder.
    pub fn enter(&mut self, target: Option<&Argument>) {
        target
            .iter()
            .for_each(|target| self.file(target, false, false));
        self.folder = target.and_then(|target| self.path(target));
    }

    /// Notes a file that the command names. One that is not literal is left to the jail.
    pub fn file(&mut self, argument: &Argument, writes: bool, certain: bool) {
        let path = self.path(argument);
        if path
            .as_ref()
            .is_some_and(|path| STREAMS.iter().any(|stream| tidy(path).starts_with(stream)))
            || argument.is("-")
        {
            return;
        }
        self.script.writes |= writes;
        self.script.files.extend(path.map(|path| FileUse {
            path,
            writes,
            certain,
        }));
    }
}
