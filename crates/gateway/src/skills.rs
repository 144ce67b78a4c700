//! Skills: folders with a `SKILL.md`, the project's and our own, and the prompts that are composed of ours.

use std::io::Read;
use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::truncate;
use serde::Deserialize;
use serde_json::{Value, json};

/// What rules can read of a request for a skill or a prompt, as of a tool's definition.
pub const DEFINITION: &str = r#"{"annotations":{"readOnlyHint":true,"openWorldHint":false}}"#;
pub const URI_START: &str = "ravenclaws://skills/";
const FILE: &str = "SKILL.md";
/// In the workdir. The first to have a name keeps it.
const FOLDERS: [&str; 4] = [
    ".ravenclaws/skills",
    ".agents/skills",
    ".claude/skills",
    "skills",
];
const MAX_SKILLS: usize = 256;
const HEAD_BYTES: u64 = 16 * 1024;
const DESCRIPTION_BYTES: usize = 1024;

const EMBEDDED: [(&str, &str); 3] = [
    (
        "using-ravenclaws",
        include_str!("../../../skills/using-ravenclaws/SKILL.md"),
    ),
    (
        "ravenclaws-policies",
        include_str!("../../../skills/ravenclaws-policies/SKILL.md"),
    ),
    (
        "ravenclaws-audit",
        include_str!("../../../skills/ravenclaws-audit/SKILL.md"),
    ),
];
/// Each prompt's name, its description, what it asks for, and its skills.
const PROMPTS: [(&str, &str, &str, [usize; 2]); 2] = [
    (
        "ravenclaws-onboarding",
        "How to work under ravenclaws, and how to see what happened",
        "Your tools pass through ravenclaws. Read this, then tell me briefly what you can do here, from the tools that you have.",
        [0, 2],
    ),
    (
        "ravenclaws-policy-authoring",
        "Write or change this project's policy",
        "Help me write the narrowest ravenclaws policy that lets this project's work succeed. Read this, then look at the project.",
        [1, 2],
    ),
];

pub struct Skill {
    pub name: String,
    pub description: String,
}

/// Where a skill's text, or one of its other files, is.
#[derive(Clone)]
pub enum Source {
    Embedded(&'static str),
    File(PathBuf),
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    description: Option<String>,
}

/// The front matter, and what follows it.
fn parts(text: &str) -> Option<(&str, &str)> {
    text.trim_start().strip_prefix("---")?.split_once("\n---")
}

fn description(text: &str) -> String {
    let head = parts(text).map_or("", |(head, _)| head);
    // A colon in a plain description is not YAML, and people write it all the time.
    let by_line = || {
        head.lines()
            .find_map(|line| line.strip_prefix("description:"))
            .map(String::from)
    };
    let given = serde_saphyr::from_str::<FrontMatter>(head)
        .map_or_else(|_| by_line(), |head| head.description);
    truncate(
        &given
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        DESCRIPTION_BYTES,
    )
    .into()
}

fn is_name(name: &str) -> bool {
    !name.starts_with('.')
        && (1..=64).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn folder_of(workdir: &Path, name: &str) -> Option<PathBuf> {
    FOLDERS
        .iter()
        .map(|folder| workdir.join(folder).join(name))
        .find(|folder| is_name(name) && folder.join(FILE).is_file())
}

/// Ours come first, and no project can replace them. `open` gives only the files that the policy lets a tool read.
pub fn list<R: Read>(workdir: &Path, open: impl Fn(&Path) -> Option<R>) -> Vec<Skill> {
    let entries = FOLDERS.iter().flat_map(|folder| {
        workdir
            .join(folder)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(4 * MAX_SKILLS)
    });
    let names: std::collections::BTreeSet<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    let found = names
        .into_iter()
        .filter(|name| EMBEDDED.iter().all(|(ours, _)| ours != name))
        .filter_map(|name| {
            let mut head = Vec::new();
            open(&folder_of(workdir, &name)?.join(FILE))?
                .take(HEAD_BYTES)
                .read_to_end(&mut head)
                .ok()?;
            Some(Skill {
                name,
                description: description(&encoding_rs::UTF_8.decode(&head).0),
            })
        });
    let ours = EMBEDDED.iter().map(|(name, text)| Skill {
        name: (*name).into(),
        description: description(text),
    });
    ours.chain(found.take(MAX_SKILLS)).collect()
}

/// `NAME` is the skill's text, and `NAME/PATH` another file in its folder.
pub fn source(workdir: &Path, uri: &str) -> Option<Source> {
    let rest = uri.strip_prefix(URI_START)?;
    let (name, file) = rest.split_once('/').unwrap_or((rest, FILE));
    if let Some((_, text)) = EMBEDDED.iter().find(|(ours, _)| *ours == name) {
        return (file == FILE).then_some(Source::Embedded(text));
    }
    let is_inside = file.split('/').all(|part| !matches!(part, "" | ".."));
    folder_of(workdir, name)
        .filter(|_| is_inside)
        .map(|folder| Source::File(folder.join(file)))
}

impl Skill {
    pub fn as_resource(&self) -> Value {
        let Self { name, description } = self;
        json!({"uri": format!("{URI_START}{name}"), "name": name, "description": description, "mimeType": "text/markdown"})
    }
}

pub fn prompts() -> impl Iterator<Item = Value> {
    PROMPTS
        .iter()
        .map(|(name, description, ..)| json!({"name": name, "description": description}))
}

/// The result of `prompts/get`, if the prompt is one of ours.
pub fn prompt(name: &str) -> Option<Value> {
    let (_, description, request, skills) = PROMPTS.iter().find(|(ours, ..)| *ours == name)?;
    let bodies = skills
        .iter()
        .filter_map(|index| Some(parts(EMBEDDED[*index].1)?.1.trim()));
    let text = std::iter::once(*request)
        .chain(bodies)
        .collect::<Vec<_>>()
        .join("\n\n");
    Some(
        json!({"description": description, "messages": [{"role": "user", "content": {"type": "text", "text": text}}]}),
    )
}
