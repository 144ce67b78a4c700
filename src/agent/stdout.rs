//! Writes standard output from a separate thread, so that a reader who stalls cannot hold up a
//! signal, a pause or a call.
//!
//! The queue has no bound. The agent waits for it to drain after each turn, so it never holds more
//! than one turn's output.

use std::io::{self, Stdout, Write};
use std::sync::mpsc;
use std::thread;

use tokio::sync::oneshot;

enum WriterCommand {
    Write(String),
    /// Asks for the first write error so far, once all earlier commands are done.
    Flush(oneshot::Sender<Option<String>>),
}

/// A handle to the thread that writes standard output.
pub struct StdoutWriter {
    commands: mpsc::Sender<WriterCommand>,
}

impl StdoutWriter {
    /// Starts the thread, which ends when this handle is dropped.
    pub fn spawn() -> Self {
        let (commands, receiver) = mpsc::channel();
        thread::spawn(move || run_writer(receiver));
        Self { commands }
    }

    /// Queues `text` without blocking. After a write has failed, all further text is discarded.
    pub fn write(&self, text: String) {
        let _ = self.commands.send(WriterCommand::Write(text));
    }

    /// Waits until all queued text is written. Fails if any write so far has failed.
    pub async fn flushed(&self) -> Result<(), String> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.commands.send(WriterCommand::Flush(sender));
        match receiver.await {
            Ok(Some(error)) => Err(format!("standard output cannot be written: {error}")),
            Ok(None) | Err(_) => Ok(()),
        }
    }
}

fn run_writer(commands: mpsc::Receiver<WriterCommand>) {
    let mut stdout = io::stdout();
    let mut first_error = None;
    for command in commands {
        match command {
            WriterCommand::Write(text) => {
                if first_error.is_none()
                    && let Err(error) = write_and_flush(&mut stdout, &text)
                {
                    first_error = Some(error.to_string());
                }
            }
            WriterCommand::Flush(waiter) => {
                let _ = waiter.send(first_error.clone());
            }
        }
    }
}

fn write_and_flush(stdout: &mut Stdout, text: &str) -> io::Result<()> {
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
