//! Regular lists that belong to no driver queue, such as those of graphs. An idle one is empty and open.

use std::ops::{Deref, DerefMut};

use level_zero::{CommandList, Context};

use crate::Lent;

/// A regular list that is emptied and goes back to its cache when dropped. Drop it only once the device has finished
/// with it.
#[derive(Debug)]
pub struct LentRegular {
    pub(crate) list: Lent<CommandList>,
    pub(crate) context: Context,
}

impl LentRegular {
    /// Has it destroyed as it is instead, as after a lost device.
    pub fn disown(&mut self) {
        self.list.disown();
    }
}

impl Deref for LentRegular {
    type Target = CommandList;

    #[inline]
    fn deref(&self) -> &CommandList {
        &self.list
    }
}

impl DerefMut for LentRegular {
    #[inline]
    fn deref_mut(&mut self) -> &mut CommandList {
        &mut self.list
    }
}

impl Drop for LentRegular {
    fn drop(&mut self) {
        if !self.list.goes_back() {
            return;
        }
        let mut is_empty = false;
        // A list that cannot be reset is destroyed instead, so that is no failure to release it.
        self.context.release(|_| {
            // SAFETY: Whoever gave the list work promised to keep it until that had finished.
            is_empty = unsafe { self.list.reset() }.is_ok();
            Ok(())
        });
        if !is_empty {
            self.list.disown();
        }
    }
}
