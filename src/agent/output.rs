//! Standard output, written from a thread of its own, so that a reader who stalls holds up no signal, pause or call.
//!
//! The agent waits for it after each turn, so no more than one turn's output is ever queued.

use std::io::Write;
use std::sync::mpsc;

use tokio::sync::oneshot;

enum Order {
    Write(String),
    Confirm(oneshot::Sender<Result<(), String>>),
}

pub struct Output(mpsc::Sender<Order>);

impl Output {
    pub fn new() -> Self {
        let (sender, orders) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut out, mut so_far) = (std::io::stdout(), Ok(()));
            for order in orders {
                match order {
                    Order::Write(text) => {
                        let mut write =
                            || out.write_all(text.as_bytes()).and_then(|()| out.flush());
                        so_far = so_far.and_then(|()| write().map_err(|error| error.to_string()));
                    }
                    Order::Confirm(waiter) => drop(waiter.send(so_far.clone())),
                }
            }
        });
        Self(sender)
    }

    pub fn write(&self, text: String) {
        let _ = self.0.send(Order::Write(text));
    }

    pub async fn flushed(&self) -> Result<(), String> {
        let (waiter, confirmation) = oneshot::channel();
        let _ = self.0.send(Order::Confirm(waiter));
        confirmation
            .await
            .unwrap_or(Ok(()))
            .map_err(|why| format!("standard output cannot be written: {why}"))
    }
}
