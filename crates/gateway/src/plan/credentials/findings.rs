//! What package managers' settings say of registries and logins, before anything is vouched for.

use std::env;
use std::path::PathBuf;

use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::profiles::{PackageRegistry, REGISTRIES};
use url::Url;

use crate::egress::Authorization;

/// What was found in the user's own settings, or else in the project's.
#[derive(Default)]
pub struct Findings {
    pub registries: Vec<FoundRegistry>,
    pub logins: Vec<FoundLogin>,
    pub certificate_files: Vec<PathBuf>,
    /// The hosts whose certificates are not to be checked.
    pub unchecked_hosts: Vec<HostPattern>,
    /// Whether npm is told which certificates to trust, in place of Node's.
    pub replaces_npm_certificates: bool,
}

pub struct FoundRegistry {
    pub kind: &'static PackageRegistry,
    /// It has no login.
    pub url: Url,
}

pub struct FoundLogin {
    pub kind: &'static PackageRegistry,
    /// It has no login.
    pub url: Url,
    /// `None` if it is to come from a variable that is not set.
    pub authorization: Option<Authorization>,
    pub kept_in: String,
    /// Whether the value is the user's, and not written in the file that says where it goes.
    pub is_borrowed: bool,
    /// The variables that the package manager needs to see. A jail gets stand-ins in them.
    pub variables: Vec<String>,
}

impl FoundLogin {
    /// A login whose value is written in `file`.
    pub fn written(
        kind: &'static PackageRegistry,
        url: Url,
        authorization: Authorization,
        file: &str,
    ) -> Self {
        Self {
            kind,
            url,
            authorization: Some(authorization),
            kept_in: file.into(),
            is_borrowed: false,
            variables: Vec::new(),
        }
    }

    /// Notes that the value comes from these variables, if there are any.
    pub fn with_variables(mut self, expanded: &Expanded) -> Self {
        if expanded.variables.is_empty() {
            return self;
        }
        let names: Vec<String> = expanded
            .variables
            .iter()
            .map(|name| format!("${name}"))
            .collect();
        self.kept_in = names.join(" and ");
        self.is_borrowed = true;
        self.variables.clone_from(&expanded.variables);
        if !expanded.is_complete {
            self.authorization = None;
        }
        self
    }
}

impl Findings {
    /// Adds the registry at `text`, and the login in that URL. Returns the URL without its login.
    pub fn add_registry(
        &mut self,
        kind: &'static PackageRegistry,
        text: &str,
        file: &str,
    ) -> Option<Url> {
        // A variable may stand only in the login, or its value would show in the URL.
        let start = text.find("http")?;
        let (scheme, rest) = text[start..].split_once("://")?;
        let authority = rest.split('/').next()?;
        let (login, address) = match authority.rfind('@') {
            Some(at) => (&rest[..at], &rest[at + 1..]),
            None => ("", rest),
        };
        let url = Url::parse(&format!("{scheme}://{address}")).ok()?;
        Destination::from_url(&url)?;

        let expanded = Expanded::of(login);
        if let Ok(with_login) = Url::parse(&format!("{scheme}://{}@host", expanded.text))
            && let Some(authorization) = Authorization::in_url(&with_login)
        {
            let login = FoundLogin::written(kind, url.clone(), authorization, file);
            self.logins.push(login.with_variables(&expanded));
        }
        self.registries.push(FoundRegistry {
            kind,
            url: url.clone(),
        });
        Some(url)
    }
}

/// The entry of `policies/registries.toml` with this name.
pub fn registry_kind(name: &str) -> &'static PackageRegistry {
    let mut kinds = REGISTRIES.registry.iter();
    let kind = kinds.find(|kind| kind.name == name);
    kind.expect("a name in policies/registries.toml")
}

/// A text whose `${NAME}` have been replaced with our own variables, as npm and pip do.
#[derive(Default)]
pub struct Expanded {
    pub text: String,
    pub variables: Vec<String>,
    /// Whether every variable has a value.
    pub is_complete: bool,
}

impl Expanded {
    pub fn of(template: &str) -> Self {
        let mut pieces = template.split("${");
        let mut expanded = Self {
            text: pieces.next().unwrap_or_default().into(),
            variables: Vec::new(),
            is_complete: true,
        };
        for piece in pieces {
            let (reference, literal) = piece.split_once('}').unwrap_or((piece, ""));
            // npm has `${NAME?}`, and pnpm `${NAME:-default}`.
            let name = reference.split(['?', ':', '-']).next().unwrap_or_default();
            let value = env::var(name).unwrap_or_default();
            expanded.is_complete &= !value.is_empty();
            expanded.text += &value;
            expanded.text += literal;
            expanded.variables.push(name.into());
        }
        expanded
    }
}
