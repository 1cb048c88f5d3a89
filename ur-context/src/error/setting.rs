//! How a bad setting is reported.

use std::fmt;

/// The most characters of a user's text that a message repeats.
const EXCERPT: usize = 200;

/// A variable whose value cannot be used. Its message gives the variable, the value, the place in the value, and what
/// is accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable}={value:?} is invalid at character {position}: {problem}; it accepts {accepted}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The name under which it was set.
    pub variable: &'static str,
    /// The value, cut short if it is very long.
    pub value: String,
    /// Where the bad part starts, in characters, from 1.
    pub position: usize,
    problem: String,
    accepted: &'static str,
}

impl ConfigError {
    pub(crate) fn new(variable: &'static str, value: &str, accepted: &'static str, fault: Fault<'_>) -> Self {
        let offset = fault.part.as_ptr().addr().wrapping_sub(value.as_ptr().addr());
        let position = value.get(..offset).map_or(0, |before| before.chars().count()) + 1;
        let problem = format!("{:?} {}", excerpt(fault.part), fault.problem);
        Self { variable, value: excerpt(value), position, problem, accepted }
    }
}

/// The bad part of a value. It is a slice of that value, which is how its place is known.
#[derive(Debug)]
pub(crate) struct Fault<'a> {
    part: &'a str,
    problem: String,
}

impl<'a> Fault<'a> {
    /// `problem` continues a sentence whose subject is `part`.
    pub(crate) fn new(part: &'a str, problem: impl fmt::Display) -> Self {
        Self { part, problem: problem.to_string() }
    }

    /// Says which field of a structured value this is.
    pub(crate) fn in_field(self, field: impl fmt::Display) -> Self {
        Self { problem: format!("({field}) {}", self.problem), ..self }
    }
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
