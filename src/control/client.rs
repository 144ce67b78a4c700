//! Sends a request to the running instances. Everything here blocks.

use std::fs::{self, DirEntry, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use ravenclaws_store::StateFolder;
use ravenclaws_sys::files::descriptor_path;

use super::{ControlRequest, EXCHANGE_TIMEOUT, InstanceStatus, SOCKET_FOLDER};

const MAX_REPLY_BYTES: u64 = 64 << 20;
/// A socket is made a moment before it listens, so a younger one is never taken for stale.
const MIN_STALE_AGE: Duration = Duration::from_secs(5);

/// Sends `request` to every running instance, and returns the status of each one that it selects.
/// An instance that does not answer is an error in the list.
pub fn ask_all(
    state: &StateFolder,
    request: &ControlRequest,
) -> io::Result<Vec<io::Result<InstanceStatus>>> {
    let streams = connect_to_all(&state.path(SOCKET_FOLDER))?;
    let line = format!("{}\n", serde_json::to_string(request)?);

    // Every request is sent before any reply is read, so that the instances work at the same time.
    let sent: Vec<_> = streams
        .into_iter()
        .map(|stream| send(stream, &line))
        .collect();

    let mut answers = Vec::new();
    for stream in sent {
        match stream.and_then(read_reply) {
            Ok(Some(status)) => answers.push(Ok(status)),
            Ok(None) => {}
            Err(error) => answers.push(Err(error)),
        }
    }
    Ok(answers)
}

fn send(mut stream: UnixStream, line: &str) -> io::Result<UnixStream> {
    stream.write_all(line.as_bytes())?;
    Ok(stream)
}

/// Returns `None` if the request did not select this instance.
fn read_reply(stream: UnixStream) -> io::Result<Option<InstanceStatus>> {
    stream.set_read_timeout(Some(EXCHANGE_TIMEOUT))?;
    let mut reply = String::new();
    BufReader::new(stream.take(MAX_REPLY_BYTES)).read_line(&mut reply)?;
    Ok(serde_json::from_str(&reply)?)
}

/// Connects to each socket in `folder`, and removes the sockets of instances that were killed.
pub(super) fn connect_to_all(folder: &Path) -> io::Result<Vec<UnixStream>> {
    let handle = match File::open(folder) {
        Ok(handle) => handle,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };

    let mut streams = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let connection = UnixStream::connect(descriptor_path(&handle).join(entry.file_name()));
        let is_old = age_of(&entry).is_some_and(|age| age > MIN_STALE_AGE);
        match connection {
            Ok(stream) => streams.push(stream),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && is_old => {
                let _ = fs::remove_file(entry.path());
            }
            Err(_) => {}
        }
    }
    Ok(streams)
}

fn age_of(entry: &DirEntry) -> Option<Duration> {
    let modified = entry.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}
