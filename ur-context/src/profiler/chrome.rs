//! Writes records as events of Chrome's trace format.
//!
//! A command takes four events, and the writer has to keep up with a thread that only submits. So the text is put together
//! piece by piece.

use std::collections::HashMap;
use std::path::Path;
use std::process;

use serde_json::{Value, json};

use super::json_file::JsonFile;
use super::names::Names;
use super::{Activity, Record, Span, Track};
use crate::{MemoryKind, Result};

/// The text is written out in pieces that stay in the processor's cache.
const PIECE: usize = 1 << 18;

pub(super) struct ChromeTrace {
    file: JsonFile,
    text: Vec<u8>,
    /// How each event starts.
    opening: String,
    /// The live and the reserved bytes of each place.
    memory: HashMap<(MemoryKind, usize), [isize; 2]>,
}

impl ChromeTrace {
    pub(super) fn create(pattern: &Path) -> Result<Self> {
        let (pid, program) = (process::id(), std::env::args_os().next().unwrap_or_default());
        let name = json!({"pid": pid, "ph": "M", "name": "process_name", "args": {"name": program.to_string_lossy()}});
        let file = JsonFile::create(pattern, "ZECTX_TIMELINE", &name.to_string())?;
        Ok(Self { file, text: Vec::new(), opening: format!(",\n{{\"pid\":{pid}"), memory: HashMap::new() })
    }

    pub(super) fn add(&mut self, record: &Record, names: &mut Names) {
        match *record {
            _ if self.file.has_failed() => {}
            Record::TrackName { track, ref name } => {
                self.open(track).put(r#","ph":"M","name":"thread_name","args":{"name":"#);
                self.put(&Value::from(&**name).to_string()).put("}}");
            }
            Record::HostCall { thread, span, name, bytes } => {
                self.slice(thread, span, "host").put("\"").put(name).put("\"");
                if let Some(bytes) = bytes {
                    self.put(r#","args":{"bytes":"#).number(bytes).put("}");
                }
                self.put("}");
            }
            Record::DriverCall { thread, span, name } => {
                self.slice(thread, span, "driver").put("\"").put(name).put("\"}");
            }
            Record::Submission { thread, span, command, kind } => {
                self.slice(thread, span, "host").put("\"submit ").put(kind).put("\"}");
                self.arrow(thread, span, command, r#","ph":"s"}"#);
            }
            Record::Command { track, span, command, queue, ref work } => {
                self.slice(track, span, work.kind()).put(&names.of(work).json).arguments(queue, work);
                self.arrow(track, span, command, r#","ph":"f","bp":"e"}"#);
            }
            Record::Memory { time, kind, slot, live, reserved } => self.counter(time, kind, slot, [live, reserved]),
        }
        if self.text.len() >= PIECE {
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        self.file.append(&mut self.text);
    }

    /// Its name comes next.
    fn slice(&mut self, track: Track, span: Span, category: &str) -> &mut Self {
        self.open(track).put(r#","ph":"X","ts":"#).microseconds(span.start);
        self.put(r#","dur":"#).microseconds(span.length().max(1)).put(r#","cat":""#).put(category).put(r#"","name":"#)
    }

    fn arguments(&mut self, queue: u64, work: &Activity) {
        self.put(r#","args":{"queue":"#).number(queue);
        match *work {
            Activity::Copy { bytes } | Activity::Fill { bytes } => self.put(r#","bytes":"#).number(bytes),
            Activity::Kernel { items: [x, y, z], .. } => {
                self.put(r#","items":["#).number(x).put(",").number(y).put(",").number(z).put("]")
            }
            Activity::Graph => self,
        }
        .put("}}");
    }

    /// One end of the arrow from a submission to its command.
    fn arrow(&mut self, track: Track, span: Span, command: u64, end: &str) {
        self.open(track).put(r#","cat":"flow","name":"submit","id":"#).number(command);
        self.put(r#","ts":"#).microseconds(span.start).put(end);
    }

    fn counter(&mut self, time: u64, kind: MemoryKind, slot: usize, change: [isize; 2]) {
        let totals = self.memory.entry((kind, slot)).or_default();
        *totals = [totals[0] + change[0], totals[1] + change[1]];
        let [live, reserved] = *totals;
        let name =
            if kind == MemoryKind::Host { "host memory".into() } else { format!("{kind} memory, device {slot}") };
        self.text.extend_from_slice(self.opening.as_bytes());
        self.put(r#","ph":"C","name":""#).put(&name).put(r#"","ts":"#).microseconds(time);
        self.put(r#","args":{"live":"#).number(live).put(r#","reserved":"#).number(reserved).put("}}");
    }

    fn open(&mut self, track: Track) -> &mut Self {
        self.text.extend_from_slice(self.opening.as_bytes());
        self.put(r#","tid":"#).number(track.0)
    }

    fn microseconds(&mut self, nanoseconds: u64) -> &mut Self {
        // The fraction gets its zeros from a leading 1, which is cut off.
        self.number(nanoseconds / 1000).put(".").put(&itoa::Buffer::new().format(1000 + nanoseconds % 1000)[1..])
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }

    #[inline]
    fn put(&mut self, text: &str) -> &mut Self {
        self.text.extend_from_slice(text.as_bytes());
        self
    }
}
