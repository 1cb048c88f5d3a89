//! Tells the user's frames from those of the layers below.

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// What every allocation passes through: zectx, SYCL, a language's runtime.
    Runtime,
    /// An array or learning library, which stands for the user where no frame is theirs.
    Framework,
    User,
}

/// How the file names of modules start.
const RUNTIME_MODULES: &[&str] = &[
    "ld-linux",
    "libDPCTL",
    "libc++",
    "libc-",
    "libc.so",
    "libc10",
    "libffi",
    "libgcc_s",
    "libgomp",
    "libiomp",
    "libpi_",
    "libpthread",
    "libpython",
    "libstdc++",
    "libsycl",
    "libtbb",
    "libumf",
    "libur_",
    "libxpti",
    "libze_",
];
const FRAMEWORK_MODULES: &[&str] = &["libccl", "libdnnl", "libmkl_", "libonemath", "libtorch"];
/// How the names of functions start.
const RUNTIME_FUNCTIONS: &[&str] = &[
    "_Py",
    "__clone",
    "__gnu_cxx::",
    "__libc_",
    "__rust",
    "_start",
    "alloc::",
    "c10::",
    "clone3",
    "core::",
    "pthread_",
    "start_thread",
    "std::",
    "sycl::",
    "torch::CapturedTraceback",
    "torch::autograd::Engine",
    "torch::autograd::Node",
    "torch::autograd::python::",
    "torch::unwind::",
    "ur_adapter_zectx::",
    "ur_context::",
    "usm_pools::",
];
const FRAMEWORK_FUNCTIONS: &[&str] = &["at::", "dnnl::", "dpctl::", "dpnp::", "oneapi::", "torch::"];
/// Parts of the paths of source files.
const RUNTIME_SOURCES: &[&str] = &["/include/c++/", "/include/sycl/", "/rustc/", "/rustlib/src/"];
const RUNTIME_CRATES: &[&str] = &["ur-adapter", "ur-context", "usm-pools"];
const FRAMEWORK_PACKAGES: &[&str] =
    &["dpctl", "dpnp", "intel_extension_for_pytorch", "numba", "numba_dpex", "numpy", "torch", "triton"];

pub(super) fn of_module(path: &str) -> Origin {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_python = name.strip_prefix("python").is_some_and(is_version);
    if is_python || starts_with_any(name, RUNTIME_MODULES) {
        Origin::Runtime
    } else if starts_with_any(name, FRAMEWORK_MODULES) || is_in_framework_package(path) {
        Origin::Framework
    } else {
        Origin::User
    }
}

/// For a compiled function, by its name and its source file. Either may be empty.
pub(super) fn of_function(name: &str, file: &str) -> Origin {
    // A Rust method may start with its type in brackets, and a C++ template with what it returns.
    let name = name.trim_start_matches(['<', '&']);
    let name = name.strip_prefix("void ").unwrap_or(name);
    let is_runtime_source = RUNTIME_SOURCES.iter().any(|part| file.contains(part)) || is_in_runtime_crate(file);
    if is_runtime_source || starts_with_any(name, RUNTIME_FUNCTIONS) {
        Origin::Runtime
    } else if starts_with_any(name, FRAMEWORK_FUNCTIONS) {
        Origin::Framework
    } else {
        Origin::User
    }
}

pub(super) fn of_python_file(file: &str) -> Origin {
    let is_standard = file.contains("/lib/python3") && !file.contains("-packages/");
    if is_standard || file.starts_with("<frozen ") {
        Origin::Runtime
    } else if is_in_framework_package(file) {
        Origin::Framework
    } else {
        Origin::User
    }
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn is_version(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | '-'))
}

/// Only an installed package counts, since a user's own folder may have the same name.
fn is_in_framework_package(path: &str) -> bool {
    let package = path.rsplit_once("-packages/").and_then(|(_, rest)| rest.split('/').next());
    package.is_some_and(|package| FRAMEWORK_PACKAGES.contains(&package))
}

/// In a checkout, or in a folder of cargo's that adds the version.
fn is_in_runtime_crate(file: &str) -> bool {
    let folder = file.rsplit_once("/src/").and_then(|(before, _)| before.rsplit('/').next()).unwrap_or_default();
    RUNTIME_CRATES.iter().any(|name| folder.strip_prefix(name).is_some_and(is_version))
}

#[cfg(test)]
mod tests {
    use super::Origin::{Framework, Runtime, User};
    use super::*;

    #[test]
    fn the_layers_below_are_told_from_user_code_with_similar_names() {
        let cases = [
            (of_module("/opt/lib/libur_adapter_zectx.so.0"), Runtime),
            (of_module("/usr/bin/python3.12"), Runtime),
            (of_module("/home/me/python_solver"), User),
            (of_module("/home/me/libcfd.so"), User),
            (of_module("/env/lib/python3.12/site-packages/dpctl/tensor/_usmarray.so"), Framework),
            (of_function("<usm_pools::Pool as core::ops::Drop>::drop", ""), Runtime),
            (of_function("allocate", "/home/me/.cargo/registry/src/x/ur-context-0.1.0/src/memory/mod.rs"), Runtime),
            (of_function("main", "/home/me/ur-context-demo/src/main.rs"), User),
            (of_function("malloc_device<float>", "/opt/intel/include/sycl/usm.hpp"), Runtime),
            (of_function("allocator::grow", "/home/me/a.cpp"), User),
            (of_function("at::native::empty", "??"), Framework),
            (of_python_file("/usr/lib/python3.12/contextlib.py"), Runtime),
            (of_python_file("/env/lib/python3.12/site-packages/dpnp/dpnp_iface.py"), Framework),
            (of_python_file("/env/lib/python3.12/site-packages/torchvision/models/resnet.py"), User),
            (of_python_file("/home/me/torch/train.py"), User),
        ];
        for (index, (found, expected)) in cases.into_iter().enumerate() {
            assert_eq!(found, expected, "case {index}");
        }
    }
}
