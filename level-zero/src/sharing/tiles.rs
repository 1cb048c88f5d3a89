//! Where a device lies on its card. Only Sysman knows: a flat hierarchy or a mask shows a tile as a device of its own.

use crate::{Device, Result};

impl Device {
    /// Which tile of its card this device is, and how many the card has. `None` for a whole card.
    ///
    /// # Errors
    ///
    /// There is no Sysman, or it does not know the device.
    pub fn tile_of_card(&self) -> Result<Option<(u32, u32)>> {
        let (card, Some(tile)) = self.in_sysman()? else { return Ok(None) };
        let (api, core) = (self.driver().api(), tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES));
        let mut properties = tagged!(zes_device_properties_t, ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES, core: core);
        // SAFETY: Sysman gave us `card`, and the structure is the one that the call fills.
        unsafe { call!(api.zesDeviceGetProperties(card, &mut properties)) }?;
        Ok(Some((tile, properties.numSubdevices)))
    }
}
