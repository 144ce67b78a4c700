//! Writes `tracing` events to stderr.

use ravenclaws_protocol::text::say;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

struct Stderr;

impl<S: Subscriber> Layer<S> for Stderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| say(format!("{value:?}")));
    }
}

pub fn install() {
    let ours = Targets::new().with_target("ravenclaws", Level::INFO);
    tracing_subscriber::registry()
        .with(ours)
        .with(Stderr)
        .init();
}
