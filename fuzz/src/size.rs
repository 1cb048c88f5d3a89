//! A size agrees with floating-point arithmetic, and does not depend on letter case or surrounding spaces.
#![no_main]

use ur_context::parse_size;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let size = parse_size(text);
    assert_eq!(parse_size(&format!(" {}\t", text.to_ascii_uppercase())).ok(), size.clone().ok());
    match size {
        Ok(size) => {
            let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            let power = unit.chars().next().map_or(0, |letter| "bkmgtp".find(letter.to_ascii_lowercase()).unwrap());
            let expected = number.trim().parse::<f64>().unwrap() * 1024_f64.powi(power as i32);
            assert!((size as f64 - expected).abs() <= 1.0 + expected * 1e-15, "{size} is not {expected}");
            assert_eq!(size == 0, !number.contains(|digit| matches!(digit, '1'..='9')));
        }
        Err(error) => {
            assert!(text.starts_with('+') || text.parse::<usize>().is_err(), "a plain number is refused");
            zectx_fuzz::check_message(&error);
        }
    }
});
