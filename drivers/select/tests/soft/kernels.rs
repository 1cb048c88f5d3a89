//! Native modules, the test kernels, and the rules about launching them.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use level_zero_sys::*;

use crate::rig::*;

type Kernel = ze_kernel_handle_t;

impl Rig {
    /// Gives the module or the error, and the build log.
    fn build(&self, format: u32, bytes: &[u8], constants: &[(u32, u32)]) -> (Result<ze_module_handle_t, u32>, String) {
        let ids: Vec<_> = constants.iter().map(|(id, _)| *id).collect();
        let mut values: Vec<*const c_void> = constants.iter().map(|(_, value)| (&raw const *value).cast()).collect();
        let constants = ze_module_constants_t {
            numConstants: ids.len() as u32,
            pConstantIds: ids.as_ptr(),
            pConstantValues: values.as_mut_ptr(),
        };
        let desc = tagged!(ze_module_desc_t, ZE_STRUCTURE_TYPE_MODULE_DESC,
            format: format, inputSize: bytes.len(), pInputModule: bytes.as_ptr(), pConstants: &constants);
        let (mut module, mut log, mut text) = (null_mut(), null_mut(), [0u8; 1000]);
        let result = status!(self, zeModuleCreate(self.context, self.device, &desc, &mut module, &mut log));
        ok!(self, zeModuleBuildLogGetString(log, &mut text.len(), text.as_mut_ptr().cast()));
        ok!(self, zeModuleBuildLogDestroy(log));
        let text = CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().into();
        (if result == ZE_RESULT_SUCCESS { Ok(module) } else { Err(result) }, text)
    }

    pub(crate) fn module(&self, constants: &[(u32, u32)]) -> ze_module_handle_t {
        self.build(ZE_MODULE_FORMAT_NATIVE, self.driver.test_module().bytes, constants).0.unwrap()
    }

    /// A kernel whose first argument is `memory`.
    pub(crate) fn kernel(&self, module: ze_module_handle_t, name: &CStr, memory: Memory) -> Kernel {
        let desc = tagged!(ze_kernel_desc_t, ZE_STRUCTURE_TYPE_KERNEL_DESC, pKernelName: name.as_ptr());
        let kernel = get!(self, zeKernelCreate(module, &desc));
        self.set(kernel, 0, memory);
        kernel
    }

    pub(crate) fn set<T>(&self, kernel: Kernel, index: u32, value: T) {
        ok!(self, zeKernelSetArgumentValue(kernel, index, size_of::<T>(), (&raw const value).cast()));
    }

    pub(crate) fn launch(&self, list: List, kernel: Kernel, [x, y]: [u32; 2]) -> ze_result_t {
        let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: 1 };
        status!(self, zeCommandListAppendLaunchKernel(list, kernel, &groups, NO_EVENT, 0, null_mut()))
    }

    pub(crate) fn run(&self, kernel: Kernel, groups: [u32; 2]) {
        let list = self.immediate(0);
        assert_eq!(self.launch(list, kernel, groups), ZE_RESULT_SUCCESS);
        self.finish(list);
    }
}

#[test]
fn a_launch_takes_its_arguments_as_they_were_at_the_append() {
    let rig = Rig::new();
    let (module, list, data, hold) = (rig.module(&[]), rig.immediate(IN_ORDER), rig.on_device(16), rig.driver.hold());
    let [store, add_one, scale, mix] =
        [c"store", c"add_one", c"scale", c"mix"].map(|name| rig.kernel(module, name, data));
    rig.set(store, 1, 4u32);
    rig.set(scale, 1, 3u32);
    rig.set(mix, 1, data);
    rig.set(mix, 2, 1u32);

    for (kernel, items) in [(store, 4), (add_one, 3), (scale, 2), (mix, 1)] {
        assert_eq!(rig.launch(list, kernel, [items, 1]), ZE_RESULT_SUCCESS);
    }
    rig.set(scale, 1, 0u32);
    hold.release();
    rig.finish(list);

    assert_eq!(rig.read::<u32>(data, 4), [15 * 32 + 1, 15, 5, 4]);
}

#[test]
fn kernels_see_their_groups_offset_and_local_memory() {
    let rig = Rig::new();
    let (module, data) = (rig.module(&[]), rig.on_device(48));
    let [ids, reverse] = [c"global_ids", c"reverse_groups"].map(|name| rig.kernel(module, name, data));
    ok!(rig, zeKernelSetGroupSize(ids, 2, 1, 1));
    ok!(rig, zeKernelSetGlobalOffsetExp(ids, 10, 20, 30));
    ok!(rig, zeKernelSetGroupSize(reverse, 3, 1, 1));
    ok!(rig, zeKernelSetArgumentValue(reverse, 1, 12, null()));

    rig.run(ids, [1, 2]);
    rig.run(reverse, [4, 1]);

    assert_eq!(rig.read::<[u32; 3]>(data, 4), [[30, 20, 10], [30, 20, 11], [30, 21, 10], [30, 21, 11]]);
}

#[test]
fn each_module_has_its_own_constants_and_variables() {
    let rig = Rig::new();
    let data = rig.on_device(4);

    for (module, stored) in [(rig.module(&[(7, 1000)]), 1000), (rig.module(&[]), 42)] {
        rig.run(rig.kernel(module, c"store_constant", data), [1, 1]);
        let counter = get!(rig, zeModuleGetGlobalPointer(module, c"counter".as_ptr(), &mut 0));
        rig.run(rig.kernel(module, c"add_one", counter), [1, 1]);
        assert_eq!([rig.read::<u32>(data, 1), rig.read(counter, 1)], [[stored], [6]]);
    }
}

#[test]
fn a_bad_module_fails_with_a_log_that_says_why() {
    let rig = Rig::new();

    for (format, bytes, constant, reason) in [
        (ZE_MODULE_FORMAT_IL_SPIRV, &[3, 2, 0x23, 7][..], 7, "no compiler"),
        (ZE_MODULE_FORMAT_NATIVE, b"not a shared object", 7, "not a host shared object"),
        (ZE_MODULE_FORMAT_NATIVE, &rig.driver.test_module().bytes[..2000], 7, "cut short"),
        (ZE_MODULE_FORMAT_NATIVE, rig.driver.test_module().bytes, 8, "no specialisation constant 8"),
    ] {
        let (module, log) = rig.build(format, bytes, &[(constant, 0)]);
        assert!(module.is_err() && log.contains(reason), "{log}");
    }
}

#[test]
fn a_launch_needs_all_arguments_a_compute_engine_and_a_kernel_that_lasts() {
    let rig = Rig::new();
    let (module, list, data) = (rig.module(&[]), rig.immediate(0), rig.on_device(4));
    let copier = get!(rig, zeCommandListCreateImmediate(rig.context, rig.device, &queue_desc(1, 0)));
    let scale = rig.kernel(module, c"scale", data);

    refused!(rig, Kernels, rig.launch(list, scale, [1, 1]));
    rig.set(scale, 1, 2u32);
    refused!(rig, Kernels, rig.launch(copier, scale, [1, 1]));
    assert_eq!(rig.launch(list, scale, [1, 1]), ZE_RESULT_SUCCESS);
    refused!(rig, Lifetime, rig.free(data));
    refused!(rig, Lifetime, status!(rig, zeKernelDestroy(scale)));
    refused!(rig, Lifetime, status!(rig, zeModuleDestroy(module)));
}

#[test]
fn a_kernel_that_runs_past_its_allocation_is_stopped() {
    let rig = Rig::new();

    rig.run(rig.kernel(rig.module(&[]), c"add_one", rig.on_device(8)), [100, 1]);

    reported!(rig, Bounds);
}

#[test]
fn memory_behind_a_pointer_needs_residency_or_the_kernels_flag() {
    let rig = Rig::new();
    let (table, data) = (rig.on_host(8), rig.on_device(4));
    // SAFETY: It is host memory of that size.
    unsafe { table.cast::<Memory>().write(data) };
    let kernel = rig.kernel(rig.module(&[]), c"add_one_indirect", table);

    ok!(rig, zeContextMakeMemoryResident(rig.context, rig.device, data, 4));
    assert!(rig.driver.is_resident(data, rig.device));
    rig.run(kernel, [1, 1]);
    ok!(rig, zeContextEvictMemory(rig.context, rig.device, data, 4));
    rig.run(kernel, [1, 1]);
    reported!(rig, Residency);
    ok!(rig, zeKernelSetIndirectAccess(kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE));
    rig.run(kernel, [1, 1]);

    assert_eq!(rig.read::<u32>(data, 1), [0xa5a5_a5a5 + 2]);
}
