//! A pool string's settings read back from what they print, and do not depend on letter case or spaces around fields.
#![no_main]

use ur_context::Config;

const NAME: &str = "UR_L0_USM_ALLOCATOR";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let config = Config::from_vars([(NAME, text)]);
    let respelt = text.to_ascii_uppercase().replace(';', " ; ").replace(',', ", ").replace(':', " : ");
    assert_eq!(Config::from_vars([(NAME, respelt)]).ok().as_ref(), config.as_ref().ok());
    match config {
        Ok(config) => {
            zectx_fuzz::check_reads_back(&config);
            assert_eq!(config.clone().with_vars([(NAME, text)]).unwrap(), config, "a second reading changes it");
        }
        Err(error) => {
            assert!(error.to_string().contains(NAME));
            zectx_fuzz::check_message(&error);
        }
    }
});
