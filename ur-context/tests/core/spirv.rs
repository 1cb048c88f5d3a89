//! SPIR-V, which only a real driver compiles. Intel's simulation runs no kernel, so these check no results.

use ur_context::{Arg, Buffer, Kernel, Launch, Module, ModuleSource, Place, Result};
use zectx_testkit::TestBed;

use crate::{modes, queue};

const STORE: &[u8] = include_bytes!("store.spv");

#[test]
#[ignore = "needs Intel's driver: ZECTX_TEST_DRIVER=system tools/with-intel-driver cargo test"]
fn a_spirv_kernel_builds_and_launches_in_every_mode() -> Result<()> {
    let bed = TestBed::new();
    let source = ModuleSource::spirv(STORE).with_options("-ze-opt-level=2").with_constant(7, 100);
    // SAFETY: The module is valid SPIR-V, and the driver made the binary.
    let (compiled, reloaded) = unsafe {
        let compiled = Module::new(bed.context(), bed.device(), &source)?;
        let binary = compiled.native_binary()?;
        (compiled, Module::new(bed.context(), bed.device(), &ModuleSource::native(&binary))?)
    };
    assert_eq!(compiled.kernel_names()?, ["store"]);

    for (options, module) in modes().zip([&compiled, &reloaded].into_iter().cycle()) {
        let (queue, kernel) = (queue(&bed, &options)?, Kernel::new(module, "store")?);
        assert_eq!(kernel.properties()?.arguments, 2);
        assert_eq!(4096 % kernel.suggest_group_size([4096, 1, 1])?[0], 0);
        let mut out = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 4096)?;
        // SAFETY: The kernel writes one element for each work-item.
        unsafe { queue.launch(&Launch::new(&kernel, [4096, 1, 1], &[Arg::write(&mut out), Arg::value(&1_u32)])) }?;
        queue.finish()?;
    }
    Ok(())
}

#[test]
fn bytes_that_are_not_spirv_never_reach_the_compiler() {
    let bed = TestBed::new();
    for bytes in [&[0; 64], &STORE[..8], b"kernel void source_text() {}".as_slice()] {
        // SAFETY: The bytes are refused.
        let error = unsafe { Module::new(bed.context(), bed.device(), &ModuleSource::spirv(bytes)) }.unwrap_err();
        assert!(error.to_string().contains("SPIR-V header"), "{error}");
    }
}
