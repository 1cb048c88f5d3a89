//! Lists of names as people type them, such as `copy,fill`, `copy, fill` or `copy; fill`.

use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser, ValueParserFactory};
use clap::{Arg, Command, ValueEnum};

/// The value of one option, which has at least one name.
#[derive(Clone)]
pub(crate) struct NameList<T>(Vec<T>);

/// Whether `name` is in any of the lists of an option that may be repeated.
pub(crate) fn is_listed<T: PartialEq>(name: T, lists: &[NameList<T>]) -> bool {
    lists.iter().any(|NameList(names)| names.contains(&name))
}

#[derive(Clone)]
pub(crate) struct Parser<T>(PhantomData<T>);

impl<T> ValueParserFactory for NameList<T> {
    type Parser = Parser<T>;

    fn value_parser() -> Parser<T> {
        Parser(PhantomData)
    }
}

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for Parser<T> {
    type Value = NameList<T>;

    fn parse_ref(&self, command: &Command, option: Option<&Arg>, value: &OsStr) -> Result<NameList<T>, clap::Error> {
        let text = value.to_string_lossy();
        let entries = text.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
        let mut names = entries.filter(|entry| !entry.is_empty());
        // An empty list is refused as an empty name is.
        let first = names.next().unwrap_or_default();
        let parse = |name: &str| EnumValueParser::<T>::new().parse_ref(command, option, name.as_ref());
        [first].into_iter().chain(names).map(parse).collect::<Result<_, _>>().map(NameList)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::value_variants().iter().filter_map(T::to_possible_value)))
    }
}
