//! The kernels that the project's tests launch. `TEST_KERNELS` in the crate's root says what each does.
#![no_std]

#[path = "../src/abi.rs"]
mod abi;

use core::ffi::CStr;

use abi::{Group, Kernel, LOCAL_MEMORY, MODULE_VERSION, Module, NOT_A_CONSTANT, Variable};

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

impl Group {
    /// The address of an argument's value.
    fn argument<T>(&self, index: usize) -> *mut T {
        // SAFETY: Each kernel asks only for the arguments that it declares.
        unsafe { *self.arguments.add(index) }.cast()
    }

    fn value<T: Copy>(&self, index: usize) -> T {
        // SAFETY: The driver has checked the argument's size, and aligns its value.
        unsafe { *self.argument(index) }
    }

    /// `count` elements of the array at `address`, from element `first`.
    #[allow(clippy::mut_from_ref)]
    fn elements<T>(&self, address: u64, first: usize, count: usize) -> Option<&mut [T]> {
        // SAFETY: The driver gives null, or that many bytes for the length of the call.
        unsafe {
            let start = (self.memory)(self, address + (first * size_of::<T>()) as u64, count * size_of::<T>());
            (!start.is_null()).then(|| core::slice::from_raw_parts_mut(start.cast(), count))
        }
    }

    /// Visits each row of items with the linear id of its first, its length, and the global id of its first.
    fn rows(&self, mut visit: impl FnMut(usize, usize, [u32; 3]) -> Option<()>) -> Option<()> {
        let [x, y0, z0] = [0, 1, 2].map(|axis| self.id[axis] * self.size[axis]);
        let [width, height] = [0, 1].map(|axis| self.count[axis] as usize * self.size[axis] as usize);
        for z in z0..z0 + self.size[2] {
            for y in y0..y0 + self.size[1] {
                let first = (z as usize * height + y as usize) * width + x as usize;
                visit(first, self.size[0] as usize, [x + self.offset[0], y + self.offset[1], z + self.offset[2]])?;
            }
        }
        Some(())
    }

    /// Replaces each item's element of the array at `address`.
    fn update(&self, address: u64, change: impl Fn(u32) -> u32) {
        self.rows(|first, count, _| {
            self.elements(address, first, count)?.iter_mut().for_each(|element| *element = change(*element));
            Some(())
        });
    }
}

extern "C" fn add_one(group: &Group) {
    group.update(group.value(0), |old| old.wrapping_add(1));
}

extern "C" fn scale(group: &Group) {
    group.update(group.value(0), |old| old.wrapping_mul(group.value(1)));
}

extern "C" fn store(group: &Group) {
    group.update(group.value(0), |_| group.value(1));
}

extern "C" fn store_constant(group: &Group) {
    // SAFETY: The driver writes the constant only while it loads the module.
    let constant = unsafe { (&raw const CONSTANT).read_volatile() };
    group.update(group.value(0), |_| constant);
}

extern "C" fn add_one_indirect(group: &Group) {
    if let Some(&mut [address]) = group.elements::<u64>(group.value(0), 0, 1) {
        group.update(address, |old| old.wrapping_add(1));
    }
}

extern "C" fn mix(group: &Group) {
    let salt: u32 = group.value(2);
    group.rows(|first, count, _| {
        let source = group.elements::<u32>(group.value(1), first, count)?.as_ptr();
        let target = group.elements::<u32>(group.value(0), first, count)?.as_mut_ptr();
        for item in 0..count {
            // SAFETY: Both have `count` elements. They may be the same array, so neither is held by reference.
            unsafe {
                *target.add(item) =
                    (*target.add(item)).wrapping_mul(31).wrapping_add(*source.add(item)).wrapping_add(salt);
            }
        }
        Some(())
    });
}

extern "C" fn reverse_groups(group: &Group) {
    group.rows(|first, count, _| {
        let row = group.elements::<u32>(group.value(0), first, count)?;
        // SAFETY: The launch gives one element of local memory for each item.
        let local = unsafe { core::slice::from_raw_parts_mut(group.argument::<u32>(1), count) };
        local.iter_mut().zip(row.iter()).for_each(|(to, from)| *to = *from);
        row.iter_mut().zip(local.iter().rev()).for_each(|(to, from)| *to = *from);
        Some(())
    });
}

extern "C" fn global_ids(group: &Group) {
    group.rows(|first, count, [x, y, z]| {
        group.elements(group.value(0), first, count)?.iter_mut().zip(x..).for_each(|(id, x)| *id = [x, y, z]);
        Some(())
    });
}

extern "C" fn say(group: &Group) {
    let line = [group.value::<u32>(0) as u8, b'\n'];
    // SAFETY: The line has that many bytes.
    unsafe { (group.print)(group, line.as_ptr(), line.len()) };
}

static mut CONSTANT: u32 = 42;
static mut COUNTER: u32 = 5;

const fn kernel(name: &'static CStr, run: extern "C" fn(&Group), sizes: &'static [usize]) -> Kernel {
    Kernel { name: name.as_ptr(), run, argument_sizes: sizes.as_ptr(), argument_count: sizes.len() }
}

const KERNELS: &[Kernel] = &[
    kernel(c"add_one", add_one, &[8]),
    kernel(c"scale", scale, &[8, 4]),
    kernel(c"mix", mix, &[8, 8, 4]),
    kernel(c"reverse_groups", reverse_groups, &[8, LOCAL_MEMORY]),
    kernel(c"global_ids", global_ids, &[8]),
    kernel(c"add_one_indirect", add_one_indirect, &[8]),
    kernel(c"store", store, &[8, 4]),
    kernel(c"store_constant", store_constant, &[8]),
    kernel(c"say", say, &[4]),
];

static mut VARIABLES: [Variable; 2] = [
    Variable { name: c"constant".as_ptr(), address: (&raw mut CONSTANT).cast(), size: 4, constant_id: 7 },
    Variable { name: c"counter".as_ptr(), address: (&raw mut COUNTER).cast(), size: 4, constant_id: NOT_A_CONSTANT },
];

#[unsafe(export_name = "zectx_module")]
static mut MODULE: Module = Module {
    version: MODULE_VERSION,
    kernels: KERNELS.as_ptr(),
    kernel_count: KERNELS.len(),
    variables: (&raw const VARIABLES).cast(),
    variable_count: 2,
};
