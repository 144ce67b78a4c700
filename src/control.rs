//! The socket through which `mcp status`, `mcp retry`, `mcp pins`, `pause` and the console reach the running instances.
//!
//! It lies in the state folder, which no jail can reach whatever it is granted. One line goes each way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_gateway::catalog::Entry;
use ravenclaws_gateway::instance::Instance;
use ravenclaws_gateway::login::Account as LoginAccount;
use ravenclaws_gateway::pipeline::{Gate, admit_login};
use ravenclaws_gateway::servers::ServerReport;
use ravenclaws_gateway::transport::{Line, Lines};
use ravenclaws_protocol::text::{say, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Effect, Raw};
use ravenclaws_store::{StateFolder, make_private_folder};
use ravenclaws_sys::files::descriptor_path;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::setup::ConfigChange;

const FOLDER: &str = "running";
/// For one exchange, of which up to ten seconds are spent waiting for servers.
const EXCHANGE_WAIT: Duration = Duration::from_secs(15);
const MAX_EXCHANGES: usize = 16;
const REQUEST_BYTES: usize = 1 << 20;
const DESCRIPTION_BYTES: usize = 200;
const REPLY_BYTES: u64 = 64 << 20;
/// A socket that has been deleted is made again within this time.
const SOCKET_CHECKED_EVERY: Duration = Duration::from_millis(200);
/// A socket is made a moment before it listens.
const NEWBORN: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// If any are given, only an instance that uses one of these files takes part.
    pub configs: Vec<PathBuf>,
    /// If it is given, only that process does.
    pub pid: Option<u32>,
    pub command: Command,
}

impl Request {
    pub fn to_all(command: Command) -> Self {
        Self {
            configs: Vec::new(),
            pid: None,
            command,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Status,
    /// That server, or else each that is disconnected.
    Retry(Option<String>),
    /// Look at once whether calls are paused, and answer without waiting for servers.
    Heed,
    /// Look again at pins and logins, and answer in the same way.
    Repin,
    /// The same, with each server's tools.
    Survey,
    Edit(ConfigChange),
    /// Begin the owner's login to that server, and answer with where they must go.
    Login(String),
}

/// A server's tool, as the console shows it.
#[derive(Serialize, Deserialize)]
pub struct Tool {
    server: String,
    name: String,
    description: String,
    /// What holds for it, but for rules with conditions.
    effect: Effect,
}

/// What an instance says of itself.
#[derive(Serialize, Deserialize)]
pub struct Account {
    pub pid: u32,
    /// `stdio`, or its URL.
    pub serving: String,
    /// Where clients on other machines reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    pub workdir: String,
    pub configs: Vec<String>,
    /// Why its config, as now saved, is not in force.
    pub config_error: Option<String>,
    pub paused: bool,
    pub servers: Vec<ServerReport>,
    #[serde(default)]
    pub log: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// What came of an edit or a login: notes or an address, or why it was not made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Result<Vec<String>, String>>,
}

impl Account {
    /// Taken once no server is starting.
    pub async fn of(instance: &Instance, serving: &str) -> Self {
        instance.gate().servers.wait_for_all().await;
        Self::now(instance, serving).await
    }

    async fn now(instance: &Instance, serving: &str) -> Self {
        let gate = instance.gate();
        let config = &gate.planner.config;
        Self {
            pid: std::process::id(),
            serving: serving.into(),
            remote: instance.shared.public_url.get().cloned(),
            workdir: config.workdir.display().to_string(),
            configs: config
                .files
                .iter()
                .map(|file| file.display().to_string())
                .collect(),
            config_error: instance.config_error(),
            paused: gate.shared.pause.is_paused(),
            servers: gate.servers.reports().await,
            log: config.log.display().to_string(),
            tools: Vec::new(),
            edited: None,
        }
    }
}

async fn log_in(instance: &Arc<Instance>, server: &str) -> Result<String, String> {
    let ticket = admit_login(&instance.gate(), server)
        .await
        .map_err(|error| error.to_string())?;
    let (pending, instance, server) = (
        LoginAccount::begin(ticket).await?,
        instance.clone(),
        server.to_owned(),
    );
    let url = pending.url.to_string();
    tokio::spawn(async move {
        pending
            .finish(std::future::pending())
            .await
            .unwrap_or_else(|why| say(format!("the login to `{server}` failed: {why}")));
        let state = instance.setting().state;
        tokio::task::spawn_blocking(move || ask_all(&state, &Request::to_all(Command::Repin)));
    });
    Ok(url)
}

async fn tools_of(gate: &Gate) -> Vec<Tool> {
    let tool = |entry: &Arc<Entry>| {
        let (behind, planner) = (entry.behind()?, &gate.planner);
        let server = &planner.servers[behind.server].policy;
        let definition = Object::or_empty(Some(&Raw::new(entry.definition.clone())));
        Some(Tool {
            server: server.name.clone(),
            name: behind.own.clone(),
            description: truncate(
                &definition.string("description").unwrap_or_default(),
                DESCRIPTION_BYTES,
            )
            .into(),
            effect: planner
                .baseline_decision(behind.subject(&entry.name, server))
                .effect,
        })
    };
    gate.servers
        .catalog()
        .await
        .entries
        .iter()
        .filter_map(tool)
        .collect()
}

/// This instance's socket. Dropping it removes the file.
pub struct Control {
    listener: UnixListener,
    path: PathBuf,
}

fn listen_at(path: &Path) -> io::Result<UnixListener> {
    let folder = path.parent().unwrap_or(path);
    make_private_folder(folder)?;
    // By descriptor, since a socket's address has room for only 107 bytes.
    UnixListener::bind(
        descriptor_path(&File::open(folder)?).join(path.file_name().unwrap_or_default()),
    )
}

impl Control {
    pub fn open(state: &StateFolder, name: &str) -> io::Result<Self> {
        let folder = state.path(FOLDER);
        let path = folder.join(name);
        let listener = listen_at(&path)?;
        std::thread::spawn(move || connect_to_all(&folder).map(drop));
        Ok(Self { listener, path })
    }

    pub async fn serve(&self, instance: &Arc<Instance>, serving: &str) -> std::convert::Infallible {
        let mut exchanges = JoinSet::new();
        let mut renewed = None;
        loop {
            if !self.path.exists() {
                renewed = listen_at(&self.path).ok();
                // A `pause` may have found no socket.
                instance.shared.refresh().await;
            }
            let listener = renewed.as_ref().unwrap_or(&self.listener);
            let Ok(accepted) = tokio::time::timeout(SOCKET_CHECKED_EVERY, listener.accept()).await
            else {
                continue;
            };
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while exchanges.try_join_next().is_some() {}
            let is_ours = stream
                .peer_cred()
                .is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw());
            if is_ours && exchanges.len() < MAX_EXCHANGES {
                exchanges.spawn(tokio::time::timeout(
                    EXCHANGE_WAIT,
                    exchange(stream, instance.clone(), serving.into()),
                ));
            }
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

async fn exchange(
    mut stream: tokio::net::UnixStream,
    instance: Arc<Instance>,
    serving: String,
) -> io::Result<()> {
    let Some(Line::Whole(line)) = Lines::new(&mut stream, REQUEST_BYTES).next().await else {
        return Ok(());
    };
    let Request {
        configs,
        pid,
        command,
    } = serde_json::from_slice(&line)?;
    let is_in_use = |named: &PathBuf| {
        instance
            .gate()
            .planner
            .config
            .files
            .iter()
            .any(|file| ravenclaws_sys::paths::same_file(file, named))
    };
    let mut account = None;
    if (configs.is_empty() || configs.iter().any(is_in_use))
        && pid.is_none_or(|pid| pid == std::process::id())
    {
        instance.shared.refresh().await;
        let (mut tools, mut edited) = Default::default();
        match &command {
            Command::Retry(Some(server)) => instance.shared.retry_server(server),
            Command::Retry(None) => instance.shared.retry_failed_servers(),
            Command::Repin => instance.shared.look_again().await,
            Command::Login(server) => {
                edited = Some(log_in(&instance, server).await.map(|url| vec![url]))
            }
            Command::Survey => tools = tools_of(&instance.gate()).await,
            Command::Edit(edit) => {
                edited = Some(edit.apply(&instance).map_err(|error| error.to_string()))
            }
            Command::Status | Command::Heed => {}
        }
        account = Some(match command {
            Command::Status | Command::Retry(_) => Account::of(&instance, &serving).await,
            _ => Account {
                tools,
                edited,
                ..Account::now(&instance, &serving).await
            },
        });
    }
    stream
        .write_all(format!("{}\n", serde_json::to_string(&account)?).as_bytes())
        .await
}

/// Also removes the sockets of instances that were killed.
fn connect_to_all(folder: &Path) -> io::Result<Vec<UnixStream>> {
    let handle = match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        handle => handle?,
    };
    let streams = std::fs::read_dir(folder)?.flatten().filter_map(|entry| {
        let stream = UnixStream::connect(descriptor_path(&handle).join(entry.file_name()));
        let age = entry
            .metadata()
            .and_then(|about| about.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if stream
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            && age > Some(NEWBORN)
        {
            let _ = std::fs::remove_file(entry.path());
        }
        stream.ok()
    });
    Ok(streams.collect())
}

/// Sends `request` to every running instance at once. One that does not answer is an error among the accounts.
pub fn ask_all(state: &StateFolder, request: &Request) -> io::Result<Vec<io::Result<Account>>> {
    let (streams, line) = (
        connect_to_all(&state.path(FOLDER))?,
        format!("{}\n", serde_json::to_string(request)?),
    );
    let sent: Vec<_> = streams
        .into_iter()
        .map(|mut stream| stream.write_all(line.as_bytes()).map(|()| stream))
        .collect();
    let read = |stream: io::Result<UnixStream>| {
        let (stream, mut reply) = (stream?, String::new());
        stream.set_read_timeout(Some(EXCHANGE_WAIT))?;
        BufReader::new(stream.take(REPLY_BYTES)).read_line(&mut reply)?;
        Ok(serde_json::from_str::<Option<Account>>(&reply)?)
    };
    Ok(sent
        .into_iter()
        .map(read)
        .filter_map(Result::transpose)
        .collect())
}
