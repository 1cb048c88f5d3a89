//! The settings in effect, each with its origin.
//!
//! The origin is worked out by applying the recorded variables again, so the builder's methods keep no books.

use std::fmt;

use super::Config;
use super::variables::{VARIABLES, Variable};

/// A variable that was set, and was valid.
#[derive(Clone, Debug)]
pub(super) struct Given {
    /// Its place in [`VARIABLES`].
    pub(super) index: usize,
    pub(super) name: &'static str,
    pub(super) value: String,
}

/// One line of [`Config::describe`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The variable that sets it.
    pub name: &'static str,
    /// An older name of that variable.
    pub alias: Option<&'static str>,
    /// The value in effect, written as the variable would accept it. It is empty if there is none.
    pub value: String,
    /// Where the value came from.
    pub source: SettingSource,
    /// Says so if the variable, or a part of its value, has no effect.
    pub note: Option<&'static str>,
}

/// Where a setting's value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingSource {
    /// Nothing changed it.
    Default,
    /// The variable of this name.
    Variable(&'static str),
    /// A method of [`Config`].
    Program,
}

impl fmt::Display for SettingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Variable(name) => name,
            Self::Program => "program",
        })
    }
}

impl Config {
    /// Every setting, with its value and where that came from.
    pub fn describe(&self) -> Vec<Setting> {
        VARIABLES.iter().enumerate().map(|(index, variable)| self.setting(index, variable)).collect()
    }

    fn setting(&self, index: usize, variable: &Variable) -> Setting {
        let given = self.given.iter().rfind(|given| given.index == index).map_or("", |given| &given.value);
        Setting {
            name: variable.name,
            alias: variable.alias,
            value: (variable.show)(self).unwrap_or_else(|| given.to_owned()),
            source: self.source(index, variable),
            note: (variable.note)(given),
        }
    }

    /// The last variable that set or changed the setting, unless the program has changed it since.
    fn source(&self, index: usize, variable: &Variable) -> SettingSource {
        let (mut replay, mut source) = (Self::default(), SettingSource::Default);
        for given in &self.given {
            let before = (variable.show)(&replay);
            let applied = (VARIABLES[given.index].read)(&mut replay, &given.value).is_ok();
            if applied && (given.index == index || (variable.show)(&replay) != before) {
                source = SettingSource::Variable(given.name);
            }
        }
        if (variable.show)(&replay) == (variable.show)(self) { source } else { SettingSource::Program }
    }
}
