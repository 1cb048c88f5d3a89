//! The structures of `include/zectx_kernel.h`, which documents them. The test kernels include this file too.

use core::ffi::{c_char, c_void};

pub(crate) const MODULE_VERSION: u32 = 1;
pub(crate) const LOCAL_MEMORY: usize = 0;
pub(crate) const NOT_A_CONSTANT: u32 = u32::MAX;

#[repr(C)]
pub(crate) struct Group {
    pub(crate) id: [u32; 3],
    pub(crate) count: [u32; 3],
    pub(crate) size: [u32; 3],
    pub(crate) offset: [u32; 3],
    pub(crate) arguments: *const *mut c_void,
    pub(crate) memory: unsafe extern "C" fn(group: &Group, address: u64, size: usize) -> *mut c_void,
    pub(crate) driver: *const c_void,
    pub(crate) print: unsafe extern "C" fn(group: &Group, text: *const u8, size: usize),
}

#[repr(C)]
pub(crate) struct Kernel {
    pub(crate) name: *const c_char,
    pub(crate) run: unsafe extern "C" fn(group: &Group),
    pub(crate) argument_sizes: *const usize,
    pub(crate) argument_count: usize,
}

#[repr(C)]
pub(crate) struct Variable {
    pub(crate) name: *const c_char,
    pub(crate) address: *mut c_void,
    pub(crate) size: usize,
    pub(crate) constant_id: u32,
}

#[repr(C)]
pub(crate) struct Module {
    pub(crate) version: u32,
    pub(crate) kernels: *const Kernel,
    pub(crate) kernel_count: usize,
    pub(crate) variables: *const Variable,
    pub(crate) variable_count: usize,
}
