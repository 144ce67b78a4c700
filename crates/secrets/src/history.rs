//! Finds the secrets that git prints of other versions of a file, whose values are not known.
//!
//! The output says which file a line is from: a diff in its header, and `git grep` before each
//! line. For `git show REV:PATH`, the command says it.

use std::collections::HashMap;
use std::path::PathBuf;

use memchr::memmem;
use ravenclaws_policy::paths::{Access, PathRefusal, PathRules};

use crate::Span;
use crate::entries::{Entries, trimmed};
use crate::find::{Secret, as_text, secrets_in};
use crate::kinds::FileKind;
use crate::names::Name;
use crate::values::{is_distinctive, is_wording};

const DIFF_HEADERS: [&str; 3] = ["diff --git ", "diff --cc ", "diff --combined "];
/// How far into a line the name of its file, or a diff's header, is looked for.
const MAX_LABEL_BYTES: usize = 512;
const MAX_REMEMBERED_LABELS: usize = 1024;

/// What is known of a command whose output may be git's.
#[derive(Clone)]
pub struct GitOutput {
    rules: PathRules,
    /// The folder that paths in the output are taken to start at.
    folder: PathBuf,
    runs_git: bool,
    runs_grep: bool,
    /// The file of which the command prints a version.
    printed: Option<Source>,
}

/// A file that has secrets.
#[derive(Clone, Copy)]
enum Source {
    Known(&'static FileKind),
    /// A secret file in no known syntax, all of which is hidden.
    Opaque,
}

impl GitOutput {
    /// `git_arguments` are those of each git that the command names.
    pub fn new(rules: PathRules, folder: PathBuf, git_arguments: &[&str]) -> Self {
        let mut output = Self {
            rules,
            folder,
            runs_git: !git_arguments.is_empty(),
            runs_grep: git_arguments.contains(&"grep"),
            printed: None,
        };
        for argument in git_arguments {
            if let Some((_revision, path)) = argument.rsplit_once(':')
                && !argument.contains([' ', '('])
                && !argument.starts_with(":!")
                && !argument.starts_with(":^")
            {
                output.printed = output.printed.or(output.source_at(path));
            }
        }
        output
    }

    fn source_at(&self, path: &str) -> Option<Source> {
        let path = self.folder.join(path);
        let kind = FileKind::of(&path);
        match self.rules.check(&path, Access::Read) {
            Err(PathRefusal::Secret(_)) => Some(kind.map_or(Source::Opaque, Source::Known)),
            Err(PathRefusal::Denied(_)) => Some(Source::Opaque),
            _ => {
                let kind = FileKind::of_settings(&self.rules, &path)?;
                (!kind.is_known_by_content()).then_some(Source::Known(kind))
            }
        }
    }
}

/// The diff of a file that has secrets.
struct SecretDiff {
    source: Source,
    /// The width of what `--graph` draws before each line.
    margin: usize,
    /// How many signs each line has: one for each parent.
    signs: usize,
    /// How many lines of the old and the new file the hunk still has.
    old_lines: usize,
    new_lines: usize,
}

pub(crate) struct HistoryReader {
    git: GitOutput,
    diff: Option<SecretDiff>,
    has_seen_header: bool,
    /// What each label of `git grep` has turned out to name.
    labels: HashMap<String, Option<Source>>,
}

impl HistoryReader {
    pub fn new(git: GitOutput) -> Self {
        Self {
            git,
            diff: None,
            has_seen_header: false,
            labels: HashMap::new(),
        }
    }

    /// Whether the end of a line that starts so could show a part of it to be secret.
    pub fn may_hide(&self, start: &[u8]) -> bool {
        self.diff.is_some()
            || self.git.printed.is_some()
            || self.git.runs_grep
            || (self.git.runs_git && variable_in(&as_text(start)).is_some())
    }

    /// The secrets in `lines`, which follow those that were given before.
    pub fn find(&mut self, lines: &[u8]) -> Vec<Secret> {
        let mut secrets = Vec::new();
        if !self.git.runs_git && self.diff.is_none() && memmem::find(lines, b"diff --").is_none() {
            return secrets;
        }

        let mut line_start = 0;
        for line in as_text(lines).split_inclusive('\n') {
            let plain = PlainLine::new(line.trim_end_matches(['\r', '\n']));
            for span in self.read_line(&plain.text) {
                let span = plain.in_original(span);
                secrets.push(Secret::from(line_start + span.start..line_start + span.end));
            }
            line_start += line.len();
        }
        secrets
    }

    fn read_line(&mut self, line: &str) -> Vec<Span> {
        if self.read_header(line) {
            return Vec::new();
        }
        if let Some(diff) = &mut self.diff
            && let Some(start) = diff.content_start(line)
        {
            // A diff of words mixes two versions in a line, which then has no known syntax.
            let is_mixed = line.contains("[-") || line.contains("{+");
            let source = if is_mixed {
                Source::Opaque
            } else {
                diff.source
            };
            return secrets_from(source, line, start);
        }
        if let Some(source) = self.git.printed {
            // Git's errors, and what other commands print, may be mixed with the file.
            let is_sentence = line.contains(' ') && !line.contains(['=', '#', ':']);
            if (is_sentence && matches!(source, Source::Known(_))) || line.starts_with("fatal: ") {
                return Vec::new();
            }
            return secrets_from(source, line, 0);
        }
        if self.git.runs_grep
            && let Some((source, start)) = self.labelled_source(line)
        {
            return secrets_from(source, line, start);
        }

        // A filter such as `grep` may have taken the header away.
        if self.git.runs_git
            && !self.has_seen_header
            && let Some(value) = variable_in(line)
            && is_distinctive(&line[value.clone()])
            && !is_wording(&line[value.clone()])
        {
            return vec![value];
        }
        Vec::new()
    }

    /// Whether `line` starts a file's diff.
    fn read_header(&mut self, line: &str) -> bool {
        let header = line.trim_start_matches(['|', '*', '\\', '/', ' ']);
        let Some(paths) = DIFF_HEADERS
            .iter()
            .find_map(|start| header.strip_prefix(start))
        else {
            return false;
        };
        // The prefixes `a/` and `b/` can be turned off, or be other letters.
        let source = paths.split(' ').find_map(|path| {
            let path = path.trim_matches('"');
            let has_prefix = path.as_bytes().get(1) == Some(&b'/');
            self.git
                .source_at(if has_prefix { &path[2..] } else { path })
        });
        self.has_seen_header = true;
        self.diff = source.map(|source| SecretDiff {
            source,
            margin: line.len() - header.len(),
            signs: 1,
            old_lines: 0,
            new_lines: 0,
        });
        true
    }

    /// The file that a line of `git grep` is from, and where the line's own text starts.
    fn labelled_source(&mut self, line: &str) -> Option<(Source, usize)> {
        let label = &line[..line.floor_char_boundary(MAX_LABEL_BYTES)];
        let label = label.split([' ', '=']).next()?;
        // The path comes first or after a revision. A line of context has a dash after it, where
        // a match has a colon.
        let mut start = 0;
        for field in label.split_inclusive(':').take(2) {
            let ends: Vec<usize> = match field.strip_suffix(':') {
                Some(path) => vec![path.len()],
                None => field.match_indices('-').map(|(end, _)| end).collect(),
            };
            for end in ends {
                if let Some(source) = self.source_of_label(&field[..end]) {
                    let rest = &line[start + end + 1..];
                    let unnumbered = rest.trim_start_matches(|c: char| c.is_ascii_digit());
                    let content = unnumbered.strip_prefix([':', '-']).unwrap_or(rest);
                    return Some((source, line.len() - content.len()));
                }
            }
            start += field.len();
        }
        None
    }

    fn source_of_label(&mut self, label: &str) -> Option<Source> {
        if self.labels.len() == MAX_REMEMBERED_LABELS {
            self.labels.clear();
        }
        let source = self.labels.entry(label.into());
        *source.or_insert_with(|| self.git.source_at(label))
    }
}

impl SecretDiff {
    /// Where the file's own text starts in `line`, if it has any.
    fn content_start(&mut self, line: &str) -> Option<usize> {
        let content = line.get(self.margin..)?;
        if content.starts_with("@@") {
            return self
                .read_hunk_header(content)
                .map(|start| self.margin + start);
        }
        if (self.old_lines == 0 && self.new_lines == 0) || content.starts_with('\\') {
            return None;
        }

        // A diff of words has no signs.
        let is_sign = |byte: &u8| b" +-".contains(byte);
        let signs = &content[..content.bytes().take(self.signs).take_while(is_sign).count()];
        if !signs.starts_with('+') && !content.starts_with("{+") {
            self.old_lines = self.old_lines.saturating_sub(1);
        }
        if !signs.contains('-') && !content.ends_with("-]") {
            self.new_lines = self.new_lines.saturating_sub(1);
        }
        Some(self.margin + signs.len())
    }

    /// Reads `@@ -1,2 +1,3 @@ text`, whose text is an earlier line of the file.
    fn read_hunk_header(&mut self, header: &str) -> Option<usize> {
        let rest = header.trim_start_matches('@');
        let marks = &header[..header.len() - rest.len()];
        let (ranges, text) = rest.split_once(marks)?;

        let line_count = |range: &str| match range.split_once(',') {
            Some((_, count)) => count.parse().unwrap_or(0),
            None => 1,
        };
        let mut counts = ranges.split_whitespace().map(line_count);
        self.signs = marks.len() - 1;
        self.old_lines = counts.next()?;
        self.new_lines = counts.next_back()?;
        Some(header.len() - text.len())
    }
}

/// The secrets in `line`, which from `start` on is a line of `source`.
fn secrets_from(source: Source, line: &str, start: usize) -> Vec<Span> {
    let Source::Known(kind) = source else {
        return vec![trimmed(line, start..line.len())];
    };
    let text = &line[start..];
    let secrets = secrets_in(text, kind, &Entries::read(text, Some(kind.syntax)));
    // A comment is given a stand-in here, so that a diff still shows that it has changed.
    let spans = secrets.into_iter().map(|secret| secret.span);
    spans
        .map(|span| start + span.start..start + span.end)
        .collect()
}

/// The value, if `line` sets an environment variable that has a credential's name.
fn variable_in(line: &str) -> Option<Span> {
    let setting = line.trim_start_matches(['+', '-', ' ']);
    let setting = setting.strip_prefix("export ").unwrap_or(setting);
    let (name, rest) = setting.split_once('=')?;
    let is_variable = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    if !name.bytes().all(is_variable) || !Name::new(name).is_credential() {
        return None;
    }
    let unquoted = rest.trim_start_matches(['"', '\'']);
    let value = unquoted.trim_end_matches(['"', '\'']);
    let start = line.len() - unquoted.len();
    (!value.contains([' ', '(', '$'])).then(|| start..start + value.len())
}

/// A line without its colours.
struct PlainLine {
    text: String,
    /// For each colour, where in `text` it stood and how long it was.
    colours: Vec<(usize, usize)>,
}

impl PlainLine {
    fn new(line: &str) -> Self {
        let mut pieces = line.split('\x1b');
        let mut text = String::from(pieces.next().unwrap_or_default());
        let mut colours = Vec::new();
        for piece in pieces {
            let length = piece.find('m').map_or(0, |end| end + 1);
            colours.push((text.len(), length + 1));
            text.push_str(&piece[length..]);
        }
        Self { text, colours }
    }

    fn in_original(&self, span: Span) -> Span {
        let mut original = span.clone();
        for &(position, length) in &self.colours {
            if position <= span.start {
                original.start += length;
            }
            if position < span.end {
                original.end += length;
            }
        }
        original
    }
}
