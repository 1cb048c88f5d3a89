//! Keeps the library mapped after `dlclose`: its threads, exit handlers and thread-local destructors outlive that.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
