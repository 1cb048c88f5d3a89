//! A driver object that outlives the work which may use it.

use std::ops::Deref;

use crate::Context;

/// Holds `T` and its context. When dropped, it keeps `T` until all work that the context has in flight is done.
pub(crate) struct AfterWork<T: Send + 'static> {
    value: T,
    context: Context,
}

impl<T: Send + 'static> AfterWork<T> {
    pub(crate) fn new(context: &Context, value: T) -> Self {
        Self { value, context: context.clone() }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }
}

impl<T: Send + 'static> Deref for AfterWork<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}
