//! Reads git's config files: the user's own, and those of repositories, which no jail can write.

use std::io::Read;
use std::path::Path;

const FILE_BYTES: u64 = 1 << 20;

pub struct Setting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<String>,
    /// In lower case.
    pub key: String,
    pub value: String,
}

impl Setting {
    pub fn is_one_of(&self, patterns: &[impl AsRef<str>]) -> bool {
        let name = [
            Some(&self.section),
            self.subsection.as_ref(),
            Some(&self.key),
        ]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(".");
        patterns
            .iter()
            .any(|pattern| ravenclaws_policy::pattern::wildcard(pattern.as_ref(), &name))
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quoted = |text: &str| {
            format!(
                "\"{}\"",
                text.replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('\n', "\\n")
            )
        };
        let subsection = self
            .subsection
            .as_ref()
            .map(|name| format!(" {}", quoted(name)))
            .unwrap_or_default();
        writeln!(
            f,
            "[{}{subsection}]\n\t{} = {}",
            self.section,
            self.key,
            quoted(&self.value)
        )
    }
}

/// A small text file of the user's. One that is missing, or is no regular file, is empty.
pub fn small_text(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path)
            .and_then(|file| file.take(FILE_BYTES).read_to_end(&mut bytes));
    }
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

/// Reads up to an unquoted `end` or a comment, and returns the text and what follows it.
fn unquote(text: &str, end: char) -> (String, &str) {
    let (mut value, mut is_quoted, mut chars) = (String::new(), false, text.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(chars.next().filter(|c| *c != '\n').map(|c| match c {
                'n' => '\n',
                't' => '\t',
                c => c,
            })),
            '#' | ';' if !is_quoted => {
                return (
                    value,
                    chars.as_str().split_once('\n').map_or("", |(_, rest)| rest),
                );
            }
            c if c == '\n' || (c == end && !is_quoted) => break,
            c => value.push(c),
        }
    }
    (value, chars.as_str())
}

pub fn read(path: &Path) -> Vec<Setting> {
    let text = small_text(path).replace("\r\n", "\n");
    let (mut settings, mut header, mut rest) = (Vec::new(), String::new(), text.trim_start());
    while !rest.is_empty() {
        let line;
        if let Some(inside) = rest.strip_prefix('[') {
            (header, rest) = unquote(inside, ']');
        } else {
            (line, rest) = unquote(rest, '\n');
            let (key, value) = line.split_once('=').unwrap_or((&line, "true"));
            let (section, subsection) = header
                .split_once([' ', '.'])
                .map_or((&header[..], None), |(section, name)| {
                    (section, Some(name.trim().into()))
                });
            let key = key.trim().to_lowercase();
            settings.extend((!key.is_empty()).then(|| Setting {
                section: section.to_lowercase(),
                subsection,
                key,
                value: value.trim().into(),
            }));
        }
        rest = rest.trim_start();
    }
    settings
}
