//! Names the frames of a stack, and picks the one that stands for the caller.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::origin::{self, Origin};
use super::symbols::{Function, Symbols};
use crate::output::printable;
use crate::trace::{Frame, StackId, Stacks};

/// The most characters of a label, a function or a path that are shown.
const MAX_NAME: usize = 200;
const MAX_REMARKS: usize = 10;

/// One call. A frame is several if functions were inlined.
struct Call {
    text: String,
    origin: Origin,
    is_python: bool,
}

#[derive(Default)]
pub(super) struct Sites {
    /// The symbols of each module that was needed, or the remark on why it has none.
    modules: BTreeMap<u32, Result<Symbols, String>>,
    calls: HashMap<Frame, Vec<Rc<Call>>>,
}

impl Sites {
    /// The innermost call that is the user's, or else the one by which a framework was entered.
    pub(super) fn call_site(&mut self, stack: StackId, stacks: &Stacks) -> Option<String> {
        [true, false].into_iter().find_map(|in_python| {
            let mut outermost = None;
            for frame in stacks.frames(stack).filter(|frame| is_python(frame) == in_python) {
                for call in self.calls(frame, stacks) {
                    if call.origin == Origin::User {
                        return Some(call.text.clone());
                    }
                    outermost = Some(Rc::clone(call));
                }
            }
            outermost.map(|call| call.text.clone())
        })
    }

    /// The calls without the runtimes' own, innermost first: those of Python, and then the compiled ones.
    pub(super) fn describe(&mut self, stack: StackId, stacks: &Stacks) -> Vec<String> {
        let mut calls: Vec<_> = stacks.frames(stack).flat_map(|frame| self.calls(frame, stacks).to_vec()).collect();
        calls.sort_by_key(|call| !call.is_python);
        calls.iter().map(|call| call.text.clone()).collect()
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let mut all = self.modules.values().filter_map(|symbols| symbols.as_ref().err());
        let mut remarks: Vec<_> = all.by_ref().take(MAX_REMARKS).cloned().collect();
        let more = all.count();
        remarks.extend((more != 0).then(|| format!("further modules without names: {more}")));
        remarks
    }

    /// The frame's calls, without the runtimes' own.
    fn calls(&mut self, frame: Frame, stacks: &Stacks) -> &[Rc<Call>] {
        self.calls.entry(frame).or_insert_with(|| {
            let calls = match frame {
                Frame::Named { name, file, line, is_python } => vec![named_call(&name, &file, line, is_python)],
                Frame::Address { module: Some(module), address } => {
                    calls_at(&mut self.modules, stacks, module, address)
                }
                Frame::Address { module: None, .. } => Vec::new(),
            };
            calls.into_iter().filter(|call| call.origin != Origin::Runtime).map(Rc::new).collect()
        })
    }
}

fn is_python(frame: &Frame) -> bool {
    matches!(frame, Frame::Named { is_python: true, .. })
}

fn named_call(name: &str, file: &str, line: u32, is_python: bool) -> Call {
    let origin = match name {
        _ if is_python => origin::of_python_file(file),
        "" | "??" => Origin::Runtime,
        _ => origin::of_function(name, file),
    };
    let name = if is_python { name } else { without_parameters(name) };
    let text = if line == 0 && !is_python { shortened(name) } else { located(name, &format!("{file}:{line}")) };
    Call { text, origin, is_python }
}

fn calls_at(
    opened: &mut BTreeMap<u32, Result<Symbols, String>>,
    stacks: &Stacks,
    index: u32,
    address: u64,
) -> Vec<Call> {
    let module = stacks.module(index);
    let path = module.path.to_string_lossy();
    let of_module = origin::of_module(&path);
    if of_module == Origin::Runtime {
        return Vec::new();
    }
    let symbols = opened.entry(index).or_insert_with(|| {
        let remark = |error| format!("frames in {} are shown as offsets: {error:#}", shortened(&path));
        Symbols::open(module).map_err(|error| printable(&remark(error)))
    });
    let offset = format!("{}+{address:#x}", module.path.file_name().unwrap_or_default().to_string_lossy());
    let functions = symbols.as_ref().map_or_else(|_| vec![Function::default()], |symbols| symbols.at(address));
    let calls = functions.into_iter().map(|Function { name, file, line }| {
        let origin = Some(origin::of_function(&name, &file)).filter(|&origin| origin != Origin::User);
        let location = if line == 0 { offset.clone() } else { format!("{file}:{line}") };
        Call { text: located(&name, &location), origin: origin.unwrap_or(of_module), is_python: false }
    });
    calls.collect()
}

/// Cuts a C++ name at the bracket that matches its last one.
fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opening = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        c == '(' && depth == 0
    });
    opening.filter(|_| name.trim_end_matches(" const").ends_with(')')).map_or(name, |start| &name[..start])
}

fn located(name: &str, location: &str) -> String {
    if name.is_empty() { shortened(location) } else { format!("{} ({})", shortened(name), shortened(location)) }
}

/// Leaves out the middle of a long text.
pub(super) fn shortened(text: &str) -> String {
    if text.chars().nth(MAX_NAME).is_none() {
        return text.into();
    }
    let mut starts = text.char_indices().map(|(start, _)| start);
    let (head, tail) = (starts.nth(MAX_NAME / 2), starts.nth_back(MAX_NAME / 2 - 2));
    format!("{}…{}", &text[..head.unwrap_or(0)], &text[tail.unwrap_or(0)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(shortened(&"é".repeat(MAX_NAME)), "é".repeat(MAX_NAME));
        assert_eq!(shortened(&["é".repeat(101), "ü".repeat(100)].concat()), "é".repeat(100) + "…" + &"ü".repeat(99));
    }
}
