//! What kernels print, on its way to standard output.

use std::io::Write;
use std::sync::{Arc, Weak};

use process_sync::unranked::Mutex;
use zectx_front::Quirk;

use super::Machine;

/// Where one driver's kernels print: standard output, until a test asks for the text. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct KernelOutput(Arc<Mutex<Option<Vec<u8>>>>);

impl KernelOutput {
    /// What has appeared since the last call.
    pub fn take(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().replace(Vec::new()).unwrap_or_default()).into_owned()
    }

    pub(crate) fn capture(&self) {
        self.0.lock().get_or_insert_default();
    }

    fn write(&self, text: &[u8]) {
        match &mut *self.0.lock() {
            Some(captured) => captured.extend(text),
            // As with `printf`, text that cannot be written is lost.
            None => drop(std::io::stdout().write_all(text).and_then(|()| std::io::stdout().flush())),
        }
    }
}

/// What one kernel has printed that has not appeared yet. It appears at the latest when this is dropped.
pub(crate) struct PrintBuffer {
    text: Mutex<Vec<u8>>,
    output: KernelOutput,
    /// Text stays here until a wait shows it.
    is_late: bool,
}

impl PrintBuffer {
    pub(crate) fn new(machine: &Machine) -> Arc<Self> {
        let is_late = machine.has(Quirk::LateKernelOutput);
        Arc::new(Self { text: Mutex::default(), output: machine.output.clone(), is_late })
    }

    pub(super) fn push(&self, text: &[u8]) {
        if self.is_late { self.text.lock().extend(text) } else { self.output.write(text) }
    }

    fn show(&self) {
        let text = std::mem::take(&mut *self.text.lock());
        if !text.is_empty() {
            self.output.write(&text);
        }
    }
}

impl Drop for PrintBuffer {
    fn drop(&mut self) {
        self.show();
    }
}

/// The kernels whose text a successful wait on one queue, list or event shows.
#[derive(Default)]
pub(crate) struct Printers(Mutex<Vec<Weak<PrintBuffer>>>);

impl Printers {
    pub(super) fn add(&self, buffer: &Arc<PrintBuffer>) {
        if !buffer.is_late {
            return;
        }
        let mut buffers = self.0.lock();
        buffers.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(buffer));
        buffers.push(Arc::downgrade(buffer));
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn show(&self) {
        self.0.lock().iter().filter_map(Weak::upgrade).for_each(|buffer| buffer.show());
    }
}
