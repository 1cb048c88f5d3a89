//! Checks that several fuzz targets make.

use std::fmt::Display;

use ur_context::Config;

/// However long or strange the input, its error is one short line that cannot steer a terminal.
pub fn check_message(error: &impl Display) {
    let message = error.to_string();
    assert!((1..3000).contains(&message.len()), "a message of {} bytes", message.len());
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// The values that a configuration prints give the same configuration again.
pub fn check_reads_back(config: &Config) {
    let printed = config.describe().into_iter().map(|setting| (setting.name, setting.value));
    assert_eq!(&Config::from_vars(printed).unwrap(), config);
}
