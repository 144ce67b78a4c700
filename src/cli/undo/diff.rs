//! The diff of one change, with secrets hidden. No git runs, so no setting of the repository can
//! name a program for it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_gateway::plan::Planner;
use ravenclaws_gateway::tools::{FileViews, read_whole_file};
use ravenclaws_policy::paths::{Access, Grant, PathRefusal, PathRules};
use ravenclaws_policy::redact::{QuestionRedactor, Redactor};
use ravenclaws_protocol::text::unified_diff;
use ravenclaws_secrets::Screen;
use ravenclaws_undo::{ChangeKind, Entry, FileChange, NetChanges};

use super::selection::ProjectHistory;

const MAX_FILE_MB: u64 = 4;
const MAX_FILE_BYTES: u64 = MAX_FILE_MB << 20;

pub struct Differ {
    redactor: Redactor,
    screen: Arc<Screen>,
    /// These rules name no file, so they refuse every secret one, even one that the agent may use.
    rules: PathRules,
    /// For each entry that has been searched for a later version: the copy of each path.
    copies: HashMap<String, HashMap<PathBuf, PathBuf>>,
}

impl Differ {
    pub fn new(planner: &Planner) -> Self {
        Self {
            redactor: Redactor::new(planner.config.secrets.clone()),
            screen: planner.secrets.screen(),
            rules: PathRules {
                grants: vec![Grant::derived("/", false)],
                protected_paths: planner.policy.paths.protected_paths.clone(),
            },
            copies: HashMap::new(),
        }
    }

    /// The diff of `change`, or a line that says why there is none. `entries` have made the change.
    pub fn diff(
        &mut self,
        change: &FileChange<'_>,
        history: &ProjectHistory,
        entries: &[&Entry],
    ) -> Option<String> {
        if !change.changes_content() || change.is_in_git_folder() {
            return None;
        }
        if self.is_secret(change.path) || change.origin.is_some_and(|origin| self.is_secret(origin))
        {
            return Some(remark("it is a secret file"));
        }

        let Ok(before) = change.read_before(MAX_FILE_BYTES + 1) else {
            return Some(remark("there is no copy of what it held"));
        };
        let mut after = Vec::new();
        let mut preface = "";
        if change.kind != ChangeKind::Deleted {
            let present = change.read_present(MAX_FILE_BYTES + 1);
            let is_as_left = present
                .as_ref()
                .is_ok_and(|content| change.has_left(content));
            let kept = if is_as_left {
                None
            } else {
                self.kept_later(change, history, entries)
            };
            after = match (kept, present) {
                (Some(kept), _) => kept,
                (None, Ok(present)) if is_as_left => present,
                (None, Ok(present)) => {
                    preface = "(it has changed since, and is compared as it is now)\n";
                    present
                }
                (None, Err(_)) => return Some(remark("it has been removed since")),
            };
        }

        if before.len().max(after.len()) as u64 > MAX_FILE_BYTES {
            return Some(remark(&format!("it is over {MAX_FILE_MB} MiB")));
        }
        if before.contains(&0) || after.contains(&0) {
            return Some(remark("it is not text"));
        }
        let diff = unified_diff(
            &self.redact(change.origin.unwrap_or(change.path), &before),
            &self.redact(change.path, &after),
        );
        if diff.is_empty() && before != after {
            return Some(remark("only secrets, or bytes that are not text, differ"));
        }
        Some(format!("{preface}{diff}"))
    }

    fn is_secret(&self, path: &Path) -> bool {
        let refusal = self.rules.check(path, Access::Read);
        matches!(
            refusal,
            Err(PathRefusal::Secret(_) | PathRefusal::Denied(_))
        )
    }

    /// A whole text is redacted, because a hunk may lack the line that shows a value to be secret.
    fn redact(&self, path: &Path, content: &[u8]) -> String {
        let views = FileViews {
            screen: &self.screen,
            rules: &self.rules,
        };
        let content = views.view(path, content);
        let text = String::from_utf8_lossy(&content);
        let text = QuestionRedactor::new(&self.redactor, &text, false).redact_sentence(&text);
        self.redactor.redact_text(&text).into_owned()
    }

    /// What `change` left in its file, if a later entry has kept that.
    fn kept_later(
        &mut self,
        change: &FileChange<'_>,
        history: &ProjectHistory,
        entries: &[&Entry],
    ) -> Option<Vec<u8>> {
        let started = entries.last()?.started();
        for entry in history
            .entries
            .iter()
            .filter(|entry| entry.started() > started)
        {
            let copies = self.copies.entry(entry.name().into()).or_insert_with(|| {
                NetChanges::of(&[entry])
                    .map(|net| net.copies())
                    .unwrap_or_default()
            });
            if let Some(copy) = copies.get(change.path)
                && let Ok(content) = read_whole_file(copy, MAX_FILE_MB)
                && change.has_left(&content)
            {
                return Some(content);
            }
        }
        None
    }
}

fn remark(why: &str) -> String {
    format!("(not shown: {why})\n")
}
