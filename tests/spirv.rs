//! SPIR-V modules on the software driver, at the level of Level Zero. tools/test-wheel runs these.

use ur_context::{Arg, Buffer, Kernel, Launch, Module, ModuleSource, Place, Queue, QueueOptions, Result};
use zectx_drivers::SoftOptions;
use zectx_testkit::TestBed;

fn text(name: &str) -> Vec<u32> {
    let padded = format!("{name}\0\0\0\0");
    padded.as_bytes().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

/// A module with these declarations and functions, and the types `uint` (1), `void` (2) and `uint (uint)` (3).
fn assemble(declarations: &[(u32, &[u32])], functions: &[(u32, &[u32])]) -> Vec<u8> {
    // The capabilities Addresses, Linkage and Kernel, and OpenCL's memory model with 64-bit addresses.
    let start: &[(u32, &[u32])] = &[(17, &[4]), (17, &[5]), (17, &[6]), (14, &[2, 2])];
    let types: &[(u32, &[u32])] = &[(21, &[1, 32, 0]), (19, &[2]), (33, &[3, 1, 1])];
    let mut words = vec![0x0723_0203, 0x1_0000, 0, 100, 0];
    for (opcode, operands) in [start, declarations, types, functions].concat() {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(operands);
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// `kernel void run(global uint *out) { *out = twice(CONSTANT); }`, where constant 7 is 1 by default.
fn caller() -> Vec<u8> {
    let entry_point = [vec![6, 20], text("run")].concat();
    let import = [vec![10, 41], text("twice"), vec![1]].concat();
    assemble(
        &[(15, &entry_point), (71, &import), (71, &[6, 1, 7])],
        &[
            (32, &[4, 5, 1]),      // global uint *
            (33, &[5, 2, 4]),      // void (global uint *)
            (50, &[1, 6, 1]),      // the constant
            (54, &[1, 10, 0, 3]),  // twice
            (55, &[1, 11]),        // its parameter
            (56, &[]),             // its end
            (54, &[2, 20, 0, 5]),  // run
            (55, &[4, 21]),        // out
            (248, &[22]),          // a label
            (57, &[1, 23, 10, 6]), // the call
            (62, &[21, 23]),       // the store
            (253, &[]),            // return
            (56, &[]),             // its end
        ],
    )
}

/// `uint twice(uint value) { return value + value; }`
fn library() -> Vec<u8> {
    let export = [vec![10, 41], text("twice"), vec![0]].concat();
    let body: &[(u32, &[u32])] =
        &[(54, &[1, 10, 0, 3]), (55, &[1, 11]), (248, &[12]), (128, &[1, 13, 11, 11]), (254, &[13]), (56, &[])];
    assemble(&[(71, &export)], body)
}

fn bed() -> TestBed {
    TestBed::soft(SoftOptions::new().spirv(true))
}

fn build(bed: &TestBed, sources: &[ModuleSource<'_>]) -> Result<Module> {
    // SAFETY: The sources are this file's modules and their binaries, or damaged ones that are refused.
    unsafe { Module::from_sources(bed.context(), bed.device(), sources) }
}

fn linked(bed: &TestBed, constant: u64) -> Result<Module> {
    let (caller, library) = (caller(), library());
    let caller = ModuleSource::spirv(&caller).with_options("-ze-opt-level=2").with_constant(7, constant);
    build(bed, &[caller, ModuleSource::spirv(&library)])
}

fn run(bed: &TestBed, module: &Module) -> Result<u32> {
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
    let mut out = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 1)?;
    // SAFETY: The kernel writes one element.
    unsafe { queue.launch(&Launch::new(&Kernel::new(module, "run")?, [1; 3], &[Arg::write(&mut out)])) }?;
    Ok(queue.read_to_vec(&out)?[0])
}

#[test]
#[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
fn a_module_with_imports_names_them_and_runs_once_it_is_linked() -> Result<()> {
    let bed = bed();
    let modules = [build(&bed, &[ModuleSource::spirv(&caller())])?, build(&bed, &[ModuleSource::spirv(&library())])?];
    assert_eq!((modules[0].has_imports()?, modules[1].has_imports()?), (true, false));
    assert!(modules[0].build_log().contains("twice"), "{}", modules[0].build_log());
    assert!(Kernel::new(&modules[0], "run").is_err());

    // SAFETY: No other thread uses the modules.
    let (alone, together) = unsafe { (Module::link(&modules[..1]), Module::link(&modules)) };

    assert!(alone.is_err_and(|error| error.to_string().contains("twice")));
    together?;
    assert_eq!(run(&bed, &modules[0])?, 2);
    assert_eq!(run(&bed, &build(&bed, &[ModuleSource::native(&modules[0].native_binary()?)])?)?, 2);
    Ok(())
}

#[test]
#[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
fn a_native_binary_keeps_its_constants_and_a_damaged_one_is_refused() -> Result<()> {
    let bed = bed();
    let mut binary = linked(&bed, 21)?.native_binary()?;

    assert_eq!(run(&bed, &build(&bed, &[ModuleSource::native(&binary)])?)?, 42);
    let middle = binary.len() / 2;
    binary[middle] ^= 1;
    assert!(build(&bed, &[ModuleSource::native(&binary)]).is_err_and(|error| error.to_string().contains("damaged")));
    Ok(())
}

#[test]
#[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
fn the_cache_tells_constants_apart_and_is_read_by_the_next_driver() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let run_with = |constant| {
        let bed = TestBed::soft(SoftOptions::new().spirv(true).spirv_cache(Some(folder.path().into())));
        run(&bed, &linked(&bed, constant)?)
    };
    let files = || folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    assert_eq!(run_with(3)?, 6);
    let first = files().remove(0);
    assert_eq!(run_with(4)?, 8);
    let second = files().into_iter().find(|file| *file != first).unwrap();

    // Only a build that comes from the cache can now give the other's result.
    std::fs::copy(&second, &first).unwrap();
    assert_eq!(run_with(3)?, 8);
    std::fs::write(&first, "damaged").unwrap();
    assert_eq!(run_with(3)?, 6);
    Ok(())
}

#[test]
#[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
fn a_kernel_waits_its_turn_on_the_engine() -> Result<()> {
    let bed = bed();
    let kernel = Kernel::new(&linked(&bed, 5)?, "run")?;
    let queue = Queue::new(bed.context(), bed.device(), &QueueOptions::new())?;
    let mut out = Buffer::<u32>::new(bed.context(), Place::Device(bed.device()), 1)?;
    let hold = bed.monitor().hold();

    // SAFETY: The kernel writes one element.
    unsafe { queue.launch(&Launch::new(&kernel, [1; 3], &[Arg::write(&mut out)])) }?;

    bed.monitor().wait_until_idle();
    assert!(!queue.is_empty()?);
    drop(hold);
    assert_eq!(queue.read_to_vec(&out)?, [10]);
    Ok(())
}

#[test]
#[ignore = "needs Intel's OpenCL CPU runtime: tools/test-wheel"]
fn what_cannot_be_built_says_why() {
    let (bed, caller) = (bed(), caller());
    for (source, cause) in [
        (ModuleSource::spirv(&caller[..caller.len() - 12]), "cut short"),
        (ModuleSource::spirv(&caller).with_options("-vc-codegen"), "ESIMD"),
    ] {
        let error = build(&bed, &[source]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
