//! The limits on stranded memory that all contexts of the process share: one for each device, and one for the host.

use std::sync::Arc;

use process_sync::PerProcess;
use usm_pools::StrandingLimit;

use crate::Device;

struct BySlot(Vec<Arc<StrandingLimit>>);

/// The limits that a device's memory is under, which for a tile include its card's. Without a device, the host's.
pub(super) fn limits_of(device: Option<&Device>) -> Vec<Arc<StrandingLimit>> {
    let limit = |bytes: u64| Arc::new(StrandingLimit::for_memory(bytes as usize));
    let Some(device) = device else {
        static HOST: PerProcess<Arc<StrandingLimit>> = PerProcess::new();
        let ram = |system: rustix::system::Sysinfo| system.totalram * u64::from(system.mem_unit);
        return vec![Arc::clone(HOST.get_or_init(|| limit(ram(rustix::system::sysinfo()))))];
    };
    let platform = device.platform();
    let of_slot = |slot| limit(platform.device_at(slot).properties().total_memory);
    let BySlot(limits) = platform.attachments().get(|| BySlot((0..platform.slots()).map(of_slot).collect()));
    device.whole().lineage().map(|holder| Arc::clone(&limits[holder.slot()])).collect()
}
