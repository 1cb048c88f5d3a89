use std::ffi::CStr;
use std::ptr::{from_ref, null, null_mut};

use level_zero_sys::*;
use zectx_cuda::TEST_KERNELS;

use crate::rig::{Event, List, Memory, Rig};

impl Rig {
    /// The result, the module and the log.
    fn build(&self, code: &[u8]) -> (ze_result_t, ze_module_handle_t, String) {
        let (format, mut module, mut log) = (ZE_MODULE_FORMAT_NATIVE, null_mut(), null_mut());
        let desc =
            ze_module_desc_t { format, inputSize: code.len(), pInputModule: code.as_ptr(), ..Default::default() };
        let result = attempt!(self, zeModuleCreate(self.context, self.device, &desc, &mut module, &mut log));
        let mut text = [0u8; 1024];
        ze!(self, zeModuleBuildLogGetString(log, &mut text.len(), text.as_mut_ptr().cast()));
        (result, module, String::from_utf8_lossy(&text).replace('\0', ""))
    }

    fn kernel(&self, code: &[u8], name: &CStr, first_argument: Memory) -> ze_kernel_handle_t {
        let (result, module, log) = self.build(code);
        assert_eq!(result, ZE_RESULT_SUCCESS, "{log}");
        let kernel = ze!(
            self,
            zeKernelCreate(module, &ze_kernel_desc_t { pKernelName: name.as_ptr(), ..Default::default() }),
            ..
        );
        self.set(kernel, 0, &first_argument);
        kernel
    }

    fn set<T>(&self, kernel: ze_kernel_handle_t, index: u32, value: &T) {
        ze!(self, zeKernelSetArgumentValue(kernel, index, size_of::<T>(), from_ref(value).cast()));
    }

    fn launch(&self, list: List, kernel: ze_kernel_handle_t, [x, y]: [u32; 2], waits: &[Event]) {
        let groups = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: 1 };
        ze!(
            self,
            zeCommandListAppendLaunchKernel(
                list,
                kernel,
                &groups,
                null_mut(),
                waits.len() as u32,
                waits.as_ptr().cast_mut()
            )
        );
    }

    fn words(&self, list: List, memory: Memory, count: usize) -> Vec<u32> {
        self.read(list, memory, 4 * count).as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect()
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_held_launch_keeps_the_arguments_that_it_was_appended_with() {
    let rig = Rig::new();
    let (list, gate, memory) = (rig.immediate(), rig.event(), rig.on_device(8));
    let store = rig.kernel(TEST_KERNELS, c"store", memory);
    rig.set(store, 1, &11u32);
    rig.launch(list, store, [2, 1], &[gate]);
    rig.set(store, 1, &22u32);
    rig.launch(list, store, [1, 1], &[]);

    ze!(rig, zeEventHostSignal(gate));

    assert_eq!(rig.words(list, memory, 2), [22, 11]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_local_memory_argument_gives_each_group_its_own_bytes() {
    let rig = Rig::new();
    let (list, memory, mut words) = (rig.immediate(), rig.on_device(24), [0u32, 1, 2, 3, 4, 5]);
    rig.copy(list, memory, words.as_mut_ptr().cast(), 24, null_mut(), &[]);
    let reverse = rig.kernel(TEST_KERNELS, c"reverse_groups", memory);
    ze!(rig, zeKernelSetGroupSize(reverse, 3, 1, 1));
    ze!(rig, zeKernelSetArgumentValue(reverse, 1, 12, null()));

    rig.launch(list, reverse, [2, 1], &[]);

    assert_eq!(rig.words(list, memory, 6), [2, 1, 0, 5, 4, 3]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_global_offset_reaches_a_kernel_with_a_twin_and_is_refused_for_others() {
    let rig = Rig::new();
    let (list, memory) = (rig.immediate(), rig.on_device(48));
    let [ids, add_one] = [c"global_ids", c"add_one"].map(|name| rig.kernel(TEST_KERNELS, name, memory));

    ze!(rig, zeKernelSetGlobalOffsetExp(ids, 10, 20, 30));
    rig.launch(list, ids, [2, 2], &[]);

    assert_eq!(rig.words(list, memory, 12), [10, 20, 30, 11, 20, 30, 10, 21, 30, 11, 21, 30]);
    assert_eq!(attempt!(rig, zeKernelSetGlobalOffsetExp(add_one, 1, 0, 0)), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_modules_native_binary_is_a_cubin_that_loads_and_runs() {
    let rig = Rig::new();
    let (list, memory, (_, module, _), mut size) = (rig.immediate(), rig.on_device(4), rig.build(TEST_KERNELS), 0);
    ze!(rig, zeModuleGetNativeBinary(module, &mut size, null_mut()));
    let mut cubin = vec![0; size];
    ze!(rig, zeModuleGetNativeBinary(module, &mut size, cubin.as_mut_ptr()));
    assert!(cubin.starts_with(b"\x7fELF"));

    rig.fill(list, memory, &6u32.to_ne_bytes(), 4, null_mut(), &[]);
    rig.launch(list, rig.kernel(&cubin, c"add_one", memory), [1, 1], &[]);

    assert_eq!(rig.words(list, memory, 1), [7]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn faulty_ptx_fails_with_the_compilers_message() {
    let (result, _, log) = Rig::new().build(b".version 6.0\n.target sm_50\n.entry broken() { frobnicate; }");

    assert_eq!(result, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
    assert!(log.contains("frobnicate"), "{log}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_run_of_a_list_gives_the_same_order_of_launches_and_other_commands() {
    let rig = Rig::new();
    let (mut list, runner, memory) = (rig.regular(), rig.immediate(), rig.on_device(8));
    let [add_one, scale] = [c"add_one", c"scale"].map(|name| rig.kernel(TEST_KERNELS, name, memory));
    for factor in [2u32, 3] {
        rig.set(scale, 1, &factor);
        [add_one, scale, add_one].into_iter().for_each(|kernel| rig.launch(list, kernel, [1, 1], &[]));
        rig.copy(list, memory.wrapping_byte_add(4), memory, 4, null_mut(), &[]);
    }
    ze!(rig, zeCommandListClose(list));
    rig.fill(runner, memory, &[0], 8, null_mut(), &[]);

    for expected in [13, 91, 559] {
        ze!(rig, zeCommandListImmediateAppendCommandListsExp(runner, 1, &mut list, null_mut(), 0, null_mut()));
        assert_eq!(rig.words(runner, memory, 2), [expected; 2]);
    }
}
