//! Writes the password and group files that a command is shown.
//!
//! Java, ssh and `~user` find the home folder there, and not in `HOME`. A jail asks no directory
//! service, so an account that only such a service knows gets a line too.

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use nix::unistd::{Group, User, getegid, geteuid};

use crate::plan::text_file::read_small_text;

const PASSWORD_FILE: &str = "/etc/passwd";
const GROUP_FILE: &str = "/etc/group";
const ID_FIELD: usize = 2;
const HOME_FIELD: usize = 5;
/// The name of a user or a group that has none.
const NO_NAME: &str = "user";

/// The password file, with a line for this user.
static USERS: LazyLock<String> = LazyLock::new(|| {
    let uid = geteuid();
    let text = read_small_text(Path::new(PASSWORD_FILE));
    if has_id(&text, uid.as_raw()) {
        return text;
    }
    let known = User::from_uid(uid).ok().flatten().map(|user| user.name);
    let name = field_or_default(known.or_else(|| env::var("USER").ok()));
    with_line(text, &format!("{name}:x:{uid}:{}::/:/bin/sh", getegid()))
});

/// The group file with a line for this user's group, if it lacks one.
static GROUPS: LazyLock<Option<String>> = LazyLock::new(|| {
    let gid = getegid();
    let text = read_small_text(Path::new(GROUP_FILE));
    if has_id(&text, gid.as_raw()) {
        return None;
    }
    let group = Group::from_gid(gid).ok().flatten();
    let name = field_or_default(group.map(|group| group.name));
    Some(with_line(text, &format!("{name}:x:{gid}:")))
});

/// The path and the text of each file to substitute, for a jail whose `HOME` is `home`.
pub fn account_files(home: &Path) -> Vec<(&'static str, String)> {
    let mut files = Vec::new();
    if let Some(home) = home.to_str()
        && fits_in_field(home)
    {
        files.push((PASSWORD_FILE, with_home(&USERS, geteuid().as_raw(), home)));
    }
    if let Some(groups) = &*GROUPS {
        files.push((GROUP_FILE, groups.clone()));
    }
    files
}

fn fits_in_field(text: &str) -> bool {
    !text.is_empty() && !text.contains([':', '\n'])
}

fn field_or_default(name: Option<String>) -> String {
    name.filter(|name| fits_in_field(name))
        .unwrap_or_else(|| NO_NAME.into())
}

fn is_line_of(line: &str, id: u32) -> bool {
    let field = line.split(':').nth(ID_FIELD);
    !line.starts_with('#') && field.is_some_and(|field| field.parse() == Ok(id))
}

fn has_id(text: &str, id: u32) -> bool {
    text.lines().any(|line| is_line_of(line, id))
}

fn with_line(mut text: String, line: &str) -> String {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text + line + "\n"
}

fn with_home(users: &str, uid: u32, home: &str) -> String {
    let mut text = String::new();
    for line in users.lines() {
        if is_line_of(line, uid) {
            let mut fields: Vec<&str> = line.split(':').collect();
            fields.resize(fields.len().max(HOME_FIELD + 1), "");
            fields[HOME_FIELD] = home;
            text += &fields.join(":");
        } else {
            text += line;
        }
        text.push('\n');
    }
    text
}
