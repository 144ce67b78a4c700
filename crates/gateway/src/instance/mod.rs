//! Builds the pipeline from a config, and builds it again when that is edited or the client names its project.

mod edit;
#[cfg(test)]
mod principals;
mod saving;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use ravenclaws_audit::{Log, LogContext, LogError, Ticket};
use ravenclaws_config::{Config, ConfigError, FoundConfig, Options, UserDirs};
use ravenclaws_jail as jail;
use ravenclaws_policy::LaunchKind;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::say;
use ravenclaws_protocol::{VERSION, lock};
use ravenclaws_store::{StateFolder, Store};
use saving::is_unfinished;
use serde_json::{Value, json};
use url::Url;
use watch::Stamps;

use crate::jail::Scratch;
use crate::pipeline::{Gate, SharedState};
use crate::plan::Planner;
use crate::telemetry::Exporter;
use crate::upstream::Clients;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    System(#[from] std::io::Error),
}

/// What the command line and the environment say, before any file is read.
#[derive(Clone)]
pub struct Setting {
    pub options: Options,
    pub places: UserDirs,
    pub state: StateFolder,
    store: Arc<OnceLock<Store>>,
    scratch: Arc<Scratch>,
}

impl Setting {
    pub fn new(options: Options, places: UserDirs) -> Result<Self, StartError> {
        Ok(Self {
            options,
            state: StateFolder::new(&places.state),
            store: Arc::default(),
            scratch: Arc::new(Scratch::new(&places.cache)?),
            places,
        })
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        Config::load(&self.options, &self.places, |path, digest| {
            self.state.trusts(path, digest)
        })
    }

    /// Where approvals, pins, grants and logins are kept. A broken config must not keep a person from saying no.
    pub fn store(&self) -> std::io::Result<Store> {
        if let Some(store) = self.store.get() {
            return Ok(store.clone());
        }
        let shared = match self.config() {
            Ok(config) => config.store,
            Err(error) => {
                tracing::warn!(
                    "warning: the config cannot be read, so any [state] in it is not used: {error}"
                );
                None
            }
        };
        let store = Store::open(&self.state, shared.as_ref())?;
        Ok(self.store.get_or_init(|| store).clone())
    }

    /// The found config, if it has parts that need trust. Those parts are not applied, so a mistake in one is no obstacle.
    pub fn found_config(&self) -> Result<Option<FoundConfig>, ConfigError> {
        let found = Config::load(&self.options, &self.places, |_, _| false)?.found;
        Ok(found.map(|found| FoundConfig {
            is_trusted: self.state.trusts(&found.path, &found.digest),
            ..found
        }))
    }

    /// The policy, with no log opened and no server started.
    pub fn planner(&self) -> Result<Planner, ConfigError> {
        Ok(self.announced(self.config()?))
    }

    /// The policy of `config`, once the user has had its notices.
    fn announced(&self, config: Config) -> Planner {
        if !self.options.is_trial {
            for notice in config.notices() {
                say(notice);
            }
        }
        self.planner_for(config)
    }

    pub fn named_configs(&self) -> Vec<PathBuf> {
        self.options
            .configs
            .iter()
            .map(|path| self.places.current.join(path))
            .collect()
    }

    /// The files whose change, arrival or trust could change the policy.
    fn watched(&self, in_use: &[PathBuf]) -> Vec<PathBuf> {
        let project = self.options.project_configs(&self.places);
        let trust = project
            .iter()
            .map(|config| self.state.path(&StateFolder::trust_entry(config)));
        in_use
            .iter()
            .chain(&project)
            .chain([&self.places.user_config])
            .cloned()
            .chain(self.named_configs())
            .chain(trust)
            .collect()
    }

    /// `logs` are those that this run has open. One more is added if the config names another.
    fn gate(
        &self,
        planner: Planner,
        logs: &mut Vec<Log>,
        shared: &Arc<SharedState>,
        exporter: Option<&Exporter>,
    ) -> Result<Arc<Gate>, StartError> {
        planner
            .unknown_tool_warnings()
            .iter()
            .for_each(|warning| say(format!("warning: {warning}")));
        let config = &planner.config;
        let screen = Arc::new(Redactor::new(config.secrets.clone()));
        let described = ravenclaws_audit::recorded_policy(config, &screen)
            .map_err(|error| ConfigError(format!("the policy cannot be recorded: {error}")))?;
        let context = LogContext {
            tap: exporter.map(|it| it.tap.clone()),
            ..LogContext::new(config, &described, screen.clone())
        };
        let start = start_record(config, &described, &context.policy_hash);
        let log = match logs.iter().find(|log| log.path() == config.log) {
            Some(log) => log.reloaded(context, &start),
            None => logs
                .push_mut(Log::open(&config.log, &self.state, context, &start)?)
                .clone(),
        };
        Ok(shared.apply_policy(planner, &log, &screen))
    }
}

fn start_record(config: &Config, policy: &str, policy_hash: &str) -> Value {
    json!({
        "version": VERSION,
        "kernel": {"landlock_abi": jail::landlock_abi().ok()},
        "user": ravenclaws_sys::process::user_name(),
        "host": nix::unistd::gethostname().unwrap_or_default().to_string_lossy(),
        "workdir": config.workdir.to_string_lossy(),
        "sandbox_enabled": config.sandbox_enabled,
        "policy_hash": policy_hash,
        "policy": serde_json::from_str::<Value>(policy).unwrap_or_default(),
    })
}

/// What is in force.
struct Loaded {
    setting: Setting,
    gate: Arc<Gate>,
    logs: Vec<Log>,
    /// Of the files, from before they were last read.
    stamps: Stamps,
    config_error: Option<String>,
}

pub struct Instance {
    pub shared: Arc<SharedState>,
    pub exporter: Option<Exporter>,
    loaded: Mutex<Loaded>,
    wants_root: bool,
}

impl Instance {
    pub async fn start(setting: Setting, audience: Arc<Clients>) -> Result<Self, StartError> {
        let (config, before) = setting.config_once_saved()?;
        let planner = setting.announced(config);
        let mut logs = Vec::new();
        let shared = SharedState::new(
            audience,
            setting.state.clone(),
            Store::open(&setting.state, planner.config.store.as_ref())?,
        )
        .await?;
        let exporter = planner
            .config
            .telemetry
            .as_ref()
            .map(|telemetry| Exporter::new(telemetry, &shared.instance_id));
        let gate = setting.gate(planner, &mut logs, &shared, exporter.as_ref())?;
        let config = &gate.planner.config;
        let (stamps, wants_root) = (
            before.over(setting.watched(&config.files)),
            config.unchosen_workdir.is_some(),
        );
        Ok(Self {
            shared,
            exporter,
            loaded: Mutex::new(Loaded {
                setting,
                gate,
                logs,
                stamps,
                config_error: None,
            }),
            wants_root,
        })
    }

    pub fn gate(&self) -> Arc<Gate> {
        lock(&self.loaded).gate.clone()
    }

    pub fn setting(&self) -> Setting {
        lock(&self.loaded).setting.clone()
    }

    /// Why the config, as now saved, is not in force.
    pub fn config_error(&self) -> Option<String> {
        lock(&self.loaded).config_error.clone()
    }

    /// Whether we were started with no usable workdir, so that the first root of our one client should become it.
    pub fn wants_root(&self) -> bool {
        self.wants_root && !self.shared.clients.is_shared
    }

    /// `before` has the stamps of the files from before `config` was read.
    fn load(
        &self,
        loaded: &mut Loaded,
        setting: Setting,
        config: Config,
        before: Stamps,
    ) -> Result<(), StartError> {
        setting.check_nothing_is_lost(&loaded.gate.planner.config, &config)?;
        let planner = setting.announced(config);
        // Half of such a change would be worse than none: tokens checked by the old issuer, or two stores in use.
        let lasting =
            |config: &Config| format!("{:?}", (&config.http, &config.store, &config.telemetry));
        if lasting(&planner.config) != lasting(&loaded.gate.planner.config) {
            return Err(ConfigError(
                "[http], [state] and [telemetry] change only with a new start".into(),
            )
            .into());
        }
        loaded.gate = setting.gate(
            planner,
            &mut loaded.logs,
            &self.shared,
            self.exporter.as_ref(),
        )?;
        loaded.stamps = before.over(setting.watched(&loaded.gate.planner.config.files));
        (loaded.setting, loaded.config_error) = (setting, None);
        Ok(())
    }

    /// Puts the config in force as it is now saved. If it is broken, the old policy stays, and everyone is told.
    pub fn reload(&self) {
        let loaded = &mut *lock(&self.loaded);
        let (earlier, stamps, setting) = (
            loaded.gate.clone(),
            loaded.stamps.again(),
            loaded.setting.clone(),
        );
        let read = setting
            .check_nothing_is_gone(&earlier.planner.config)
            .and_then(|()| setting.config());
        let reloaded = match read {
            // The stamps in force stay as they are, so the files are read again at the next look.
            Ok(config)
                if is_unfinished(&earlier.planner.config, &loaded.stamps, &config, &stamps) =>
            {
                return;
            }
            Ok(config) => self
                .load(loaded, setting, config, stamps.clone())
                .map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let Err(why) = reloaded else {
            let waits = earlier.planner.config.limits.fixed_at_transport_start()
                != loaded.gate.planner.config.limits.fixed_at_transport_start();
            let but = if waits {
                ", but its limits on clients apply only from the next start"
            } else {
                ""
            };
            return say(format!("the config has changed, and is now in force{but}"));
        };
        let why = Redactor::new(earlier.planner.config.secrets.clone())
            .redact_text(&why)
            .into_owned();
        if loaded.config_error.as_ref() == Some(&why) && loaded.stamps == stamps {
            return;
        }
        let notice =
            format!("the changed config cannot be used, so the old policy stays in force: {why}");
        say(&notice);
        earlier.log.note("refused_reload", &json!({"reason": why}));
        let message = json!({"level": "error", "logger": "ravenclaws", "data": notice}).into();
        let residents = self.shared.clients.residents();
        for peer in residents
            .iter()
            .filter(|it| it.caller.principal.is_local())
            .flat_map(|resident| &resident.peer)
        {
            peer.channel.notify("notifications/message", &message);
        }
        (loaded.stamps, loaded.config_error) = (stamps, Some(why));
    }

    pub fn adopt_root(&self, root: PathBuf) {
        let loaded = &mut *lock(&self.loaded);
        let config = &loaded.gate.planner.config;
        if config.unchosen_workdir.is_none()
            && root.canonicalize().is_ok_and(|root| root == config.workdir)
        {
            return;
        }
        let options = Options {
            root: Some(root),
            ..loaded.setting.options.clone()
        };
        let setting = Setting {
            options,
            ..loaded.setting.clone()
        };
        let adopted = match setting.config_once_saved() {
            Ok((config, before)) => self.load(loaded, setting, config, before),
            Err(error) => Err(error.into()),
        };
        if let Err(error) = adopted {
            say(format!("the client's root cannot be the workdir: {error}"));
        }
    }

    /// Ends the servers, and seals the log.
    pub async fn stop(&self) -> Result<(), LogError> {
        self.shared.shut_down().await;
        lock(&self.loaded).setting.scratch.remove();
        if let Some(exporter) = &self.exporter
            && !exporter.is_connected().await
            && let Some(ticket) = self.admit_export(exporter).await
        {
            exporter.connect(&ticket).await;
        }
        let logs = lock(&self.loaded).logs.clone();
        for log in logs {
            log.seal().await?;
        }
        if let Some(exporter) = &self.exporter {
            exporter.finish().await;
        }
        Ok(())
    }

    async fn admit_export(&self, exporter: &Exporter) -> Option<Ticket<Url>> {
        let details = json!({"telemetry": true, "url": exporter.origin()});
        self.gate()
            .launcher
            .endpoint(LaunchKind::Telemetry, exporter.url().clone(), details)
            .await
            .ok()
    }

    /// Sends telemetry, if that is configured. It waits while its start cannot be logged.
    pub async fn export(&self) -> std::convert::Infallible {
        while let Some(exporter) = &self.exporter {
            match self.admit_export(exporter).await {
                Some(ticket) => return exporter.run(&ticket).await,
                None => tokio::time::sleep(std::time::Duration::from_secs(5)).await,
            }
        }
        std::future::pending().await
    }
}
