//! Chooses the roots that a server is told of. Roots never widen a server's jail, and never name a
//! folder outside it.

use std::path::{Path, PathBuf};

use ravenclaws_config::ServerId;
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_protocol::Raw;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_sys::paths;
use serde_json::json;
use url::Url;

use crate::plan::Planner;

/// The real path that a `file:` URI names.
pub fn path_of_file_uri(uri: &str) -> Option<PathBuf> {
    let url = Url::parse(uri).ok()?;
    if url.scheme() != "file" {
        return None;
    }
    paths::real_path(&url.to_file_path().ok()?).ok()
}

impl Planner {
    /// Whether only roots can tell a server of its folders. Such a server is offered roots even
    /// where its client has none.
    pub fn needs_roots(&self, server_id: ServerId) -> bool {
        let grants = ServerGrants::of(self, server_id);
        let has_folder_argument = grants.of_arguments.iter().any(|grant| grant.path.is_dir());
        !has_folder_argument && !grants.folders().is_empty()
    }

    /// A client's result for `roots/list`, with only the roots inside the server's grants. If there
    /// are none, the server's own folders take their place.
    pub fn filter_roots(&self, server_id: ServerId, result: &Object) -> Raw {
        let grants = ServerGrants::of(self, server_id);
        let offered = result.items("roots").unwrap_or_default();
        let mut roots: Vec<String> = offered
            .iter()
            .filter(|root| path_of_root(root).is_some_and(|path| grants.may_list(&path)))
            .map(|root| root.as_str().into())
            .collect();

        if roots.is_empty() {
            for folder in grants.folders() {
                if let Ok(uri) = Url::from_file_path(folder) {
                    roots.push(json!({"uri": uri}).to_string());
                }
            }
        }
        let roots = format!("[{}]", roots.join(","));
        result.set("roots", &roots).into()
    }

    /// A client's `inputResponses` as JSON, with the roots in each response filtered likewise.
    pub fn filter_roots_in_responses(&self, server_id: ServerId, responses: &Object) -> String {
        let mut filtered = ObjectWriter::new();
        for (key, mut response) in responses.entries() {
            if let Some(result) = Object::new(&response)
                && result.json("roots").is_some()
            {
                response = self.filter_roots(server_id, &result);
            }
            filtered = filtered.with_entry(key, response.as_str());
        }
        filtered.finish()
    }
}

fn path_of_root(root: &Raw) -> Option<PathBuf> {
    path_of_file_uri(&Object::new(root)?.string("uri")?)
}

/// A server's path grants, by where they come from.
struct ServerGrants<'a> {
    rules: &'a PathRules,
    of_entry: &'a [Grant],
    of_arguments: &'a [Grant],
}

impl<'a> ServerGrants<'a> {
    fn of(planner: &'a Planner, server_id: ServerId) -> Self {
        let rules = &planner.servers[server_id].policy.paths;
        let entry = &planner.config.servers[server_id];
        let (of_entry, of_arguments) = rules.grants.split_at(entry.grants.len());
        Self {
            rules,
            of_entry,
            of_arguments,
        }
    }

    fn may_list(&self, path: &Path) -> bool {
        self.rules.check(path, Access::List).is_ok()
    }

    /// The granted folders. Those from the arguments come first, since servers resolve a relative
    /// path against the first root.
    fn folders(&self) -> Vec<&'a PathBuf> {
        let mut folders = Vec::new();
        for grant in self.of_arguments.iter().chain(self.of_entry) {
            let path = &grant.path;
            if !folders.contains(&path) && path.is_dir() && self.may_list(path) {
                folders.push(path);
            }
        }
        folders
    }
}
