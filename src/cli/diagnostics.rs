//! Writes messages and `tracing` events to stderr, as `-v` and `RAVENCLAWS_LOG` choose.
//!
//! A filter can only add to the ordinary messages, so it hides no warning. Events of other crates
//! are never shown, whatever the filter, because nothing has redacted them.
//! Hidden characters are escaped, and a full or closed stderr never stops the work.

use std::env;
use std::fmt::{Debug, Display, Write as _};
use std::io::{self, Write as _};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ravenclaws_gateway::diagnostics::TARGETS;
use ravenclaws_protocol::text::printable;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry;
use tracing_subscriber::util::SubscriberInitExt;

const FILTER_VARIABLE: &str = "RAVENCLAWS_LOG";
/// The target of every event of our crates begins with this.
const OUR_TARGETS: &str = "ravenclaws";
/// Events up to this level are ordinary messages, and those beyond it are diagnostics.
const MESSAGE_LEVEL: Level = Level::INFO;

/// Sets up the reporting of events for this process.
pub fn install(verbose: bool) {
    let directives = env::var_os(FILTER_VARIABLE).unwrap_or_default();
    subscriber(&directives.to_string_lossy(), verbose).init();
}

/// The `directives` win over `verbose`, if any of them can be used.
fn subscriber(directives: &str, verbose: bool) -> impl Subscriber {
    let chosen = match parse_filter(directives) {
        Some(chosen) => chosen,
        None if verbose => only_ours(Level::DEBUG),
        None => Targets::new(),
    };
    let mut filter = only_ours(MESSAGE_LEVEL);
    for target in TARGETS {
        if chosen.would_enable(target, &Level::DEBUG) {
            filter = filter.with_target(target, Level::DEBUG);
        }
    }
    registry().with(filter).with(StderrLayer)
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

/// The filter of those comma-separated directives that can be used, if there are any. Each other
/// one gets a warning.
fn parse_filter(directives: &str) -> Option<Targets> {
    let mut usable = Vec::new();
    for directive in directives.split(',').map(str::trim) {
        if is_usable(directive) {
            usable.push(directive);
        } else if !directive.is_empty() {
            print_message(format_args!(
                "warning: `{directive}` in {FILTER_VARIABLE} is ignored; write `debug`, or \
                 `TARGET=debug` for one of {}",
                TARGETS.join(", ")
            ));
        }
    }
    if usable.is_empty() {
        return None;
    }
    usable.join(",").parse().ok()
}

/// Whether a directive is a level's name, or is about one of our targets.
fn is_usable(directive: &str) -> bool {
    // A number would be read as a level, and `1` as the one that shows least.
    if !directive.starts_with(char::is_alphabetic) {
        return false;
    }
    let Ok(filter) = directive.parse::<Targets>() else {
        return false;
    };
    filter
        .iter()
        .all(|(target, _)| target == OUR_TARGETS || TARGETS.contains(&target))
}

struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let text = text_of(event);
        let metadata = event.metadata();
        if *metadata.level() == Level::DEBUG {
            print_message(debug_line(metadata.target(), &text));
        } else {
            print_message(text);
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
fn debug_line(target: &str, text: &str) -> String {
    let topic = target.strip_prefix("ravenclaws::").unwrap_or(target);
    format!("debug {topic}: {}", text.replace('\n', "\\n"))
}

#[cfg(test)]
mod tests {
    use tracing::enabled;
    use tracing::subscriber::with_default;

    use super::*;

    #[test]
    fn a_debug_event_is_one_line_that_names_its_topic() {
        let line = debug_line("ravenclaws::frames", "a\nb");
        assert_eq!(line, r"debug frames: a\nb");
    }

    #[test]
    fn directives_add_to_the_default_and_never_show_other_crates() {
        let subscriber = subscriber("ravenclaws::decisions=debug, hyper=trace", true);
        with_default(subscriber, || {
            assert!(enabled!(target: "ravenclaws::decisions", Level::DEBUG));
            assert!(enabled!(target: "ravenclaws_gateway::servers", Level::INFO));
            assert!(!enabled!(target: "ravenclaws::frames", Level::DEBUG));
            assert!(!enabled!(target: "hyper", Level::ERROR));
        });
    }
}
