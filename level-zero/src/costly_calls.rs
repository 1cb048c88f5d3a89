//! Shows a profiler the driver calls that make or destroy something. Other calls pay nothing for it.

use std::sync::OnceLock;
use std::time::Instant;

static OBSERVER: OnceLock<fn(&'static str, Instant)> = OnceLock::new();

/// From now on, `observer` gets the name and the start of each call that makes, destroys or maps something, as it
/// returns. The caller may hold any lock. A process has one observer, and this says whether that is the one given.
/// It is there for `ur-context`'s profiler, and is no part of the stable interface.
#[doc(hidden)]
pub fn observe_costly_calls(observer: fn(&'static str, Instant)) -> bool {
    OBSERVER.set(observer).is_ok()
}

/// Whether the entry point of this name is one of those.
pub(crate) const fn is_costly(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        "Create",
        "Destroy",
        "MemAllocDevice",
        "MemAllocHost",
        "MemAllocShared",
        "MemFree",
        "MemReserve",
        "MemMap",
        "MemUnmap",
        "MemoryResident",
    ];
    let mut index = 0;
    while index < WORDS.len() && !contains(name.as_bytes(), WORDS[index].as_bytes()) {
        index += 1;
    }
    index < WORDS.len()
}

/// The standard library's search cannot run at compile time.
const fn contains(text: &[u8], word: &[u8]) -> bool {
    let (mut start, mut matched) = (0, 0);
    while matched < word.len() && start + word.len() <= text.len() {
        (start, matched) = if text[start + matched] == word[matched] { (start, matched + 1) } else { (start + 1, 0) };
    }
    matched == word.len()
}

#[inline]
pub(crate) fn begin() -> Option<Instant> {
    OBSERVER.get().map(|_| Instant::now())
}

#[cold]
pub(crate) fn end(name: &'static str, start: Instant) {
    OBSERVER.get().inspect(|observer| observer(name, start));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appends_and_queries_are_not_costly() {
        let costly = ["zeEventCreate", "zeCommandListCreateImmediate", "zeMemFreeExt", "zeContextMakeMemoryResident"];
        let cheap = ["zeCommandListAppendMemoryCopy", "zeMemGetAllocProperties", "zeEventHostReset", "ze"];

        assert_eq!((costly.map(is_costly), cheap.map(is_costly)), ([true; 4], [false; 4]));
    }
}
