//! The variables of one `--compare`.

use std::fmt;
use std::str::FromStr;

use ur_context::Config;

use crate::output::printable;

/// Known settings with valid values. At least one.
#[derive(Clone)]
pub(super) struct Settings {
    text: String,
    variables: Vec<(String, String)>,
}

impl Settings {
    pub(super) fn over(&self, base: &Config) -> ur_context::Result<Config> {
        base.clone().with_vars(self.variables.iter().map(|(name, value)| (name, value)))
    }
}

impl FromStr for Settings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "give NAME=VALUE, or several with spaces between them, such as ZECTX_GROWTH=mapped";
        let known = Config::default().describe();
        let variable = |word: &String| match word.split_once('=').filter(|(_, value)| !value.trim().is_empty()) {
            None => Err(FORM.to_owned()),
            Some((name, _))
                if ["ZECTX_TRACE", "ZECTX_TIMELINE", "ZECTX_SUMMARY"].iter().any(|start| name.starts_with(start)) =>
            {
                Err("a replay is never recorded".into())
            }
            Some((name, value)) if known.iter().any(|known| known.name == name || known.alias == Some(name)) => {
                Ok((name.to_owned(), value.to_owned()))
            }
            Some((name, _)) => Err(format!("{} is no setting; `zectx config` lists them", printable(name))),
        };
        let words = shlex::split(text).map(join_values).filter(|words| !words.is_empty()).ok_or(FORM)?;
        let settings =
            Self { text: printable(text.trim()), variables: words.iter().map(variable).collect::<Result<_, _>>()? };
        settings.over(&Config::default()).map(|_| settings).map_err(|error| error.to_string())
    }
}

/// A word without `=` continues the value before it, as in `ZECTX_BUDGET=32 MB`.
fn join_values(words: Vec<String>) -> Vec<String> {
    let mut joined = Vec::<String>::new();
    for word in words {
        match joined.last_mut().filter(|_| !word.contains('=')) {
            Some(before) => *before += &format!(" {word}"),
            None => joined.push(word),
        }
    }
    joined
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
