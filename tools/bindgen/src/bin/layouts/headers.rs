//! What one release's headers declare.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use quote::{ToTokens, quote};
use syn::{FnArg, ForeignItem, Item};

/// Declarations are Rust source, spelt so that equal ones are equal strings.
#[derive(Default)]
pub struct Headers {
    /// The adapter's calls, in the order of their slots in `ur_dditable_t`.
    pub calls: Vec<String>,
    /// The function pointer type of each call.
    pub signatures: BTreeMap<String, String>,
    /// The declaration of each structure, union and enumeration.
    pub types: BTreeMap<String, String>,
    /// The type and the value of each constant.
    pub constants: BTreeMap<String, (String, String)>,
}

impl Headers {
    /// `ur_ddi.h` is left aside, since the releases of 2025 do not ship it.
    pub fn read(folder: &Path) -> Result<Self> {
        let list = folder.join("ur_api_funcs.def");
        let list = fs::read_to_string(&list).with_context(|| format!("cannot read {}", list.display()))?;
        let calls = list.lines().filter_map(|line| line.strip_prefix("_UR_API(")?.strip_suffix(')'));
        let calls = calls.filter(|call| !call.starts_with("urLoader")).map(str::to_owned).collect();

        let bindings = bindgen::builder()
            .header(folder.join("ur_api.h").display().to_string())
            .clang_args(["-x", "c++", "-Wno-pragma-once-outside-header"])
            .allowlist_item("(ur|UR_).*")
            // The tracing layer's argument blocks, and its numbers for the calls.
            .blocklist_type("ur_(.*_params|function)_t")
            .allowlist_recursively(false)
            .generate_comments(false)
            .layout_tests(false)
            .prepend_enum_name(false)
            .derive_debug(false)
            .use_core()
            .generate()?;
        let mut headers = Self { calls, ..Self::default() };
        syn::parse_file(&bindings.to_string())?.items.into_iter().for_each(|item| headers.add(item));
        Ok(headers)
    }

    fn add(&mut self, item: Item) {
        match &item {
            Item::Const(it) => drop(self.constants.insert(text(&it.ident), (text(&it.ty), text(&it.expr)))),
            Item::Type(it) => drop(self.types.insert(text(&it.ident), text(&item))),
            Item::Struct(it) => drop(self.types.insert(text(&it.ident), text(&item))),
            Item::Union(it) => drop(self.types.insert(text(&it.ident), text(&item))),
            Item::ForeignMod(block) => {
                for declared in &block.items {
                    let ForeignItem::Fn(function) = declared else { continue };
                    let arguments = function.sig.inputs.iter().filter_map(|argument| match argument {
                        FnArg::Typed(argument) => Some(&argument.ty),
                        FnArg::Receiver(_) => None,
                    });
                    let result = &function.sig.output;
                    let pointer = quote!(Option<unsafe extern "C" fn(#(#arguments),*) #result>);
                    self.signatures.insert(text(&function.sig.ident), text(&pointer));
                }
            }
            _ => {}
        }
    }
}

fn text(source: &impl ToTokens) -> String {
    source.to_token_stream().to_string()
}
