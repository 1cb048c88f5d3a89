//! The names under which commands are shown.

use std::collections::HashMap;
use std::sync::Arc;

use super::Activity;

/// A program that builds kernels without end gets a fresh table after so many.
const MOST_NAMES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Names(HashMap<Arc<str>, Name>);

pub(super) struct Name {
    pub(super) text: String,
    pub(super) json: String,
}

impl Names {
    pub(super) fn of(&mut self, work: &Activity) -> &Name {
        let raw = if let Activity::Kernel { name, .. } = work { name } else { work.kind() };
        if !self.0.contains_key(raw) {
            if self.0.len() == MOST_NAMES {
                self.0.clear();
            }
            let text = demangled(raw).unwrap_or_else(|| raw.into());
            self.0.insert(raw.into(), Name { json: serde_json::Value::from(&*text).to_string(), text });
        }
        &self.0[raw]
    }
}

/// SYCL names a kernel as C++ names the description of its type.
fn demangled(raw: &str) -> Option<String> {
    // A plain name such as `f` is also the code of a type.
    let symbol = cpp_demangle::Symbol::new(Some(raw).filter(|raw| raw.starts_with("_Z"))?).ok()?;
    Some(symbol.demangle().ok()?.trim_start_matches("typeinfo name for ").replace("sycl::_V1::", "sycl::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sycls_names_are_demangled_and_others_stay() {
        let mut names = Names::default();
        let mut json = |name: &str| names.of(&Activity::Kernel { name: name.into(), items: [1; 3] }).json.clone();

        assert_eq!(["_ZTSN3app3addIfEE", "f", "a\"b"].map(&mut json), [r#""app::add<float>""#, r#""f""#, r#""a\"b""#]);
    }
}
