//! The roots that a server is told of. They never widen its jail, and never show it a folder outside.

use std::path::PathBuf;

use ravenclaws_policy::paths::{Access, Grant, Refusal};
use ravenclaws_policy::{Plan, section_of};
use ravenclaws_protocol::Raw;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_sys::paths;
use serde_json::json;
use url::Url;

use super::Planner;

fn path_of(uri: &str) -> Option<PathBuf> {
    paths::real(
        &Url::parse(uri)
            .ok()
            .filter(|url| url.scheme() == "file")?
            .to_file_path()
            .ok()?,
    )
    .ok()
}

impl Planner {
    /// The grants from a server's arguments, and those from its entry.
    fn grants(&self, server: usize) -> (&[Grant], &[Grant]) {
        let (of_entry, of_arguments) = self.servers[server]
            .policy
            .paths
            .grants
            .split_at(self.config.servers[server].grants.len());
        (of_arguments, of_entry)
    }

    /// Whether only roots can tell a server of its folders, so that it is offered them even where its client has none.
    pub fn needs_roots(&self, server: usize) -> bool {
        !self
            .grants(server)
            .0
            .iter()
            .any(|grant| grant.path.is_dir())
            && !self.folders(server).is_empty()
    }

    /// Those in its arguments come first, since servers start relative paths at the first root.
    fn folders(&self, server: usize) -> Vec<&PathBuf> {
        let (rules, (of_arguments, of_entry)) =
            (&self.servers[server].policy.paths, self.grants(server));
        let mut folders = Vec::new();
        for path in of_arguments.iter().chain(of_entry).map(|grant| &grant.path) {
            if !folders.contains(&path) && path.is_dir() && rules.check(path, Access::List).is_ok()
            {
                folders.push(path);
            }
        }
        folders
    }

    /// A client's result for `roots/list`, with only the roots inside the server's grants, or else its folders.
    pub fn roots(&self, server: usize, result: &Object) -> Raw {
        let is_inside = |root: &Raw| {
            let path = Object::new(root).and_then(|root| path_of(&root.string("uri")?));
            path.is_some_and(|path| {
                self.servers[server]
                    .policy
                    .paths
                    .check(&path, Access::List)
                    .is_ok()
            })
        };
        let offered = result.items("roots").unwrap_or_default();
        let mut roots: Vec<String> = offered
            .iter()
            .filter(|root| is_inside(root))
            .map(|root| root.as_str().into())
            .collect();
        if roots.is_empty() {
            let uris = self
                .folders(server)
                .into_iter()
                .filter_map(|folder| Url::from_file_path(folder).ok());
            roots.extend(uris.map(|uri| json!({"uri": uri}).to_string()));
        }
        result
            .set("roots", &format!("[{}]", roots.join(",")))
            .into()
    }

    /// The same for each such result among a client's `inputResponses`.
    pub fn roots_among(&self, server: usize, responses: &Object) -> String {
        let filtered =
            responses
                .entries()
                .fold(ObjectWriter::new(), |filtered, (key, response)| {
                    let of_roots =
                        Object::new(&response).filter(|response| response.text("roots").is_some());
                    filtered.with_entry(
                        key,
                        of_roots
                            .map_or(response, |result| self.roots(server, &result))
                            .as_str(),
                    )
                });
        filtered.finish()
    }

    /// A `file:` URI may be a mere name, so only a guard on its path counts against it. The jail sees to the rest.
    pub fn resource(&self, server: usize, uri: &str) -> Plan {
        let policy = &self.servers[server].policy;
        let path = path_of(uri).filter(|_| self.config.servers[server].remote.is_none());
        let refusal = path.and_then(|path| match policy.paths.check(&path, Access::Read) {
            Ok(_) | Err(Refusal::Outside) => None,
            Err(refusal) => Some(refusal.decision(&path, Access::Read, &section_of(&policy.name))),
        });
        Plan {
            obstacles: refusal.into_iter().collect(),
            ..Plan::default()
        }
    }
}
