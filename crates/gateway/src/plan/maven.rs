//! Reads the user's `~/.m2/settings.xml`, and writes the one that a jail is given.
//!
//! The jail's Maven has a local repository of its own. The user's is offered to it as a remote one
//! that is asked first, so that what the user has downloaded or installed is found, even offline.

use std::path::{Path, PathBuf};

use roxmltree::{Document, Node};
use url::Url;

/// The id under which a jail's Maven knows the user's local repository.
const USER_REPOSITORY_ID: &str = "user-local";
/// Logins, proxies and the place of the local repository are not among these.
const KEPT_SECTIONS: [&str; 5] = [
    "offline",
    "pluginGroups",
    "mirrors",
    "profiles",
    "activeProfiles",
];
/// The elements that have the `id` and the `url` of a repository.
const REPOSITORY_ELEMENTS: [&str; 3] = ["mirror", "repository", "pluginRepository"];

/// A repository that the settings name.
pub struct MavenRepository {
    pub url: String,
    /// What the `server` with the same id has.
    pub login: Option<MavenLogin>,
}

pub struct MavenLogin {
    pub user: String,
    pub password: String,
}

/// The user's settings. A file that is missing, or that Maven could not read either, has none.
pub struct MavenSettings<'a> {
    document: Option<Document<'a>>,
}

impl<'a> MavenSettings<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self {
            document: Document::parse(text.trim_start()).ok(),
        }
    }

    fn section(&self, name: &str) -> Option<Node<'_, 'a>> {
        child(self.document.as_ref()?.root_element(), name)
    }

    /// Where the user's Maven keeps what it has downloaded or installed.
    pub fn local_repository(&self, home: &Path) -> PathBuf {
        let section = self.section("localRepository");
        match section.and_then(|node| node.text()) {
            Some(text) => {
                let home = home.to_string_lossy();
                let text = text.trim().replace("${user.home}", &home);
                text.replace("${env.HOME}", &home).into()
            }
            None => home.join(".m2/repository"),
        }
    }

    pub fn repositories(&self) -> Vec<MavenRepository> {
        let mut repositories = Vec::new();
        for node in self.document.iter().flat_map(Document::descendants) {
            if REPOSITORY_ELEMENTS.contains(&node.tag_name().name())
                && text_of(node, "blocked") != Some("true")
                && let Some(url) = text_of(node, "url")
            {
                repositories.push(MavenRepository {
                    url: url.into(),
                    login: text_of(node, "id").and_then(|id| self.login_for(id)),
                });
            }
        }
        repositories
    }

    fn login_for(&self, id: &str) -> Option<MavenLogin> {
        let mut servers = self.section("servers")?.children();
        let server = servers.find(|server| text_of(*server, "id") == Some(id))?;
        let password = text_of(server, "password")?;
        // Only Maven can read a password that it has encrypted.
        if password.starts_with('{') && password.ends_with('}') {
            return None;
        }
        Some(MavenLogin {
            user: text_of(server, "username")?.into(),
            password: password.into(),
        })
    }

    /// The text of the jail's settings.
    pub fn for_jail(&self, user_repository: Option<&Path>) -> String {
        let url = user_repository.and_then(|folder| Url::from_directory_path(folder).ok());
        let mut text = String::from("<settings>\n");
        for name in KEPT_SECTIONS {
            let mut content = String::new();
            if let Some(url) = &url {
                content += &entry_for_user_repository(name, url);
            }
            for node in self.section(name).iter().flat_map(Node::children) {
                if !node.is_comment() {
                    content += &without_comments(node);
                }
            }
            if !content.is_empty() {
                text += &format!("<{name}>{content}</{name}>\n");
            }
        }
        text + "</settings>\n"
    }
}

fn child<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    node.children().find(|it| it.tag_name().name() == name)
}

fn text_of<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    child(node, name)?.text().map(str::trim)
}

/// The source of `node`. A comment may hold an old password.
fn without_comments(node: Node<'_, '_>) -> String {
    let source = node.document().input_text();
    let mut text = String::new();
    let mut start = node.range().start;
    for comment in node.descendants().filter(Node::is_comment) {
        text += &source[start..comment.range().start];
        start = comment.range().end;
    }
    text + &source[start..node.range().end]
}

/// What the section called `name` needs so that Maven asks the user's repository first. Its own
/// mirror keeps a mirror of `*` from taking its place.
fn entry_for_user_repository(name: &str, url: &Url) -> String {
    let url = url.as_str().replace('&', "&amp;");
    let place = format!("<id>{USER_REPOSITORY_ID}</id><url>{url}</url>");
    let policy = "<updatePolicy>always</updatePolicy><checksumPolicy>ignore</checksumPolicy>";
    let repository = format!("{place}<releases>{policy}</releases><snapshots>{policy}</snapshots>");
    match name {
        "mirrors" => format!("<mirror>{place}<mirrorOf>{USER_REPOSITORY_ID}</mirrorOf></mirror>"),
        "profiles" => format!(
            "<profile><id>{USER_REPOSITORY_ID}</id>\
             <repositories><repository>{repository}</repository></repositories>\
             <pluginRepositories><pluginRepository>{repository}</pluginRepository></pluginRepositories>\
             </profile>"
        ),
        "activeProfiles" => format!("<activeProfile>{USER_REPOSITORY_ID}</activeProfile>"),
        _ => String::new(),
    }
}
