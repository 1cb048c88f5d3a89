//! What only Intel's driver has, on the stand-in GPU.

use super::memory::shareable_physical;
use super::*;

#[test]
#[ignore = "needs Intel's driver over the stand-in GPU: run it through tools/test-cards"]
fn physical_memory_opens_in_another_context() {
    let (exporter, importer, mut data, mut size) = (Bed::anywhere(), Bed::anywhere(), null_mut(), 0);
    let with_mapping = |bed: &Bed<TestDriver>, memory, work: &dyn Fn(ur_queue_handle_t, *mut c_void)| {
        let start = make!(VirtualMem.pfnReserve(bed.context, null(), 2 * MIB));
        ok!(VirtualMem.pfnMap(bed.context, start, 2 * MIB, memory, 0, UR_VIRTUAL_MEM_ACCESS_FLAG_READ_WRITE));
        work(bed.queue(), start);
        ok!(VirtualMem.pfnUnmap(bed.context, start, 2 * MIB));
        ok!(VirtualMem.pfnFree(bed.context, start, 2 * MIB));
    };
    let memory = shareable_physical(&exporter);
    with_mapping(&exporter, memory, &|queue, start| wait_and_release(fill(queue, start, 9, 2 * MIB)));
    ok!(IPCExp.pfnGetPhysMemHandleExp(exporter.context, memory, &mut data, &mut size));
    ok!(PhysicalMem.pfnRelease(memory));

    let opened = make!(IPCExp.pfnOpenPhysMemHandleExp(importer.context, importer.device, data, size));

    with_mapping(&importer, opened, &|queue, start| assert_eq!(read::<u8>(queue, start, 64), [9; 64]));
    ok!(IPCExp.pfnClosePhysMemHandleExp(importer.context, opened));
    ok!(IPCExp.pfnPutPhysMemHandleExp(exporter.context, data));
}
