//! Prints the library's `tracing` events, for programs that have no subscriber of their own.
//!
//! It takes no lock and no thread-local storage, unlike `tracing-subscriber`: events also come from forked children and
//! from exit handlers.

mod rate;
mod settings;

use std::fmt::{self, Write as _};

use process_sync::PerProcess;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use self::rate::RateLimits;
pub(crate) use self::settings::LEVEL_VARIABLE;
use self::settings::Settings;

/// Prints this library's warnings and out-of-memory reports from now on, as the adapter and the command do.
///
/// `ZECTX_LOG` and `UR_LOG_LEVEL_ZERO` choose the level and the destination, which is standard error by default. Each
/// message is also given to `copy_to`, which may be called under the library's locks and so must not call it.
///
/// This sets the global `tracing` subscriber, and says whether it could. A program that has one gets the events there.
pub fn print_messages(copy_to: fn(&Metadata<'_>, &str)) -> bool {
    tracing::subscriber::set_global_default(Printer { limits: RateLimits::new(), copy_to }).is_ok()
}

fn settings() -> &'static Settings {
    static SETTINGS: PerProcess<Settings> = PerProcess::new();
    SETTINGS.get_or_init(Settings::from_env)
}

/// Warns the user of something that no caller hears of, whether or not anything subscribes to events.
pub(crate) fn announce(text: fmt::Arguments<'_>) {
    if settings().level >= Level::WARN {
        settings().print(&format!("zectx: {text}"));
    }
}

struct Printer {
    limits: RateLimits,
    copy_to: fn(&Metadata<'_>, &str),
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && settings().level >= *metadata.level()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(settings().level)
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        // Whoever asks for the lower levels wants all of it.
        let is_limited = settings().level <= Level::WARN;
        let Some(left_out) = (if is_limited { self.limits.admit(metadata) } else { Some(0) }) else { return };
        let mut text = String::from("zectx: ");
        if *metadata.level() != Level::ERROR {
            text += &format!("{}: ", settings::name_of(*metadata.level()));
        }
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // A string takes anything.
            _ = if field.name() == "message" {
                write!(text, "{value:?}")
            } else {
                write!(text, "; {field}: {value:?}")
            };
        });
        if left_out > 0 {
            text += &format!("\n  ({left_out} more like this were not shown)");
        }
        settings().print(&text);
        (self.copy_to)(metadata, &text);
    }

    // It enables no spans.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
