use std::collections::HashSet;

use zectx_testkit::{MemoryChoice, MemoryType};

#[test]
fn every_name_prints_as_it_is_read() {
    for name in ["host", "reg_host", "device", "shared", "random", "all"] {
        assert_eq!(name.parse::<MemoryChoice>().unwrap().to_string(), name);
    }
    assert_eq!([" Reg-Host ", "MALLOC"].map(str::parse), [Ok(MemoryType::RegHost), Ok(MemoryType::Host)]);
}

#[test]
fn an_unknown_name_is_an_error_that_lists_the_valid_ones() {
    let message = "managed".parse::<MemoryChoice>().unwrap_err().to_string();
    assert!(message.contains("managed") && message.contains("reg_host") && message.contains("random"), "{message}");
    assert!("all".parse::<MemoryType>().is_err());
}

#[test]
fn random_depends_on_its_seed_alone_and_reaches_every_type() {
    let draws = || (0..32).flat_map(|seed| MemoryChoice::Random.types(seed)).collect::<Vec<_>>();
    let global_state = fastrand::get_seed();

    assert_eq!((draws().len(), draws()), (32, draws()));
    assert_eq!(HashSet::<_>::from_iter(draws()), HashSet::from_iter(MemoryChoice::All.types(0)));
    assert_eq!(fastrand::get_seed(), global_state);
}
