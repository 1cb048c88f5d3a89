//! State that a higher module keeps in a platform or a context, which thus need not know its type.

use std::any::Any;
use std::sync::OnceLock;

/// At most one value of each type. It is a list that only grows, so it is read without a lock.
#[derive(Default)]
pub(crate) struct Attachments(OnceLock<Box<(Box<dyn Any + Send + Sync>, Attachments)>>);

impl Attachments {
    /// The value of this type, which `make` gives on first use.
    pub(crate) fn get<T: Any + Send + Sync>(&self, make: impl Fn() -> T) -> &T {
        let (first, rest) = &**self.0.get_or_init(|| Box::new((Box::new(make()), Self::default())));
        first.downcast_ref().unwrap_or_else(|| rest.get(make))
    }
}
