//! What the page can ask for. It does what the commands do, in the same way.

use std::error::Error;
use std::time::Duration;

use ravenclaws_audit::{LogIntegrity, RecordPosition, SigningKeys, verify_as_owner};
use ravenclaws_gateway::access::{Grant, Grants};
use ravenclaws_gateway::approval::{ApprovalScope, Approvals, Via};
use ravenclaws_gateway::components;
use ravenclaws_gateway::pins::HeldChange;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Console;
use crate::control::{Account, Command, Request};
use crate::setup::ConfigChange;
use crate::{admin as oversight, control};

/// A running instance signs what it has written within this.
const SEAL_WAIT: Duration = Duration::from_millis(300);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", tag = "do")]
pub enum Action {
    /// Everything but the calls that have not changed since this `version`.
    Look {
        version: u64,
    },
    Call {
        seq: u64,
    },
    Verify,
    Answer {
        id: String,
        scope: Option<ApprovalScope>,
    },
    Revoke {
        id: String,
    },
    Accept {
        id: String,
    },
    Pause {
        paused: bool,
    },
    Retry {
        pid: u32,
        server: String,
    },
    Edit {
        pid: u32,
        edit: ConfigChange,
    },
    Connect {
        pid: u32,
        server: String,
    },
    /// The owner's code, for an app's approval page.
    Code,
    Dismiss {
        id: String,
    },
}

type Done = Result<Value, Box<dyn Error>>;

impl Console {
    pub(super) fn act(&self, action: Action) -> Result<Value, String> {
        self.carry_out(action).map_err(|error| error.to_string())
    }

    fn carry_out(&self, action: Action) -> Done {
        let setting = &self.setting;
        Ok(match action {
            Action::Look { version } => self.look(version)?,
            Action::Call { seq } => {
                let mut call = self
                    .activity
                    .call(seq)
                    .ok_or("that call is no longer held here; see `ravenclaws audit show`")?;
                let at = RecordPosition {
                    origin: self.activity.log.origin()?.unwrap_or_default(),
                    seq,
                };
                call["component"] = json!(components::kept(&setting.state, &at));
                call
            }
            Action::Verify => self.verify()?,
            Action::Answer { id, scope } => oversight::answer(
                setting,
                &oversight::waiting(setting, &id)?,
                scope,
                Via::Console,
            )?,
            Action::Revoke { id } => oversight::revoke(setting, &id, Via::Console)?,
            Action::Accept { id } => {
                let change = crate::admin::block_on(HeldChange::all(&setting.store()?))?
                    .into_iter()
                    .find(|change| change.id == id);
                json!(oversight::accept_pins(
                    setting,
                    &[&change.ok_or("it is no longer held, or has changed again")?]
                )?)
            }
            Action::Pause { paused } => {
                json!({"notes": Vec::from_iter(oversight::pause(setting, paused, Via::Console)?.warning)})
            }
            Action::Retry { pid, server } => {
                json!(self.ask(pid, Command::Retry(Some(server)))?.servers)
            }
            Action::Connect { pid, server } => {
                json!({"url": self.ask(pid, Command::Login(server))?.edited.transpose()?.and_then(|mut it| it.pop())})
            }
            Action::Code => {
                json!({"notes": [crate::admin::block_on(Grants(&setting.store()?).new_owner_code())?]})
            }
            Action::Dismiss { id } => oversight::revoke_access(setting, &id)?,
            Action::Edit { pid, edit } => {
                json!({"notes": self.ask(pid, Command::Edit(edit))?.edited.transpose()?})
            }
        })
    }

    fn ask(&self, pid: u32, command: Command) -> Result<Account, Box<dyn Error>> {
        let answers = control::ask_all(
            &self.setting.state,
            &Request {
                pid: Some(pid),
                ..Request::to_all(command)
            },
        )?;
        Ok(answers
            .into_iter()
            .flatten()
            .next()
            .ok_or("that instance has ended, or did not answer")?)
    }

    fn look(&self, version: u64) -> Done {
        let (state, store) = (&self.setting.state, self.setting.store()?);
        let approvals = Approvals::new(&store);
        let request = Request {
            configs: self.setting.named_configs(),
            ..Request::to_all(Command::Survey)
        };
        let mut instances: Vec<Account> = control::ask_all(state, &request)?
            .into_iter()
            .flatten()
            .collect();
        instances.sort_by_key(|account| account.pid);
        Ok(json!({
            "paused": oversight::is_paused(&ravenclaws_store::Store::local(state)) || oversight::is_paused(&store),
            "log": self.activity.log.path.to_string_lossy(),
            "home": self.setting.places.home.to_string_lossy(),
            "instances": instances,
            "waiting": crate::admin::block_on(approvals.waiting())?,
            "always": crate::admin::block_on(approvals.all_standing())?,
            "held": crate::admin::block_on(HeldChange::all(&store))?.iter().map(HeldChange::to_json).collect::<Vec<_>>(),
            "clients": crate::admin::block_on(Grants(&store).all())?.iter().map(Grant::described).collect::<Vec<_>>(),
            "activity": self.activity.since(version),
        }))
    }

    fn verify(&self) -> Done {
        let (state, log) = (&self.setting.state, &self.activity.log);
        let keys = SigningKeys::load(state)?.ok_or("nothing has been logged yet")?;
        let attempt = || verify_as_owner(state, log, &keys.generations[0].verifier, &[]);
        let mut report = attempt()?;
        if matches!(report.verdict, LogIntegrity::UnsignedEnd { .. }) {
            std::thread::sleep(SEAL_WAIT);
            report = attempt()?;
        }
        Ok(json!({"status": json!(report.verdict)["status"], "text": report.describe(log)}))
    }
}
