//! Skills, and the prompts that are composed of them.
//!
//! A skill is a folder with a `SKILL.md`. A few are embedded in the binary, and the rest are found
//! in the project. A project cannot replace an embedded skill. This module opens no file itself:
//! it finds paths, and its callers put those to the policy.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use ravenclaws_protocol::text::truncate;
use serde::Deserialize;
use serde_json::{Value, json};

/// The definition that rules see for a request for a skill or a prompt, as they see a tool's.
pub const DEFINITION: &str = r#"{"annotations":{"readOnlyHint":true,"openWorldHint":false}}"#;
/// The start of every skill's URI as a resource.
pub const URI_PREFIX: &str = "ravenclaws://skills/";

const SKILL_FILE: &str = "SKILL.md";
/// Where a project keeps its skills, relative to the workdir. Of two skills with the same name, the
/// one in the earlier folder is used.
const PROJECT_FOLDERS: [&str; 4] = [
    ".ravenclaws/skills",
    ".agents/skills",
    ".claude/skills",
    "skills",
];
const MAX_PROJECT_SKILLS: usize = 256;
/// How many entries of each of the project's folders are considered.
const MAX_FOLDER_ENTRIES: usize = 4 * MAX_PROJECT_SKILLS;
const MAX_NAME_BYTES: usize = 64;
/// How much of a `SKILL.md` is read to find its description.
const MAX_HEAD_BYTES: u64 = 16 * 1024;
const MAX_DESCRIPTION_BYTES: usize = 1024;

struct EmbeddedSkill {
    name: &'static str,
    text: &'static str,
}

static USAGE_SKILL: EmbeddedSkill = EmbeddedSkill {
    name: "using-ravenclaws",
    text: include_str!("../../../skills/using-ravenclaws/SKILL.md"),
};
static POLICIES_SKILL: EmbeddedSkill = EmbeddedSkill {
    name: "ravenclaws-policies",
    text: include_str!("../../../skills/ravenclaws-policies/SKILL.md"),
};
static AUDIT_SKILL: EmbeddedSkill = EmbeddedSkill {
    name: "ravenclaws-audit",
    text: include_str!("../../../skills/ravenclaws-audit/SKILL.md"),
};
static EMBEDDED_SKILLS: [&EmbeddedSkill; 3] = [&USAGE_SKILL, &POLICIES_SKILL, &AUDIT_SKILL];

/// A prompt whose text is a request to the model, followed by the bodies of some embedded skills.
struct EmbeddedPrompt {
    name: &'static str,
    description: &'static str,
    request: &'static str,
    skills: [&'static EmbeddedSkill; 2],
}

static EMBEDDED_PROMPTS: [EmbeddedPrompt; 2] = [
    EmbeddedPrompt {
        name: "ravenclaws-onboarding",
        description: "How to work under ravenclaws, and how to see what happened",
        request: "Your tools pass through ravenclaws. Read this, then tell me briefly what you \
            can do here, from the tools that you have.",
        skills: [&USAGE_SKILL, &AUDIT_SKILL],
    },
    EmbeddedPrompt {
        name: "ravenclaws-policy-authoring",
        description: "Write or change this project's policy",
        request: "Help me write the narrowest ravenclaws policy that lets this project's work \
            succeed. Read this, then look at the project.",
        skills: [&POLICIES_SKILL, &AUDIT_SKILL],
    },
];

/// A skill as it is listed.
pub struct Skill {
    pub name: String,
    pub description: String,
}

impl Skill {
    /// The skill's entry in `resources/list`.
    pub fn as_resource(&self) -> Value {
        json!({
            "uri": format!("{}{}", URI_PREFIX, self.name),
            "name": self.name,
            "description": self.description,
            "mimeType": "text/markdown",
        })
    }
}

/// Where a skill's text, or one of its other files, is.
#[derive(Clone)]
pub enum SkillSource {
    Embedded(&'static str),
    /// A path that is neither resolved nor checked against the policy yet.
    File(PathBuf),
}

/// Lists the embedded skills, then the project's in order of name. `open` must give only the files
/// that the policy lets a tool read.
pub fn list<R: Read>(workdir: &Path, open: impl Fn(&Path) -> Option<R>) -> Vec<Skill> {
    let mut skills = Vec::new();
    for embedded in EMBEDDED_SKILLS {
        skills.push(Skill {
            name: embedded.name.into(),
            description: read_description(embedded.text),
        });
    }

    let project_skills = names_in_project(workdir)
        .into_iter()
        .filter(|name| find_embedded(name).is_none())
        .filter_map(|name| read_project_skill(workdir, name, &open));
    skills.extend(project_skills.take(MAX_PROJECT_SKILLS));
    skills
}

/// Finds what a URI stands for. After the prefix, `NAME` is a skill's text, and `NAME/PATH` is
/// another file in the skill's folder.
pub fn locate(workdir: &Path, uri: &str) -> Option<SkillSource> {
    let rest = uri.strip_prefix(URI_PREFIX)?;
    let (name, file) = rest.split_once('/').unwrap_or((rest, SKILL_FILE));
    if let Some(embedded) = find_embedded(name) {
        // An embedded skill has no other files.
        if file != SKILL_FILE {
            return None;
        }
        return Some(SkillSource::Embedded(embedded.text));
    }

    let folder = find_project_folder(workdir, name)?;
    let may_leave_folder = file.split('/').any(|part| matches!(part, "" | ".."));
    if may_leave_folder {
        return None;
    }
    Some(SkillSource::File(folder.join(file)))
}

/// The entries of the embedded prompts in `prompts/list`.
pub fn prompts() -> impl Iterator<Item = Value> {
    EMBEDDED_PROMPTS
        .iter()
        .map(|prompt| json!({"name": prompt.name, "description": prompt.description}))
}

/// The result of `prompts/get`, if `name` is that of an embedded prompt.
pub fn prompt(name: &str) -> Option<Value> {
    let prompt = EMBEDDED_PROMPTS.iter().find(|prompt| prompt.name == name)?;
    let mut text = prompt.request.to_owned();
    for skill in prompt.skills {
        if let Some(document) = SkillDocument::split(skill.text) {
            text += "\n\n";
            text += document.body.trim();
        }
    }

    Some(json!({
        "description": prompt.description,
        "messages": [{"role": "user", "content": {"type": "text", "text": text}}],
    }))
}

fn find_embedded(name: &str) -> Option<&'static EmbeddedSkill> {
    EMBEDDED_SKILLS.into_iter().find(|skill| skill.name == name)
}

/// The names of the entries in the project's folders of skills. Not each of them is a skill.
fn names_in_project(workdir: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for folder in PROJECT_FOLDERS {
        let Ok(entries) = workdir.join(folder).read_dir() else {
            continue;
        };
        for entry in entries.flatten().take(MAX_FOLDER_ENTRIES) {
            if let Ok(name) = entry.file_name().into_string() {
                names.insert(name);
            }
        }
    }
    names
}

fn find_project_folder(workdir: &Path, name: &str) -> Option<PathBuf> {
    if !is_valid_name(name) {
        return None;
    }
    PROJECT_FOLDERS
        .iter()
        .map(|parent| workdir.join(parent).join(name))
        .find(|folder| folder.join(SKILL_FILE).is_file())
}

fn is_valid_name(name: &str) -> bool {
    !name.starts_with('.')
        && (1..=MAX_NAME_BYTES).contains(&name.len())
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
}

fn read_project_skill<R: Read>(
    workdir: &Path,
    name: String,
    open: impl Fn(&Path) -> Option<R>,
) -> Option<Skill> {
    let folder = find_project_folder(workdir, &name)?;
    let file = open(&folder.join(SKILL_FILE))?;
    let mut head = Vec::new();
    file.take(MAX_HEAD_BYTES).read_to_end(&mut head).ok()?;

    let (text, _, _) = UTF_8.decode(&head);
    Some(Skill {
        name,
        description: read_description(&text),
    })
}

/// The two parts of a `SKILL.md`.
struct SkillDocument<'a> {
    front_matter: &'a str,
    body: &'a str,
}

impl<'a> SkillDocument<'a> {
    /// `None` if the text has no front matter.
    fn split(text: &'a str) -> Option<Self> {
        let rest = text.trim_start().strip_prefix("---")?;
        let (front_matter, body) = rest.split_once("\n---")?;
        Some(Self { front_matter, body })
    }
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    description: Option<String>,
}

/// The description in the text of a `SKILL.md`, on one line. It is empty if there is none.
fn read_description(text: &str) -> String {
    let front_matter = SkillDocument::split(text).map_or("", |document| document.front_matter);
    let description = match serde_saphyr::from_str::<FrontMatter>(front_matter) {
        Ok(parsed) => parsed.description,
        // A colon in an unquoted description is not valid YAML, but people write it all the time.
        Err(_) => front_matter
            .lines()
            .find_map(|line| line.strip_prefix("description:"))
            .map(String::from),
    };

    let description = description.unwrap_or_default();
    let words: Vec<&str> = description.split_whitespace().collect();
    truncate(&words.join(" "), MAX_DESCRIPTION_BYTES).into()
}
