//! A driver object that outlives the work which may use it.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use crate::Context;

/// Holds `T` and its context. When dropped, it keeps `T` until all work that the context has in flight is done.
pub(crate) struct AfterWork<T: Send + 'static> {
    value: ManuallyDrop<T>,
    context: Context,
}

impl<T: Send + 'static> AfterWork<T> {
    pub(crate) fn new(context: &Context, value: T) -> Self {
        Self { value: ManuallyDrop::new(value), context: context.clone() }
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

impl<T: Send + 'static> Drop for AfterWork<T> {
    fn drop(&mut self) {
        if let Ok(work) = self.context.work() {
            // SAFETY: The field is taken once, and `self` is not used again.
            work.releases().drop_after(unsafe { ManuallyDrop::take(&mut self.value) }, work.registry().in_flight());
        }
    }
}
