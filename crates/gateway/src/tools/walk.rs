//! The files beneath a folder that a search should look at. Nothing is opened but through the policy, ignore files included.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_sys::files::descriptor_path;

use super::beneath::{open_folder, open_to_read};

const IGNORE_BYTES: u64 = 256 * 1024;

/// The `.gitignore` files that apply, innermost last.
type Ignores = Vec<Rc<Gitignore>>;

fn with_own(mut ignores: Ignores, folder: &Path, rules: &PathRules) -> Ignores {
    let (path, mut bytes) = (folder.join(".gitignore"), Vec::new());
    if rules.check(&path, Access::Read).is_ok()
        && open_to_read(&path)
            .and_then(|file| file.take(IGNORE_BYTES).read_to_end(&mut bytes))
            .is_ok()
    {
        let mut builder = GitignoreBuilder::new(folder);
        // Git too passes over a line that it cannot read.
        encoding_rs::UTF_8
            .decode(&bytes)
            .0
            .lines()
            .for_each(|line| _ = builder.add_line(None, line));
        ignores.extend(builder.build().ok().map(Rc::new));
    }
    ignores
}

/// In order of name. Links are not followed. A folder that cannot be listed comes in place of its files.
pub fn files<'a>(root: &Path, rules: &'a PathRules) -> impl Iterator<Item = PathBuf> + 'a {
    let above: Vec<&Path> = root.ancestors().skip(1).collect();
    let ignores = above.iter().rev().fold(Ignores::new(), |ignores, folder| {
        with_own(ignores, folder, rules)
    });
    let mut ahead = vec![(root.to_path_buf(), root.is_dir(), ignores)];
    std::iter::from_fn(move || {
        loop {
            let (path, is_folder, ignores) = ahead.pop()?;
            if rules.check(&path, Access::new(false, is_folder)).is_err()
                || rules.hides_process_file(&path)
            {
                continue;
            } else if !is_folder {
                return Some(path);
            }
            let ignores = with_own(ignores, &path, rules);
            let Ok(entries) =
                open_folder(&path).and_then(|folder| std::fs::read_dir(descriptor_path(&folder)))
            else {
                return Some(path);
            };
            let mut inside: Vec<(PathBuf, bool)> = entries
                .flatten()
                .filter(|entry| entry.file_name() != ".git")
                .filter_map(|entry| {
                    Some((
                        path.join(entry.file_name()),
                        entry
                            .file_type()
                            .ok()
                            .filter(|kind| !kind.is_symlink())?
                            .is_dir(),
                    ))
                })
                .collect();
            inside.retain(|(path, is_folder)| {
                !ignores
                    .iter()
                    .rev()
                    .map(|ignore| ignore.matched(path, *is_folder))
                    .find(|verdict| !verdict.is_none())
                    .is_some_and(|verdict| verdict.is_ignore())
            });
            inside.sort();
            ahead.extend(
                inside
                    .into_iter()
                    .rev()
                    .map(|(path, is_folder)| (path, is_folder, ignores.clone())),
            );
        }
    })
}
