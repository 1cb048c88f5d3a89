//! Compiles the test kernels into a host shared object, with the compiler that builds this crate.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    println!("cargo::rerun-if-changed=kernels/test_kernels.rs");
    println!("cargo::rerun-if-changed=src/abi.rs");

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["kernels/test_kernels.rs", "--edition=2024", "--crate-type=cdylib"]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("test_kernels.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(rustc.status().expect("rustc starts").success(), "the test kernels do not compile");
}
