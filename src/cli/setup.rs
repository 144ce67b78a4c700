//! `init` and `import`.

use std::path::{Path, PathBuf};

use ravenclaws_config::{FILE_NAME, Options, SCHEMA, read_text};
use ravenclaws_gateway::config_edit as amend;
use ravenclaws_gateway::config_edit::{ConfigDraft, FileRevision};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::args::Init;
use super::dialogue::show_diff;
use super::{Fault, Outcome, Status, show, show_json};
use crate::setup::{
    CLIENTS, ImportedTokens, KnownClient, add_servers, first_config, read_servers, schema_path,
};

/// Editors go without completion if this fails, and nothing else does.
pub fn write_schema(setting: &Setting) {
    let _ = amend::replace(&schema_path(&setting.places), SCHEMA.as_bytes())
        .inspect_err(|error| say(format!("warning: {error}")));
}

pub fn project_folder(setting: &Setting) -> Result<PathBuf, Fault> {
    let folder = setting
        .options
        .explicit_workdir(&setting.places)
        .unwrap_or(setting.places.current.clone());
    match folder.canonicalize().ok().filter(|real| real.is_dir()) {
        Some(real) if !setting.places.is_too_wide(&real) => Ok(real),
        _ => Err(Fault(
            Status::Usage,
            format!(
                "{} is not a project's folder; go to one, or give --workdir DIR",
                folder.display()
            ),
        )),
    }
}

pub fn init(
    setting: &Setting,
    Init {
        preset,
        print,
        force,
    }: &Init,
    json: bool,
) -> Outcome {
    let folder = project_folder(setting)?;
    let (text, kinds) = first_config(&folder, preset, &setting.places);
    if *print {
        show(text);
        return Ok(Status::Success);
    }
    let path = setting
        .named_configs()
        .pop()
        .unwrap_or(folder.join(FILE_NAME));
    if path.symlink_metadata().is_ok() && !force {
        return Err(Fault(
            Status::Usage,
            format!(
                "{} exists; keep it, or replace it with --force",
                path.display()
            ),
        ));
    }
    // A clone could have made it a link to any file of the user's.
    path.is_symlink()
        .then(|| std::fs::remove_file(&path))
        .transpose()?;
    let before = if *force {
        std::fs::read(&path).ok()
    } else {
        None
    };
    let drafts = vec![(path.clone(), text.clone())];
    let options = Options {
        workdir: Some(folder.clone()),
        file_overrides: drafts,
        ..setting.options.clone()
    };
    let found = Setting::new(options, setting.places.clone())?.found_config()?;
    amend::replace_unchanged(&path, before.as_deref(), text.as_bytes())?;
    found
        .iter()
        .try_for_each(|found| setting.state.trust(&found.path, &found.digest))?;
    write_schema(setting);
    if json {
        show_json(json!({"config": path.to_string_lossy(), "preset": preset, "kinds": kinds}));
        return Ok(Status::Success);
    }
    let kinds = if kinds.is_empty() {
        String::new()
    } else {
        format!(", for {}", kinds.join(", "))
    };
    show(format!(
        "Wrote and trusted {}: the {preset} preset{kinds}.",
        path.display()
    ));
    show(format!(
        "For completion, its first line points editors to {}.",
        schema_path(&setting.places).display()
    ));
    show(
        "Next, `ravenclaws install CLIENT` puts it behind your client, and `ravenclaws mcp list` shows what that will see.",
    );
    Ok(Status::Success)
}

/// `import` with no file: the clients' configs that have servers.
pub fn find_clients(setting: &Setting, json: bool) -> Outcome {
    let (places, project) = (&setting.places, project_folder(setting).ok());
    let mut found = Vec::new();
    for client in CLIENTS.iter() {
        let of_project = project
            .as_deref()
            .and_then(|folder| client.servers_file(places, Some(folder)));
        for path in client
            .servers_file(places, None)
            .into_iter()
            .chain(of_project)
            .filter(|path| path.is_file())
        {
            let servers =
                read_text(&path).and_then(|(_, text)| read_servers(&path, &text, &places.current));
            let names: Vec<String> = servers
                .unwrap_or_default()
                .into_iter()
                .map(|server| server.name)
                .collect();
            (!json).then(|| {
                show(format!(
                    "{:15} {}: {}",
                    client.name(),
                    path.display(),
                    names.join(", ")
                ))
            });
            found.push(
                json!({"client": client.name(), "file": path.to_string_lossy(), "servers": names}),
            );
        }
    }
    match found.is_empty() {
        _ if json => show_json(json!({"found": found})),
        true => show(
            "No client's config was found. `ravenclaws import FILE` reads one, and `import -` what you paste.",
        ),
        false => show(
            "`ravenclaws import FILE` copies a file's servers; `ravenclaws install CLIENT` moves them behind us.",
        ),
    }
    Ok(Status::Success)
}

pub fn import(setting: &Setting, file: &Path, print: bool, json: bool) -> Outcome {
    let of_client = || {
        KnownClient::named(file.to_str()?)
            .ok()?
            .servers_file(&setting.places, None)
    };
    let file = match file {
        _ if file == "-" => "/dev/stdin".into(),
        _ if file.exists() => file.into(),
        _ => of_client().unwrap_or(file.into()),
    };
    let servers = read_servers(
        &file,
        &read_text(&file)?.1,
        &project_folder(setting).unwrap_or_default(),
    )?;
    let mut tokens = ImportedTokens::new(Some(&setting.state).filter(|_| !print));
    if print {
        let mut draft = ConfigDraft::default();
        add_servers(&mut draft, None, servers, &mut tokens)?
            .1
            .iter()
            .for_each(say);
        show(draft.text());
        return Ok(Status::Success);
    }
    let missing = setting
        .named_configs()
        .into_iter()
        .filter(|path| !path.exists());
    let missing = missing
        .map(|path| FileRevision::open(&path))
        .collect::<Result<Vec<_>, _>>()?;
    let setting = setting.with_drafts(&missing);
    let (config, mut outcome) = (setting.as_if_trusted()?, Default::default());
    let revision = setting.revise(&config, None, |draft| {
        add_servers(draft, Some(&config), servers, &mut tokens).map(|added| outcome = added)
    })?;
    let (added, mut notes): (Vec<String>, Vec<String>) = outcome;
    if revision.is_modified() && !setting.save(&revision)? {
        notes.push(format!(
            "{} has other parts that are not trusted; read it, and run `ravenclaws trust`",
            revision.path.display()
        ));
    }
    tokens.commit();
    if let Ok(config) = setting.with_drafts([&revision]).as_if_trusted() {
        notes.extend(setting.planner_for(config).data_left_behind(&added));
    }
    if json {
        show_json(
            json!({"config": revision.path.to_string_lossy(), "servers": added, "notes": notes}),
        );
        return Ok(Status::Success);
    }
    revision
        .is_modified()
        .then(|| show_diff(&revision.diff(&tokens.values)));
    notes.iter().for_each(say);
    show(match added.is_empty() {
        true => "No server was added.".into(),
        false => format!(
            "Added {}. `ravenclaws mcp status` tries them.",
            added.join(", ")
        ),
    });
    Ok(Status::Success)
}
