//! `install`: the plan, a trial of the servers in their jails, the questions, and the diff.

use ravenclaws_audit::LogFiles;
use ravenclaws_audit::read::{EntryFilter, LogEntries};
use ravenclaws_config::Options;
use ravenclaws_gateway::config_edit::{ConfigDraft, FileRevision};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::plan::home_with_data;
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::args::Install;
use super::dialogue::{agrees, ask, show_diff};
use super::mcp::{unless, with_instance};
use super::setup::{project_folder, write_schema};
use super::{Fault, Outcome, Status, has_terminal, show, show_json};
use crate::learn;
use crate::learn::Want;
use crate::setup::{
    ImportedTokens, InstallJournal, InstallOptions, Installation, KnownClient, ManagedConfig,
    ServerTrial, UndoPlan,
};

const LOCK: &str = "installs.lock";

/// The setting in which the client will run `home`, with only its new servers.
fn setting_of(
    setting: &Setting,
    homes: &[ManagedConfig],
    home: &ManagedConfig,
) -> Result<Setting, Fault> {
    let options = Options {
        configs: vec![home.revision.path.clone()],
        workdir: home
            .project
            .clone()
            .filter(|folder| folder.is_dir())
            .or(setting.options.workdir.clone()),
        only_servers: Some(home.moved_servers.clone()),
        ..Options::default()
    };
    Ok(Setting::new(options, setting.places.clone())?
        .with_drafts(homes.iter().map(|home| &home.revision)))
}

/// What only a person knows of a server.
fn inquire(
    draft: &mut ConfigDraft,
    ServerTrial {
        report,
        is_remote,
        other_tools: others,
        ..
    }: &ServerTrial,
) -> Result<(), Fault> {
    let server = Some(&*report.name);
    say(format!(
        "there is no profile of the `{}` server",
        report.name
    ));
    let questions = [
        ("allowed_domains", "Which other hosts may it reach?"),
        ("allowed_paths", "Which folders may it write?"),
    ];
    for (key, question) in questions.iter().filter(|_| !is_remote) {
        let answer = ask(&format!("  {question} [none]"))?.replace(',', " ");
        shlex::split(&answer)
            .unwrap_or_default()
            .iter()
            .try_for_each(|entry| draft.add_item(server, key, entry))?;
    }
    let plain: Vec<_> = others
        .iter()
        .filter(|tool| !tool.contains(['*', '/']))
        .cloned()
        .collect();
    if !plain.is_empty()
        && agrees(&format!(
            "  These may change things: {}. Run them without asking you?",
            plain.join(", ")
        ))?
    {
        plain
            .iter()
            .try_for_each(|tool| draft.add_item(server, "auto_approve", tool))?;
    }
    Ok(())
}

/// Starts the new servers of a config, jailed and logged, and writes in what they turn out to need.
fn settle(
    trial: &Setting,
    revision: &mut FileRevision,
    asks: bool,
    notes: &mut Vec<String>,
) -> Result<(), Fault> {
    let (sightings, run) = with_instance(
        trial.clone(),
        Some(Offer::everything()),
        async |instance, interrupted| {
            let gate = instance.gate();
            Ok((
                unless(interrupted, ServerTrial::observe_all(&gate)).await?,
                gate.log.run().to_owned(),
            ))
        },
    )?;
    let planner = trial.planner()?;
    let (config, places, mut draft) = (
        &planner.config,
        &trial.places,
        ConfigDraft::parse(revision)?,
    );
    let entries = LogEntries::new(
        &LogFiles::new(&config.log),
        EntryFilter {
            run: Some(run),
            ..EntryFilter::default()
        },
    )?;
    let wants = learn::learn(&planner, places, entries)?.wants;
    notes.extend(
        planner
            .warnings()
            .into_iter()
            .filter(|warning| warning.contains("cannot save")),
    );
    let is_new = |it: &&ServerTrial| {
        trial
            .options
            .only_servers
            .iter()
            .flatten()
            .any(|name| *name == it.report.name)
    };
    for sighting @ ServerTrial {
        report,
        has_profile,
        read_only_tools: reading,
        other_tools: others,
        ..
    } in sightings.iter().filter(is_new)
    {
        let name = &report.name;
        for want in wants
            .iter()
            .filter(|Want { server, .. }| server.as_ref() == Some(name))
        {
            let (key, entry) = want.entry(config, places);
            match asks
                && agrees(&format!("The `{name}` server was refused {entry} as it started. Add that to its {key}?"))?
            {
                true => want.write(&mut draft, config, places)?,
                false => notes
                    .push(format!("the `{name}` server was refused {entry} as it started; its {key} could have that")),
            }
        }
        if !has_profile {
            reading
                .iter()
                .try_for_each(|tool| draft.add_item(Some(name), "auto_approve", tool))?;
            asks.then(|| inquire(&mut draft, sighting)).transpose()?;
        }
        let count = format!(
            "tools: {}, of which {} may change things",
            report.tools,
            others.len()
        );
        notes.push(format!(
            "{name}: {}; {}",
            report.label(),
            report.error.as_deref().unwrap_or(&count)
        ));
    }
    revision.text = draft.text();
    Ok(())
}

fn confirmed(flags: &Install, json: bool) -> Result<bool, Fault> {
    Ok(!flags.print && (flags.yes || json || !has_terminal() || agrees("Make these changes?")?))
}

fn undo(setting: &Setting, client: &KnownClient, flags: &Install, json: bool) -> Outcome {
    let journal = InstallJournal::load(&setting.state, client.name())?;
    let UndoPlan {
        reversals,
        retained_configs: kept,
    } = journal.plan_undo(flags.keep_changes)?;
    if reversals.is_empty() && kept.is_empty() {
        return Err(Fault(
            Status::Failure,
            format!(
                "nothing is installed for {}, so there is nothing to undo",
                client.title
            ),
        ));
    }
    let mut homes = Vec::new();
    for name in journal.moved_servers() {
        for config in journal.configs() {
            homes.extend(
                home_with_data(&setting.places, &config, name).map(|home| (name.clone(), home)),
            );
        }
    }
    if !json {
        for reversal in &reversals {
            show_diff(&reversal.revision.diff(&[]));
        }
        for path in &kept {
            say(format!(
                "{} stays, with any edits of yours; {} will not use it",
                path.display(),
                client.title
            ));
        }
        for (name, home) in &homes {
            say(format!(
                "the `{name}` server has saved data in {}, where it will NOT look once it is unguarded; \
                 copy what it needs from there to your home folder, or to where it is set to keep its data",
                home.display()
            ));
        }
    }
    let homes: Vec<_> = homes
        .iter()
        .map(|(name, home)| json!({"server": name, "path": home}))
        .collect();
    let is_done = confirmed(flags, json)?;
    if is_done {
        let _turn = setting.state.lock(LOCK)?;
        journal.undo(&reversals)?;
    }
    match is_done {
        _ if json => show_json(json!({"undone": is_done, "kept": kept, "homes": homes})),
        true => show(format!(
            "Undone. Start {} again; its servers are no longer guarded.",
            client.title
        )),
        false => show("Nothing is changed."),
    }
    Ok(Status::Success)
}

pub fn run(setting: &Setting, flags: &Install, json: bool) -> Outcome {
    let client = KnownClient::named(&flags.client)?;
    if flags.undo {
        return undo(setting, client, flags, json);
    }
    let (title, asks) = (
        &client.title,
        has_terminal() && !flags.yes && !flags.print && !json,
    );
    let offer = format!(
        "{title}'s own shell and edit tools do not pass through ravenclaws. Switch them off, and use ours?"
    );
    let has_switches = client.orders_permissions || !client.switches.is_empty();
    let wishes = InstallOptions {
        file: flags
            .file
            .as_ref()
            .map(|file| setting.places.current.join(file)),
        project: flags.project.then(|| project_folder(setting)).transpose()?,
        disables_own_tools: flags.disable_own_tools || (asks && has_switches && agrees(&offer)?),
    };
    let tokens = ImportedTokens::new(Some(&setting.state).filter(|_| !flags.print));
    let mut planned = Installation::plan(client, &setting.places, &wishes, tokens)?;
    for index in 0..planned.configs.len() {
        let trial = || setting_of(setting, &planned.configs, &planned.configs[index]);
        let (trial, home) = (trial()?, &mut planned.configs[index]);
        trial.config()?;
        if !flags.print && !home.moved_servers.is_empty() {
            say(format!(
                "starting each once, in its jail: {}",
                home.moved_servers.join(", ")
            ));
            settle(&trial, &mut home.revision, asks, &mut planned.notes)?;
            setting_of(setting, &planned.configs, &planned.configs[index])?.config()?;
        }
        let home = &planned.configs[index];
        let trial = setting_of(setting, &planned.configs, home)?;
        planned
            .notes
            .extend(trial.planner()?.data_left_behind(&home.moved_servers));
    }
    planned.notes.push(match (has_switches, wishes.disables_own_tools) {
        (true, true) if !planned.reasons_tools_stay_on.is_empty() => {
            format!("{title}'s own shell and edit tools are NOT off:\n  {}", planned.reasons_tools_stay_on.join("\n  "))
        }
        (true, true) => format!("{title}'s own shell and edit tools are switched off. {}", client.own_tools_note),
        (true, false) => format!(
            "{title}'s own shell and edit tools do not pass through ravenclaws; --disable-own-tools switches them off"
        ),
        (false, _) => format!("{title}'s own tools do not pass through ravenclaws. {}", client.own_tools_note),
    });
    let diff: String = planned
        .revisions()
        .map(|(revision, _)| revision.diff(&planned.tokens.values))
        .collect();
    (!json).then(|| show_diff(&diff));
    planned.notes.iter().filter(|_| !json).for_each(say);
    let (is_done, mut backups) = (!diff.is_empty() && confirmed(flags, json)?, Vec::new());
    if is_done {
        let _turn = setting.state.lock(LOCK)?;
        planned.tokens.commit();
        backups =
            InstallJournal::load(&setting.state, client.name())?.apply(planned.revisions())?;
        write_schema(setting);
    }
    let (config, name) = (
        planned.configs[planned.configs.len() - 1]
            .revision
            .path
            .display(),
        client.name(),
    );
    let moved: Vec<_> = planned
        .configs
        .iter()
        .flat_map(|home| &home.moved_servers)
        .collect();
    match is_done {
        _ if json => show_json(
            json!({"installed": is_done, "servers": moved, "diff": diff, "backups": backups, "notes": planned.notes}),
        ),
        false if diff.is_empty() => show(format!("{title} is set up already.")),
        false => show("Nothing is changed."),
        true => {
            backups
                .iter()
                .for_each(|path| show(format!("Backup: {}", path.display())));
            show(format!(
                "Installed. Start {title} again; its tools are now named SERVER__TOOL, in the server `ravenclaws`.\n\
                 If one is denied what it needs: ravenclaws policy learn --config {config}\n\
                 To go back: ravenclaws install {name} --undo"
            ));
        }
    }
    Ok(Status::Success)
}
