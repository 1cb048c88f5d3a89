use proptest::prelude::*;
use ur_context::parse_size;

#[test]
fn every_spelling_of_a_unit_is_a_power_of_1024() {
    for text in ["4096", "4096B", "4096 bytes", "4k", "4K", " 4 kb ", "4KiB", "4 Ki", "4.0k", "04k", "4\u{a0}K"] {
        assert_eq!(parse_size(text), Ok(4096), "{text}");
    }
    assert_eq!(["1M", "1 GB", "1t"].map(parse_size), [Ok(1 << 20), Ok(1 << 30), Ok(1 << 40)]);
}

#[test]
fn a_fraction_is_rounded_down_to_whole_bytes() {
    assert_eq!(["1.5 GiB", ".5k", "0.1k", "0"].map(parse_size), [Ok(3 << 29), Ok(512), Ok(102), Ok(0)]);
    assert_eq!(parse_size(&format!("1.{}P", "9".repeat(60))), Ok((2 << 50) - 1));
}

#[test]
fn a_bad_size_is_refused_with_its_cause() {
    let cases = [
        ("", "does not start with a number"),
        ("abc", "does not start with a number"),
        ("k", "does not start with a number"),
        ("1.2.3", "does not start with a number"),
        ("-1", "negative"),
        ("12Q", "unit is unknown"),
        ("1e6", "unit is unknown"),
        ("4 0 9 6", "unit is unknown"),
        ("1,5G", "comma"),
        ("1.5", "whole number of bytes"),
        ("0.0001k", "whole number of bytes"),
        ("99999999999999999999G", "64 bits"),
        ("18446744073709551616", "64 bits"),
    ];
    for (text, cause) in cases {
        let message = parse_size(text).unwrap_err().to_string();
        assert!(message.contains(text) && message.contains(cause) && message.contains("1.5 GiB"), "{message}");
    }
}

#[test]
fn a_huge_text_gives_a_short_error() {
    assert!(parse_size(&"9".repeat(1 << 20)).unwrap_err().to_string().len() < 400);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_size_is_exact_or_refused_and_never_wraps(number: u64, dropped in 0..64u32, unit in 0..5usize) {
        let number = number >> dropped;
        let expected = usize::try_from(u128::from(number) << (10 * unit)).ok();
        prop_assert_eq!(parse_size(&format!("{number}{}", ["", "k", "M", " gb", "TiB"][unit])).ok(), expected);
    }

    #[test]
    fn case_and_surrounding_spaces_never_change_the_result(text in "[0-9]{0,24}[.,-]?[0-9]{0,24} ?[kmgtpibqé]{0,3}") {
        prop_assert_eq!(parse_size(&text).ok(), parse_size(&format!("\t{} ", text.to_uppercase())).ok());
    }
}
