//! The crate's modules import one way: each only from those that `lib.rs` declares before it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources() -> PathBuf {
    // A test starts in its package's folder, also on a machine that it was not built on.
    "src".into()
}

/// A file without its comments, whose links may point anywhere.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n")
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() => vec![path.to_owned()],
        Err(_) => vec![path.with_extension("rs")],
    }
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// The names that the rest of a path starts with: `a` for `a::b`, and `a` and `d` for `{a::{b, c}, d}`.
fn leading_names(rest: &str) -> Vec<&str> {
    let (mut names, mut depth) = (Vec::new(), 0);
    if !rest.starts_with('{') {
        return vec![first_word(rest)];
    }
    for (at, letter) in rest.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(&rest[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The position of each module, and of each name that the root re-exports from one.
fn levels(root: &str) -> HashMap<&str, usize> {
    let modules = root.lines().filter_map(|line| line.strip_prefix("mod ")).map(first_word);
    let mut levels: HashMap<_, _> = modules.zip(0..).collect();
    for (module, rest) in root.split("pub use ").skip(1).filter_map(|export| export.split_once("::")) {
        if let Some(&level) = levels.get(module) {
            levels.extend(leading_names(rest).into_iter().map(|name| (name, level)));
        }
    }
    levels
}

/// What `code`, which is `depth` modules below the root, takes from above `level`.
fn upward_imports<'a>(code: &'a str, depth: usize, level: usize, levels: &HashMap<&str, usize>) -> Vec<&'a str> {
    let from_root = |prefix: &str| code.split(prefix).skip(1).flat_map(leading_names).collect::<Vec<_>>();
    let mut names = [from_root("crate::"), from_root(&"super::".repeat(depth))].concat();
    names.retain(|name| levels.get(name).is_some_and(|&other| other > level));
    names
}

#[test]
fn no_module_imports_from_a_later_one() {
    let root = code_of(&sources().join("lib.rs"));
    let levels = levels(&root);
    let (mut faults, mut checked) = (Vec::new(), 0);
    for module in root.lines().filter_map(|line| line.strip_prefix("mod ")).map(first_word) {
        for file in files_under(&sources().join(module)) {
            let depth = file.strip_prefix(sources()).unwrap().iter().filter(|part| *part != "mod.rs").count();
            let code = code_of(&file);
            let names = upward_imports(&code, depth, levels[module], &levels);
            faults.extend(names.into_iter().map(|name| format!("{} imports {name}", file.display())));
            checked += 1;
        }
    }
    assert_eq!(faults, [""; 0]);
    assert_eq!(checked + 1, files_under(&sources()).len(), "every file but the root belongs to a listed module");
}

#[test]
fn an_upward_import_is_seen_however_it_is_written() {
    let levels = levels("mod low;\nmod high;\npub use high::{Tall, Taller};\npub use low::Short;");
    for code in [
        "use crate::high::Tall;",
        "use crate::{low::{A, B},\n    Taller};",
        "let tall = crate::Tall::new();",
        "use super::super::high;",
    ] {
        assert_eq!(upward_imports(code, 2, 0, &levels).len(), 1, "{code}");
    }
    assert_eq!(upward_imports("use crate::{Short, low::{high}}; use super::high;", 2, 0, &levels), [""; 0]);
}
