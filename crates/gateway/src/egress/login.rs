//! The user's logins to registries and git remotes, which the proxy adds to requests.
//!
//! The program sends no credential, or a stand-in. A login goes only to its own origin and path,
//! and without TLS only if the user's settings spell that origin with `http:`.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderValue;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::requests::{HttpRequest, RequestPath, RequestPathPattern, Source};
use ravenclaws_secrets::STAND_IN_PREFIX;
use url::Url;

use super::helper::CachedHelper;
use super::secret::BasicCredentials;
use super::{CredentialHelper, UserPrograms};

/// The value of an `Authorization` header.
#[derive(Clone, PartialEq)]
pub struct Authorization {
    pub(super) header: String,
    /// The header's secret part, and for a password, that password.
    secrets: Vec<String>,
}

impl Authorization {
    /// A token after a scheme such as `Bearer`.
    pub fn with_scheme(scheme: &str, token: &str) -> Self {
        Self {
            header: format!("{scheme} {token}"),
            secrets: vec![token.into()],
        }
    }

    /// A token that is the whole header, as cargo sends it.
    pub fn bare(token: &str) -> Self {
        let secret = token.rsplit(' ').next().unwrap_or(token);
        Self {
            header: token.into(),
            secrets: vec![secret.into()],
        }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        let mut basic = Self::with_scheme("Basic", &STANDARD.encode(format!("{user}:{password}")));
        // A token may be given as the user's name.
        let secret = if password.is_empty() { user } else { password };
        basic.secrets.push(secret.into());
        basic
    }

    /// The parts that must not be shown.
    pub fn secrets(&self) -> &[String] {
        &self.secrets
    }

    /// The login that is written in a URL, if there is one.
    pub fn in_url(url: &Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return None;
        }
        let user = percent_decode_str(url.username()).decode_utf8_lossy();
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        Some(Self::basic(&user, &password))
    }

    /// Reads what `git credential fill` prints.
    fn from_git(output: &str) -> Option<Self> {
        let field = |name: &str| output.lines().find_map(|line| line.strip_prefix(name));
        if let Some(scheme) = field("authtype=")
            && let Some(token) = field("credential=")
        {
            return Some(Self::with_scheme(scheme, token));
        }
        Some(Self::basic(field("username=")?, field("password=")?))
    }
}

/// The requests that a login is for.
#[derive(Clone)]
pub enum LoginScope {
    /// What git asks of this one repository.
    Repository(Source),
    /// The paths below `url`, and the packages elsewhere at its origin.
    Registry {
        url: Url,
        packages: &'static [RequestPathPattern],
    },
}

#[derive(Clone)]
enum LoginValue {
    Known(Authorization),
    FromGit(CachedHelper),
}

/// One of the user's logins.
#[derive(Clone)]
pub struct Login {
    scope: LoginScope,
    value: LoginValue,
    /// Where the user keeps it, for messages and the log.
    pub(super) kept_in: String,
}

/// Leaves out the value.
impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kept_in)
    }
}

impl Login {
    pub fn known(scope: LoginScope, authorization: Authorization, kept_in: String) -> Self {
        Self {
            scope,
            value: LoginValue::Known(authorization),
            kept_in,
        }
    }

    /// The login that git's credential helper has for `remote`. `url` may name a user.
    pub fn from_git(remote: Source, url: Url) -> Self {
        Self {
            scope: LoginScope::Repository(remote),
            value: LoginValue::FromGit(CachedHelper::new(CredentialHelper::Git(url))),
            kept_in: "git's credential helper".into(),
        }
    }

    fn url(&self) -> &Url {
        match &self.scope {
            LoginScope::Repository(remote) => &remote.url,
            LoginScope::Registry { url, .. } => url,
        }
    }

    pub(super) fn is_at(&self, to: &Destination) -> bool {
        Destination::from_url(self.url()).is_some_and(|own| own.is_same_as(to))
    }

    /// The login for a request: the one with the longest path, and of those the first.
    pub(super) fn choose<'a>(logins: &'a [Self], request: &HttpRequest) -> Option<&'a Self> {
        let mut best = None;
        for login in logins {
            if let Some(rank) = login.rank(request)
                && best.is_none_or(|(best_rank, _)| rank > best_rank)
            {
                best = Some((rank, login));
            }
        }
        best.map(|(_, login)| login)
    }

    /// How closely the login fits a request, if it may go with it at all.
    fn rank(&self, request: &HttpRequest) -> Option<usize> {
        let is_downgraded = self.url().scheme() == "https" && request.url.scheme() != "https";
        if is_downgraded || !self.is_at(&request.to) {
            return None;
        }
        match &self.scope {
            LoginScope::Repository(remote) => remote.contains(request).then_some(usize::MAX),
            LoginScope::Registry { url, packages } => {
                let prefix = RequestPath::new(url.path());
                if request.path.below(&prefix).is_some() {
                    return Some(prefix.depth() + 1);
                }
                let mut packages = packages.iter();
                let is_package = packages.any(|pattern| pattern.surely_matches(&request.path));
                is_package.then_some(0)
            }
        }
    }

    /// The remote that a person must agree to before the login is used, if there is one.
    pub(super) fn unrecorded_remote(&self) -> Option<&Source> {
        match &self.scope {
            LoginScope::Repository(remote) if !remote.is_recorded => Some(remote),
            _ => None,
        }
    }

    /// Whether the login is sent before the server has asked for one. Like git, we do not trouble a
    /// helper for a public repository.
    pub(super) async fn is_at_hand(&self) -> bool {
        match &self.value {
            LoginValue::Known(_) => self.unrecorded_remote().is_none(),
            LoginValue::FromGit(helper) => helper.has_run().await,
        }
    }

    /// The header to send, or why there is none.
    pub(super) async fn authorization(
        &self,
        programs: Option<&dyn UserPrograms>,
    ) -> Result<Authorization, String> {
        match &self.value {
            LoginValue::Known(authorization) => Ok(authorization.clone()),
            LoginValue::FromGit(helper) => {
                let output = helper.output(programs).await?;
                Authorization::from_git(&output).ok_or_else(|| "it gave no password".into())
            }
        }
    }
}

/// Whether a request has no credential of its own: no header, a stand-in, or a user's name alone.
pub(super) fn lacks_credential(header: Option<&HeaderValue>) -> bool {
    let Some(header) = header else {
        return true;
    };
    let has_stand_in = |bytes: &[u8]| memmem::find(bytes, STAND_IN_PREFIX.as_bytes()).is_some();
    let Some(basic) = BasicCredentials::parse(header.as_bytes()) else {
        return has_stand_in(header.as_bytes());
    };
    // npm takes a `_password` for Base64, which turns a stand-in into bytes that are no text.
    let text = String::from_utf8_lossy(&basic.decoded);
    has_stand_in(&basic.decoded)
        || text.ends_with(':')
        || text.contains(char::REPLACEMENT_CHARACTER)
}
