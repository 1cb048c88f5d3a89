//! Keeps the library mapped after `dlclose`, since its objects may be released from exit handlers.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
