//! Guards, in every linked work tree, the hooks and scripts that are guarded in the project's because
//! git's config, or a hook manager's, agent's or editor's settings, name them.
//!
//! A setting such as `core.hooksPath = scripts/hooks` holds for each work tree of a repository. Work
//! trees come, move and go while jails run, so they are recognised at each check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Completes the sentence "it is ...".
pub(super) const WORK_TREE_PROGRAM: &str =
    "named by git's or the project's settings, so it runs outside the jail";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkTreePrograms {
    /// Each is relative to the top of a work tree.
    pub paths: BTreeSet<PathBuf>,
    /// This takes I/O, so the caller supplies it. Without it, every folder counts as a work tree.
    #[serde(skip)]
    pub is_linked_work_tree: Option<fn(&Path) -> bool>,
}

impl WorkTreePrograms {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether `path` is or lies in a program, of which an allowlist names less than the whole.
    pub(super) fn cover(&self, path: &Path, named_depth: usize) -> bool {
        self.has_match(path, |top, inside, program| {
            let depth = top.iter().count() - 1 + program.iter().count();
            starts_with(inside, program) && depth > named_depth
        })
    }

    /// Whether `path` is a program, or a folder of a work tree on the way to one.
    pub(super) fn lead_through(&self, path: &Path) -> bool {
        self.has_match(path, |_, inside, program| starts_with(program, inside))
    }

    /// `matches` is given a folder above `path`, the rest of `path`, and a program.
    fn has_match(&self, path: &Path, matches: impl Fn(&Path, &Path, &Path) -> bool) -> bool {
        for program in &self.paths {
            for top in path.ancestors().skip(1) {
                if let Ok(inside) = path.strip_prefix(top)
                    && top.has_root()
                    && matches(top, inside, program)
                    && self.is_linked_work_tree.is_none_or(|test| test(top))
                {
                    return true;
                }
            }
        }
        false
    }
}

/// Some file systems ignore case, and a guard must hold on them.
fn starts_with(path: &Path, prefix: &Path) -> bool {
    let mut names = path.iter();
    let mut wanted = prefix.iter();
    wanted.all(|wanted| {
        names
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case(wanted))
    })
}
