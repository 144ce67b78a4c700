//! The places that a project gets its code from: its registries and its git remotes.

use url::Url;

use super::{HttpRequest, KNOWN_REQUESTS, RequestPath};
use crate::hosts::Destination;

const GIT_SERVICES: [&str; 3] = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    Registry,
    Remote,
    /// A repository from which pre-commit installs hooks. Unlike a remote, it is a stranger's.
    Hooks,
}

/// A registry, or a remote that is reached over HTTP.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub kind: SourceKind,
    /// It has no login and no query.
    pub url: Url,
    pub to: Destination,
    /// Whether the user has vouched for it: in their own settings, or with `init` or `trust`.
    pub is_recorded: bool,
    /// Whether the jail may reach it, even if the host rules do not list its host.
    pub is_granted: bool,
}

impl Source {
    /// A source that is neither recorded nor granted. Returns `None` unless the URL is HTTP or HTTPS,
    /// with a valid host.
    pub fn new(kind: SourceKind, url: &Url) -> Option<Self> {
        let to = Destination::from_url(url)?;
        let mut url = url.clone();
        url.set_password(None).ok()?;
        url.set_username("").ok()?;
        url.set_query(None);
        url.set_fragment(None);
        Some(Self {
            kind,
            url,
            to,
            is_recorded: false,
            is_granted: false,
        })
    }

    /// The repository that a request of git's own is for, as a source that nobody has vouched for.
    pub fn of_git_request(request: &HttpRequest) -> Option<Self> {
        let path = request.url.path();
        let repository = GIT_SERVICES
            .iter()
            .find_map(|ending| path.strip_suffix(ending))?;
        let mut url = request.url.clone();
        url.set_path(repository);
        Self::new(SourceKind::Remote, &url)
    }

    /// Whether it is one of the project's remotes, and git may use it with no question.
    pub fn is_recorded_remote(&self) -> bool {
        self.kind == SourceKind::Remote && self.is_recorded && self.is_granted
    }

    /// A registry has its whole host. A remote has only what git asks of that one repository.
    pub fn contains(&self, request: &HttpRequest) -> bool {
        if !self.to.is_same_as(&request.to) {
            return false;
        }
        if self.kind == SourceKind::Registry {
            return true;
        }
        let Some(inside) = self.path_inside(request) else {
            return false;
        };
        let mut known = KNOWN_REQUESTS.repository_paths.iter();
        known.any(|pattern| pattern.surely_matches(&inside))
    }

    /// The request's path below this repository's, which may be spelt with or without `.git`.
    pub(super) fn path_inside(&self, request: &HttpRequest) -> Option<RequestPath> {
        let path = self.url.path().trim_end_matches('/');
        let bare = path.strip_suffix(".git").unwrap_or(path);
        let with_ending = RequestPath::new(&format!("{bare}.git"));
        let inside = request.path.below(&with_ending);
        inside.or_else(|| request.path.below(&RequestPath::new(bare)))
    }

    /// What messages call it.
    pub fn description(&self) -> String {
        match self.kind {
            SourceKind::Registry => format!("the registry {}", self.url),
            SourceKind::Remote => format!("the remote {}", self.url),
            SourceKind::Hooks => format!("the hooks in {}", self.url),
        }
    }
}
