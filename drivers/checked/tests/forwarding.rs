//! Most methods of `Backend` have a default, so the compiler accepts a wrapper that hides the back end's own.

const TRAIT: &str = include_str!("../../front/src/backend.rs");
const WRAPPER: &str = include_str!("../src/wrapper/backend.rs");

/// The methods of the traits and implementations in a formatted source file.
fn methods(source: &str) -> Vec<&str> {
    let signatures =
        source.lines().filter_map(|line| line.strip_prefix("    fn ").or(line.strip_prefix("    unsafe fn ")));
    signatures.filter_map(|signature| signature.split(['(', '<']).next()).collect()
}

#[test]
fn the_wrapper_forwards_every_method_of_the_back_end() {
    let (declared, implemented) = (methods(TRAIT), methods(WRAPPER));
    let is_forwarded = |name: &&str| implemented.contains(name) && WRAPPER.contains(&format!("self.inner.{name}("));

    let forgotten: Vec<_> = declared.iter().filter(|name| !is_forwarded(name)).collect();

    assert!(declared.contains(&"append") && declared.contains(&"info"), "the trait's methods were not found");
    assert!(forgotten.is_empty(), "`Checked` does not forward {forgotten:?}");
}
