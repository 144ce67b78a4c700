//! Writes messages and `tracing` events to stderr, as `-v` and `RAVENCLAWS_LOG` choose.
//!
//! Events of other crates are never shown, whatever the filter, because nothing has redacted them.
//! Hidden characters are escaped, and a full or closed stderr never stops the work.

use std::env;
use std::fmt::{Debug, Display, Write as _};
use std::io::{self, Write as _};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ravenclaws_protocol::text::printable;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{Directive, EnvFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry;
use tracing_subscriber::util::SubscriberInitExt;

const FILTER_VARIABLE: &str = "RAVENCLAWS_LOG";
/// The target of every event of our crates begins with this.
const OUR_TARGETS: &str = "ravenclaws";
const DEFAULT_LEVEL: Level = Level::INFO;

/// Sets up the reporting of events for this process. `RAVENCLAWS_LOG` wins over `verbose`.
pub fn install(verbose: bool) {
    let directives = env::var_os(FILTER_VARIABLE).unwrap_or_default();
    if directives.is_empty() {
        // `Targets` alone is cheaper to build than an `EnvFilter`, and every start pays for it.
        let level = if verbose { Level::DEBUG } else { DEFAULT_LEVEL };
        registry().with(only_ours(level)).with(StderrLayer).init();
        return;
    }

    // An event must pass both filters, so no directive can let another crate's events through.
    registry()
        .with(only_ours(Level::TRACE))
        .with(parse_filter(&directives.to_string_lossy()))
        .with(StderrLayer)
        .init();
}

/// Writes `ravenclaws: MESSAGE` to stderr, whatever the filter.
///
/// This is for a command's final error, and for what a person must read in order to act or to
/// answer a question. Everything else is a `tracing` event.
pub fn print_message(message: impl Display) {
    let line = format!("ravenclaws: {}\n", printable(&message.to_string()));
    let stderr = io::stderr();

    // A pipe that polls as writable takes this many bytes without blocking.
    for chunk in line.as_bytes().chunks(libc::PIPE_BUF) {
        let mut descriptors = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        let is_full = poll(&mut descriptors, PollTimeout::ZERO) == Ok(0);
        if !is_full {
            let _ = (&stderr).write_all(chunk);
        }
    }
}

fn only_ours(level: Level) -> Targets {
    Targets::new().with_target(OUR_TARGETS, level)
}

/// Lays comma-separated directives over the default, and warns of each that cannot be parsed.
fn parse_filter(directives: &str) -> EnvFilter {
    // The default names no target, so that a bare level such as `debug` replaces it.
    let mut filter = EnvFilter::default().add_directive(DEFAULT_LEVEL.into());
    for text in directives.split(',').map(str::trim) {
        if text.is_empty() {
            continue;
        }
        match text.parse::<Directive>() {
            Ok(directive) => filter = filter.add_directive(directive),
            Err(_) => print_message(format_args!(
                "warning: `{text}` in {FILTER_VARIABLE} cannot be read, and is ignored; \
                 write it like `debug` or `ravenclaws::frames=debug`"
            )),
        }
    }
    filter
}

struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let text = text_of(event);
        let metadata = event.metadata();
        match *metadata.level() {
            Level::DEBUG => print_message(detail_line("debug", metadata.target(), &text)),
            Level::TRACE => print_message(detail_line("trace", metadata.target(), &text)),
            _ => print_message(text),
        }
    }
}

/// The event's message, followed by any other fields.
fn text_of(event: &Event<'_>) -> String {
    let mut text = String::new();
    event.record(&mut |field: &Field, value: &dyn Debug| {
        let _ = match field.name() {
            "message" => write!(text, "{value:?}"),
            name => write!(text, " {name}={value:?}"),
        };
    });
    text
}

/// Newlines are escaped, so that text from a client or a server cannot pass for a line of ours.
fn detail_line(level: &str, target: &str, text: &str) -> String {
    let topic = target.strip_prefix("ravenclaws::").unwrap_or(target);
    format!("{level} {topic}: {}", text.replace('\n', "\\n"))
}

#[cfg(test)]
mod tests {
    use tracing::enabled;
    use tracing::subscriber::with_default;

    use super::*;

    #[test]
    fn a_debug_event_is_one_line_that_names_its_topic() {
        let line = detail_line("debug", "ravenclaws::frames", "a\nb");
        assert_eq!(line, r"debug frames: a\nb");
    }

    #[test]
    fn directives_add_to_the_default_and_never_show_other_crates() {
        let subscriber = registry()
            .with(only_ours(Level::TRACE))
            .with(parse_filter("ravenclaws::decisions=debug, hyper=trace"));
        with_default(subscriber, || {
            assert!(enabled!(target: "ravenclaws::decisions", Level::DEBUG));
            assert!(enabled!(target: "ravenclaws_gateway::servers", Level::INFO));
            assert!(!enabled!(target: "ravenclaws::frames", Level::DEBUG));
            assert!(!enabled!(target: "hyper", Level::ERROR));
        });
    }
}
