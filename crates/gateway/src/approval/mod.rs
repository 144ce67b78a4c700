//! What people are asked, and what they have answered. All of it is in the state, which no tool can reach,
//! under names that only the holder of its key can work out.

mod form;
mod token;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

pub use form::{KEY, ask_terminal, can_show_form, form, is_form, read_form, tell_terminal};
use hmac::{Hmac, KeyInit, Mac};
use ravenclaws_protocol::random;
use ravenclaws_protocol::text::{printable, truncate};
use ravenclaws_store::State;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
pub use token::{Step, Token};

const SECRET: &str = "approvals/key";
const WAITING: &str = "approvals/waiting";
const ANSWERS: &str = "approvals/answers";
/// By the id of a call, the id of its question: while that waits, and once it has been answered with a no.
const ASKED: &str = "approvals/asked";
const REFUSED: &str = "approvals/refused";
/// Lasts as long as any entry in those two folders, so that most calls need not look there.
const RECENT: &str = "approvals/recent";
const ALWAYS: &str = "approvals/always";
const FORMAT: u32 = 1;
/// Past this, the one that would expire first makes room.
const MAX_WAITING: usize = 256;
const SHOWN_BYTES: usize = 256 * 1024;
const ID_DIGITS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// This call
    Once,
    /// Its tool, with any arguments, until the client's run ends
    Run,
    /// Its tool, with any arguments, until that is revoked or the tool changes
    Always,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Client,
    Terminal,
    Command,
    Console,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    /// `None` is a no.
    pub scope: Option<Scope>,
    pub by: String,
    pub via: Via,
}

/// One tool, for one principal and project: what `run` and `always` cover.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalKey {
    pub id: String,
    pub tool: String,
    pub principal: String,
    pub project: String,
    /// Differs once the tool has changed. A built-in tool has none.
    pub pin: String,
}

#[derive(Serialize, Deserialize)]
pub struct Standing {
    format: u32,
    #[serde(flatten)]
    pub cover: ApprovalKey,
    pub by: String,
    pub time: String,
}

/// A call that a person is asked about.
#[derive(Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub id: String,
    /// Stands for the call alone, whereas `id` also depends on why the policy asks about it.
    #[serde(default)]
    pub call: String,
    pub time: String,
    pub cover: ApprovalKey,
    pub client: String,
    pub reasons: Vec<String>,
    /// Whether it is asked again whatever the scope.
    pub recurs: bool,
    pub preview: String,
    /// How long it waits, and then its answer.
    pub life_secs: u64,
}

impl Answer {
    pub fn is_no(&self) -> bool {
        self.scope.is_none()
    }

    pub fn giver(&self) -> String {
        format!(
            "{} {}",
            self.by,
            [
                "in the client",
                "at the terminal",
                "with `ravenclaws approvals`",
                "in the console"
            ][self.via as usize]
        )
    }

    /// The members of an `approval` record.
    pub fn record(&self, id: &str) -> serde_json::Value {
        let answer = if self.scope.is_some() {
            "approved"
        } else {
            "denied"
        };
        serde_json::json!({"id": id, "answer": answer, "scope": self.scope, "by": self.by, "via": self.via})
    }
}

impl ApprovalRequest {
    pub fn bounded(preview: String) -> String {
        match preview.len().saturating_sub(SHOWN_BYTES) {
            0 => preview,
            more => format!(
                "{}\nNOT SHOWN: {more} more bytes, which are approved too.\n",
                truncate(&preview, SHOWN_BYTES)
            ),
        }
    }

    /// The question, as every channel puts it.
    pub fn text(&self) -> String {
        let line = |text: &str| text.replace('\n', "\\n");
        let ApprovalKey {
            tool,
            principal,
            project,
            ..
        } = &self.cover;
        let reasons: String = self
            .reasons
            .iter()
            .map(|reason| format!("    {}\n", line(reason)))
            .collect();
        let heading = format!("ravenclaws: may `{tool}` run for {principal} in {project}?");
        let note = if self.recurs {
            "Such a call asks each time, whatever the scope.\n"
        } else {
            ""
        };
        printable(&format!(
            "{}\nIt asks because:\n{reasons}{note}{}",
            line(&heading),
            self.preview
        ))
    }
}

pub struct Approvals {
    state: State,
    keyed: OnceLock<Hmac<Sha256>>,
}

/// No other text may become a part of an entry's name.
fn entry(folder: &str, id: &str) -> String {
    format!(
        "{folder}/{}",
        if id.len() == ID_DIGITS && hex::decode(id).is_ok() {
            id
        } else {
            "none"
        }
    )
}

impl Approvals {
    pub fn new(state: &State) -> Self {
        Self {
            state: state.clone(),
            keyed: OnceLock::new(),
        }
    }

    fn keyed(&self) -> io::Result<Hmac<Sha256>> {
        if let Some(keyed) = self.keyed.get() {
            return Ok(keyed.clone());
        }
        if self.state.read(SECRET)?.is_none() {
            self.state
                .write(SECRET, &hex::encode(random::<32>()?), false)?;
        }
        let secret = self
            .state
            .read(SECRET)?
            .and_then(|text| hex::decode(text.trim()).ok());
        let damaged = || {
            io::Error::other(format!(
                "{} is damaged; remove it",
                self.state.path(SECRET).display()
            ))
        };
        let secret = secret
            .filter(|secret| secret.len() == 32)
            .ok_or_else(damaged)?;
        let keyed = Hmac::new_from_slice(&secret).map_err(io::Error::other)?;
        // A store that was emptied gets a new key, which every replica must then use.
        Ok(if self.state.is_shared() {
            keyed
        } else {
            self.keyed.get_or_init(|| keyed).clone()
        })
    }

    fn mac(&self, parts: &[&str]) -> io::Result<Hmac<Sha256>> {
        let add = |mac: Hmac<Sha256>, part: &&str| {
            mac.chain_update(part.len().to_be_bytes())
                .chain_update(part)
        };
        Ok(parts.iter().fold(self.keyed()?, add))
    }

    pub fn digest(&self, parts: &[&str]) -> io::Result<String> {
        Ok(hex::encode(self.mac(parts)?.finalize().into_bytes()))
    }

    /// A digest that is short enough to type.
    pub fn id(&self, parts: &[&str]) -> io::Result<String> {
        Ok(self.digest(parts)?[..ID_DIGITS].into())
    }

    fn make_room(&self, folder: &str) -> io::Result<()> {
        let others = self.state.sweep(folder)?;
        if others.len() >= MAX_WAITING
            && let Some(oldest) = others.iter().min_by_key(|name| self.state.time_left(name))
        {
            self.state.remove(oldest)?;
        }
        Ok(())
    }

    /// Lets the call find its question again, even under a policy that would not ask.
    fn index(&self, folder: &str, petition: &ApprovalRequest) -> io::Result<()> {
        let life = Duration::from_secs(petition.life_secs);
        self.make_room(folder)?;
        self.state
            .keep(&entry(folder, &petition.call), &petition.id, life, true)?;
        let longest = life.max(self.state.time_left(RECENT).unwrap_or_default());
        self.state.keep(RECENT, &(), longest, true).map(drop)
    }

    pub fn post(&self, petition: &ApprovalRequest) -> io::Result<()> {
        self.index(ASKED, petition)?;
        self.make_room(WAITING)?;
        self.state
            .keep(
                &entry(WAITING, &petition.id),
                petition,
                Duration::from_secs(petition.life_secs),
                true,
            )
            .map(drop)
    }

    /// If not, no call has a question that waits or was refused.
    pub fn has_recent_questions(&self) -> bool {
        self.state.time_left(RECENT).is_some()
    }

    /// The id of the question about this call that was answered with a no. Only one call gets it.
    pub fn take_refused(&self, call: &str) -> io::Result<Option<String>> {
        self.state.take(&entry(REFUSED, call))
    }

    /// The id of the last question about this call.
    pub fn take_asked(&self, call: &str) -> io::Result<Option<String>> {
        self.state.take(&entry(ASKED, call))
    }

    pub fn withdraw(&self, id: &str) -> io::Result<()> {
        self.state.remove(&entry(WAITING, id))
    }

    pub fn petition(&self, id: &str) -> io::Result<Option<ApprovalRequest>> {
        self.state.peek(&entry(WAITING, id))
    }

    /// Oldest first.
    pub fn waiting(&self) -> io::Result<Vec<ApprovalRequest>> {
        let read = self
            .state
            .sweep(WAITING)?
            .into_iter()
            .filter_map(|name| self.state.peek(&name).transpose());
        let mut all: Vec<ApprovalRequest> = read.collect::<io::Result<_>>()?;
        all.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(all)
    }

    /// Leaves an answer for the call, which may still wait or may come again. A yes never replaces another answer.
    pub fn leave(&self, petition: &ApprovalRequest, answer: &Answer) -> io::Result<()> {
        let life = Duration::from_secs(petition.life_secs);
        self.state.sweep(ANSWERS)?;
        self.withdraw(&petition.id)?;
        if !self
            .state
            .keep(&entry(ANSWERS, &petition.id), answer, life, answer.is_no())?
        {
            return Err(io::Error::other(
                "someone else has just answered this call, and that answer stands",
            ));
        }
        if answer.is_no() {
            self.index(REFUSED, petition)
        } else {
            Ok(())
        }
    }

    /// The no that was left for a question. A yes stays where it is.
    pub fn take_no(&self, id: &str) -> io::Result<Option<Answer>> {
        match self.state.peek::<Answer>(&entry(ANSWERS, id))? {
            Some(answer) if answer.is_no() => self.take_answer(id),
            _ => Ok(None),
        }
    }

    pub fn is_answered(&self, id: &str) -> bool {
        self.state.time_left(&entry(ANSWERS, id)).is_some()
    }

    /// Only one call gets it.
    pub fn take_answer(&self, id: &str) -> io::Result<Option<Answer>> {
        self.state.take(&entry(ANSWERS, id))
    }

    pub fn grant(&self, cover: &ApprovalKey, by: &str, time: String) -> io::Result<()> {
        let standing = Standing {
            format: FORMAT,
            cover: cover.clone(),
            by: by.into(),
            time,
        };
        self.state.write(
            &entry(ALWAYS, &cover.id),
            &serde_json::to_string(&standing)?,
            true,
        )
    }

    /// One that was given before the tool changed lapses here.
    pub fn standing(&self, cover: &ApprovalKey) -> io::Result<Option<Standing>> {
        match self
            .state
            .read_json::<Standing>(&entry(ALWAYS, &cover.id))?
        {
            Some(standing) if standing.cover.pin != cover.pin => {
                self.revoke(&cover.id).map(|()| None)
            }
            standing => Ok(standing.filter(|standing| standing.format == FORMAT)),
        }
    }

    pub fn all_standing(&self) -> io::Result<Vec<Standing>> {
        self.state
            .names(ALWAYS)?
            .iter()
            .filter_map(|name| self.state.read_json(name).transpose())
            .collect()
    }

    /// Removes a principal's questions, and what is approved for it for always.
    pub fn forget(&self, principal: &str) -> io::Result<()> {
        for standing in self.all_standing()? {
            if standing.cover.principal == principal {
                self.revoke(&standing.cover.id)?;
            }
        }
        for petition in self.waiting()? {
            if petition.cover.principal == principal {
                self.withdraw(&petition.id)?;
            }
        }
        Ok(())
    }

    pub fn revoke(&self, id: &str) -> io::Result<()> {
        self.state.remove(&entry(ALWAYS, id))
    }
}
