//! The comments in which a recorder gives modules, stacks, labels and segments.
//!
//! Any comment was once allowed, so one that only starts like these is never an error.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use super::{Frame, Module, Problem, Record, SegmentChange, StackId, Stacks, numbers, places};

const KEYWORDS: [&str; 6] = ["module ", "stack ", "label ", "left ", "segment ", "release "];
/// What a spreadsheet may put around a line.
const PADDING: &[u8] = b" ,;\t|\"\n";

/// The words of a line from its keyword on, if it has one.
pub(super) fn find(line: &[u8]) -> Option<&[u8]> {
    let start = line.iter().position(|byte| !PADDING.contains(byte))?;
    let words = line[start..].strip_prefix(b"# ")?;
    KEYWORDS.iter().find(|keyword| words.starts_with(keyword.as_bytes()))?;
    Some(&words[..=words.iter().rposition(|byte| !PADDING.contains(byte))?])
}

/// What the file's own numbers for modules and stacks stand for.
#[derive(Default)]
pub(super) struct Annotations {
    modules: HashMap<u64, u32>,
    stacks: HashMap<u64, StackId>,
}

impl Annotations {
    pub(super) fn stack(&self, number: u64) -> Option<StackId> {
        self.stacks.get(&number).copied()
    }

    /// Takes in a module or a stack, and gives anything else as a record.
    pub(super) fn read(
        &mut self,
        text: &[u8],
        stacks: &mut Stacks,
        on_malformed: impl FnOnce(),
    ) -> Result<Option<Record>, Problem> {
        let text = String::from_utf8_lossy(text);
        match self.parse(&text.split_ascii_whitespace().collect::<Vec<_>>()) {
            Some(Annotation::Module(number, module)) => drop(self.modules.insert(number, stacks.add_module(module)?)),
            Some(Annotation::Stack(number, frames)) => drop(self.stacks.insert(number, stacks.add(frames)?)),
            Some(Annotation::Record(record)) => return Ok(Some(record)),
            None => on_malformed(),
        }
        Ok(None)
    }

    fn parse(&self, words: &[&str]) -> Option<Annotation> {
        let pointer = |word| numbers::pointer(word).ok();
        Some(match *words {
            ["module", number, build_id, path] => {
                let path = OsString::from_vec(percent_decode_str(path).collect()).into();
                let build_id = (build_id != "-").then(|| build_id.to_ascii_lowercase());
                Annotation::Module(number.parse().ok()?, Module { path, build_id })
            }
            ["stack", number, ref frames @ ..] => {
                let frames = frames.iter().map(|frame| self.frame(frame)).collect::<Option<_>>()?;
                Annotation::Stack(number.parse().ok()?, frames)
            }
            ["label", block, ref text @ ..] => {
                Annotation::Record(Record::Label(pointer(block)?.into(), decoded(&text.join(" "))))
            }
            ["left", block] => Annotation::Record(Record::Left(pointer(block)?.into())),
            [keyword @ ("segment" | "release"), base, size, place] => {
                let (base, size, place) = (pointer(base)?, size.parse().ok()?, places::place(place).ok()?);
                Annotation::Record(Record::Segment(SegmentChange {
                    base,
                    size,
                    place,
                    is_release: keyword == "release",
                }))
            }
            _ => return None,
        })
    }

    fn frame(&self, word: &str) -> Option<Frame> {
        if let Some((name, location)) = word.split_once('@') {
            let (file, line) = location.rsplit_once(':')?;
            let line = line.parse::<i64>().ok()?.try_into().unwrap_or(0);
            let [name, file] = [name, file].map(|text| decoded(text).into());
            return Some(Frame::Named { name, file, line, is_python: true });
        }
        let (module, address) = word.split_once("+0x")?;
        let module = self.modules.get(&module.parse().ok()?).copied();
        Some(Frame::Address { module, address: u64::from_str_radix(address, 16).ok()? })
    }
}

enum Annotation {
    Module(u64, Module),
    Stack(u64, Vec<Frame>),
    Record(Record),
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
