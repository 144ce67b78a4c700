//! The forms of a remote's URL that a jail may save. None makes git start a helper, or can pass
//! for an option of `ssh`.

const SCHEMES: [&str; 4] = ["https", "http", "ssh", "git"];
/// The user as whom everyone logs in at a forge.
const FORGE_USER: &str = "git";

#[derive(Debug, PartialEq)]
pub enum RemoteUrl {
    /// A folder on this machine. A push there runs that folder's hooks.
    Local,
    /// The text is the same for the HTTPS and the SSH address of one repository at a forge.
    Network(String),
}

impl RemoteUrl {
    /// Returns `None` for any other form.
    pub fn parse(text: &str) -> Option<Self> {
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            return None;
        }
        if text.trim() != text || text.contains("::") {
            return None;
        }
        if let Some((scheme, rest)) = text.split_once("://") {
            if scheme == "file" {
                return Some(Self::Local);
            }
            let (authority, path) = rest.split_once('/')?;
            return Self::network(scheme, authority, path);
        }
        match text.split_once(':') {
            Some((login, path)) if !login.contains('/') => Self::network("ssh", login, path),
            _ => Some(Self::Local),
        }
    }

    fn network(scheme: &str, authority: &str, path: &str) -> Option<Self> {
        let (user, host) = authority.split_once('@').unwrap_or(("", authority));
        let is_valid = SCHEMES.contains(&scheme)
            && !host.is_empty()
            && is_plain(user, ":")
            && is_plain(host, ":")
            && is_plain(path, "/~+@=,%")
            // These would decode to control characters.
            && !path.contains("%0")
            && !path.contains("%1");
        if !is_valid {
            return None;
        }

        let host = host.to_ascii_lowercase();
        let path = path.trim_end_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        if scheme == "https" || (scheme == "ssh" && user == FORGE_USER) {
            let path = path.trim_start_matches('/');
            return Some(Self::Network(format!("{host}/{path}")));
        }
        let user = if scheme == "ssh" { user } else { "" };
        Some(Self::Network(format!("{scheme}://{user}@{host}/{path}")))
    }
}

fn is_plain(text: &str, more_punctuation: &str) -> bool {
    let is_allowed =
        |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c) || more_punctuation.contains(c);
    !text.starts_with('-') && text.chars().all(is_allowed)
}

/// Whether two URLs are the same, or are two addresses of one repository.
pub fn is_same_repository(left: &str, right: &str) -> bool {
    let parsed = RemoteUrl::parse(left);
    left == right
        || (matches!(parsed, Some(RemoteUrl::Network(_))) && parsed == RemoteUrl::parse(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_and_options_are_no_urls() {
        for text in [
            "ext::sh -c x",
            "fd::3",
            "hg://host/a",
            "-oProxyCommand=x:a",
            "ssh://-oProxyCommand=x/a",
            "git@-x:a",
            "host:-a",
            "`x`:a",
            "https://host/a%0ahost=b",
            "https://a@b@host/c",
            "a\nb",
        ] {
            assert_eq!(RemoteUrl::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_the_safe_addresses_of_one_repository_are_the_same() {
        let url = "https://forge.test/ada/app.git";
        assert!(is_same_repository(url, "git@forge.test:ada/app"));
        assert!(is_same_repository(url, "ssh://git@Forge.test/ada/app.git"));
        for other in [
            "http://forge.test/ada/app.git",
            "https://forge.test:8443/ada/app.git",
            "https://forge.test/eve/app.git",
            "https://forge.test@eve.test/ada/app.git",
            "eve@forge.test:ada/app.git",
            "forge.test/ada/app",
        ] {
            assert!(!is_same_repository(url, other), "{other}");
        }
    }
}
