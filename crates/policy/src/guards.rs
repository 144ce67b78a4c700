//! The built-in lists of secret files and of files that run code later, from `policies/files.toml`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::pattern::{Components, PathPattern};
use super::profiles::embedded;

static FILE: LazyLock<File> =
    LazyLock::new(|| embedded(include_str!("../../../policies/files.toml")));

/// Reads the lists now, and not at their first use.
pub fn load_guards() {
    LazyLock::force(&FILE);
}

#[derive(Deserialize)]
struct File {
    third_party: Vec<String>,
    movable: Vec<Movable>,
    guard: Vec<Entry>,
}

/// A folder in the home folder that users put elsewhere.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Movable {
    pub usual: String,
    pub variable: Option<String>,
}

pub fn movable_folders() -> &'static [Movable] {
    &FILE.movable
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    what: String,
    #[serde(default)]
    secret: bool,
    #[serde(default)]
    asks: bool,
    checkouts_in: Option<String>,
    #[serde(default)]
    match_case: bool,
    #[serde(default)]
    in_third_party: bool,
    paths: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
}

/// A folder of the user's that a variable or a link has put elsewhere. Its guards hold there too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedFolder {
    /// Its usual path from the home folder, such as `.codex`.
    pub usual: String,
    pub actual: PathBuf,
}

impl MovedFolder {
    /// What the pattern `text` names inside this folder, if it names the folder.
    fn inside<'a>(&self, text: &'a str) -> Option<&'a str> {
        let relative = text
            .strip_prefix("~/")
            .or_else(|| text.strip_prefix("**/"))?;
        relative.strip_prefix(&self.usual)?.strip_prefix('/')
    }
}

/// Which guards are in question.
#[derive(Clone, Copy)]
pub enum Scope {
    Reading,
    Writing,
    /// A file tool's write to which a person has said yes.
    ApprovedWriting,
}

/// A pattern for files of that name, or, if it ends in `/`, for a folder and all that it holds.
#[derive(Clone, Debug)]
struct Place {
    pattern: PathPattern,
    is_folder: bool,
}

impl Place {
    fn depth(&self, path: &Components) -> Option<usize> {
        if self.is_folder {
            self.pattern.covers(path)
        } else {
            self.pattern.matches(path).then(|| path.len())
        }
    }

    /// A folder's name can occur in a path more than once, and an exception for one of them is none for the others.
    fn depths(&self, path: &Components) -> Vec<usize> {
        if self.is_folder {
            self.pattern.depths(path)
        } else {
            Vec::from_iter(self.depth(path))
        }
    }
}

#[derive(Clone, Debug)]
pub struct Guard {
    /// Completes "it is ...".
    pub what: String,
    pub secret: bool,
    /// Whether a person can let a file tool write there.
    asks: bool,
    /// The name of a folder, directly in a guarded one, that holds whole checkouts and is not guarded for lying there.
    checkouts_in: Option<String>,
    in_third_party: bool,
    places: Vec<Place>,
    except: Vec<Place>,
}

#[derive(Clone, Debug)]
pub struct Guards {
    guards: Vec<Guard>,
    third_party: Vec<Place>,
}

impl Guards {
    pub fn new(home: &Path, moved: &[MovedFolder]) -> Self {
        let file = &*FILE;
        let places = |texts: &[String], match_case: bool| {
            let mut places = Vec::new();
            for text in texts {
                let usual = text
                    .strip_prefix("~/")
                    .map_or((Path::new("/"), &text[..]), |glob| (home, glob));
                let others = moved
                    .iter()
                    .filter_map(|folder| Some((folder.actual.as_path(), folder.inside(text)?)));
                for (base, glob) in others.chain([usual]) {
                    if let Ok(pattern) = PathPattern::new(base, glob, match_case) {
                        places.push(Place {
                            pattern,
                            is_folder: text.ends_with('/'),
                        });
                    }
                }
            }
            places
        };
        let guard = |entry: &Entry| Guard {
            places: places(&entry.paths, entry.match_case),
            except: places(&entry.except, entry.match_case),
            what: entry.what.clone(),
            secret: entry.secret,
            asks: entry.asks,
            checkouts_in: entry.checkouts_in.clone(),
            in_third_party: entry.in_third_party,
        };
        Self {
            third_party: places(&file.third_party, true),
            guards: file.guard.iter().map(guard).collect(),
        }
    }

    /// The guard on `path`. The first `named` components were named by an allowlist, and raise none.
    /// A folder is held back only by a guarded folder above it: by itself it holds no secret and runs nothing.
    pub fn on(
        &self,
        path: &Components,
        named: usize,
        is_folder: bool,
        scope: Scope,
    ) -> Option<&Guard> {
        let applies = |guard: &Guard, place: &Place| {
            place.depths(path).into_iter().any(|depth| {
                let is_the_folder = is_folder && depth == path.len();
                let is_in_checkout = guard
                    .checkouts_in
                    .as_deref()
                    .is_some_and(|name| path.after(depth) == Some(name));
                depth > named
                    && !is_the_folder
                    && !is_in_checkout
                    && !self.exempts(guard, path, named..depth)
            })
        };
        let mut guards = self.guards.iter().filter(|guard| match scope {
            Scope::Reading => guard.secret,
            Scope::Writing => true,
            Scope::ApprovedWriting => !guard.asks,
        });
        guards.find(|guard| {
            guard.places.iter().any(|place| applies(guard, place))
                && !guard.except.iter().any(|place| place.depth(path).is_some())
        })
    }

    pub fn is_third_party(&self, path: &Components) -> bool {
        self.third_party
            .iter()
            .any(|place| place.depth(path).is_some())
    }

    /// Whether a folder of installed packages, at one of these depths, lifts `guard`.
    fn exempts(&self, guard: &Guard, path: &Components, depths: std::ops::Range<usize>) -> bool {
        let lies_between = |place: &Place| {
            place
                .depth(path)
                .is_some_and(|depth| depth > depths.start && depth < depths.end)
        };
        !guard.in_third_party && self.third_party.iter().any(lies_between)
    }

    /// The secret files that may lie anywhere, as the lines of a git ignore file.
    pub fn as_gitignore(&self) -> String {
        let line = |start: &'static str| {
            move |place: &Place| {
                let name = place.pattern.as_str();
                name.starts_with("**/").then(|| format!("{start}{name}\n"))
            }
        };
        let secrets = self.guards.iter().filter(|guard| guard.secret);
        secrets
            .flat_map(|guard| {
                guard
                    .places
                    .iter()
                    .filter_map(line(""))
                    .chain(guard.except.iter().filter_map(line("!")))
            })
            .collect()
    }

    pub fn lead_through(&self, path: &Components) -> bool {
        // Whole matches of a file's pattern are not in question: a folder of that name is not guarded.
        let leads = |place: &Place| {
            place.pattern.leads_through(path) && (place.is_folder || !place.pattern.matches(path))
        };
        self.guards.iter().any(|guard| {
            guard.places.iter().any(leads) && !self.exempts(guard, path, 0..path.len())
        })
    }

    /// Whether the same folders' exceptions hold at both paths.
    pub fn same_exceptions(&self, a: &Components, b: &Components) -> bool {
        let mut excepted = self
            .third_party
            .iter()
            .chain(self.guards.iter().flat_map(|guard| &guard.except));
        excepted
            .all(|place| !place.is_folder || place.depth(a).is_some() == place.depth(b).is_some())
    }
}
