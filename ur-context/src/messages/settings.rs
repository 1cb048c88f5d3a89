//! Which messages are printed, and where.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use tracing::Level;
use tracing::level_filters::LevelFilter;

pub(crate) const LEVEL_VARIABLE: &str = "ZECTX_LOG";
/// That of Intel's adapters, such as `level:info;flush:warning;output:file,out.log`.
const URS_VARIABLE: &str = "UR_LOG_LEVEL_ZERO";

const LEVELS: [(&str, LevelFilter); 8] = [
    ("off", LevelFilter::OFF),
    ("quiet", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warning", LevelFilter::WARN),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

pub(super) struct Settings {
    pub(super) level: LevelFilter,
    output: Output,
}

enum Output {
    Stderr,
    Stdout,
    File(File),
}

fn parse_level(text: &str) -> Result<LevelFilter, String> {
    let found = LEVELS.iter().find(|(name, _)| text.trim().eq_ignore_ascii_case(name));
    found.map(|&(_, level)| level).ok_or_else(|| "the levels are off, error, warning, info and debug".into())
}

pub(super) fn name_of(level: Level) -> &'static str {
    LEVELS.iter().find(|&&(_, known)| known == level).map_or("", |(name, _)| name)
}

impl Settings {
    pub(super) fn from_env() -> Self {
        let mut settings = Self { level: LevelFilter::WARN, output: Output::Stderr };
        let [options, level] = [URS_VARIABLE, LEVEL_VARIABLE].map(|name| env::var(name).unwrap_or_default());
        let mut refused = Vec::new();
        for option in options.split(';').map(str::trim).filter(|option| !option.is_empty()) {
            refused.extend(settings.apply(option).err().map(|reason| (option, URS_VARIABLE, reason)));
        }
        match parse_level(&level) {
            Ok(level) => settings.level = level,
            Err(_) if level.trim().is_empty() => {}
            Err(reason) => refused.push((&level, LEVEL_VARIABLE, reason)),
        }
        for (text, variable, reason) in refused.iter().filter(|_| settings.level >= Level::WARN) {
            settings.print(&format!("zectx: warning: {text:?} in {variable} is ignored: {reason}"));
        }
        settings
    }

    fn apply(&mut self, option: &str) -> Result<(), String> {
        let (key, value) = option.split_once(':').ok_or("an option looks like level:info")?;
        match key.trim().to_ascii_lowercase().as_str() {
            "level" => self.level = parse_level(value)?,
            "output" => self.output = Output::open(value)?,
            // Each message is written at once, and names no source line.
            "flush" | "fileline" => {}
            _ => return Err("the options are level, output, flush and fileline".into()),
        }
        Ok(())
    }

    pub(super) fn print(&self, message: &str) {
        let line = format!("{message}\n");
        // If this fails there is nowhere left to say so.
        drop(match &self.output {
            Output::Stderr => write_unlocked(io::stderr(), &line),
            Output::Stdout => write_unlocked(io::stdout(), &line),
            Output::File(file) => { file }.write_all(line.as_bytes()),
        });
    }
}

/// Passes the stream's lock by, which a thread of a forked child's parent may have held.
fn write_unlocked(stream: impl AsFd, text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| rustix::io::write(&stream, rest))?..];
    }
    Ok(())
}

impl Output {
    fn open(text: &str) -> Result<Self, String> {
        let (kind, path) = text.split_once(',').unwrap_or((text, ""));
        match kind.trim().to_ascii_lowercase().as_str() {
            "stderr" => Ok(Self::Stderr),
            "stdout" => Ok(Self::Stdout),
            "file" => {
                File::options().create(true).append(true).open(path.trim()).map(Self::File).map_err(|e| e.to_string())
            }
            _ => Err("the outputs are stderr, stdout and file,PATH".into()),
        }
    }
}
