//! The device properties that say what kernels may use.

use ur_context::Device;
use ur_context::level_zero::sys::*;
use ur_sys::*;

use super::info::{INTEL, translate};
use crate::abi::{Info, Result};

/// The extensions of every Level Zero device.
pub(crate) const COMMON_EXTENSIONS: &str =
    "cl_khr_il_program cl_khr_subgroups cl_intel_subgroups cl_intel_subgroups_short cl_intel_required_subgroup_size";

/// The first release of Intel's driver whose compiler reads a sub-group's clock.
const SUB_GROUP_CLOCK: (u32, u32, u32) = (1, 6, 34666);

pub(super) fn get_info(device: &Device, name: ur_device_info_t, info: Info) -> Result {
    let module = || device.native().module_properties();
    let is_intels = device.properties().vendor_id == INTEL;
    match name {
        UR_DEVICE_INFO_SINGLE_FP_CONFIG => info.value(floating_point(module()?.fp32flags)),
        UR_DEVICE_INFO_HALF_FP_CONFIG => info.value(floating_point(module()?.fp16flags)),
        UR_DEVICE_INFO_DOUBLE_FP_CONFIG => info.value(floating_point(module()?.fp64flags)),
        UR_DEVICE_INFO_ATOMIC_64 => info.value(module()?.flags & ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS != 0),
        UR_DEVICE_INFO_MAX_PARAMETER_SIZE => info.value(module()?.maxArgumentsSize as usize),
        UR_DEVICE_INFO_PRINTF_BUFFER_SIZE => info.value(module()?.printfBufferSize as usize),
        UR_DEVICE_INFO_IL_VERSION => match module()?.spirvVersionSupported {
            0 => info.text(""),
            version => info.text(format!("SPIR-V_{}.{}", version >> 16, version & 0xffff)),
        },
        UR_DEVICE_INFO_ESIMD_SUPPORT => info.value(is_intels),
        UR_DEVICE_INFO_CLOCK_SUB_GROUP_SUPPORT_EXP => {
            info.value(is_intels && device.native().driver().release().numbers() >= SUB_GROUP_CLOCK)
        }
        UR_DEVICE_INFO_2D_BLOCK_ARRAY_CAPABILITIES_EXP => {
            let blocks = device.native().block_access()?;
            let load = if blocks.load { UR_EXP_DEVICE_2D_BLOCK_ARRAY_CAPABILITY_FLAG_LOAD } else { 0 };
            info.value(load | if blocks.store { UR_EXP_DEVICE_2D_BLOCK_ARRAY_CAPABILITY_FLAG_STORE } else { 0 })
        }
        UR_DEVICE_INFO_BFLOAT16_CONVERSIONS_NATIVE => info.value(converts_bfloat16(device)),
        UR_DEVICE_INFO_EXTENSIONS => info.text(extensions(device)?),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_CHAR..=UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_HALF
        | UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_LONG_LONG
        | UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_LONG_LONG => info.value(vector_width(device, name)?),
        _ => super::sensors::get_info(device, name, info),
    }
}

/// That of the device's widest mode, or what Intel's GPUs have if the driver does not say.
fn vector_width(device: &Device, name: ur_device_info_t) -> Result<u32> {
    let widest = device.native().vector_widths()?.into_iter().max_by_key(|mode| mode.vector_width_size);
    let width = |of: fn(ze_device_vector_width_properties_ext_t) -> u32, usual| widest.map_or(usual, of);
    let flags = device.native().module_properties()?.flags;
    let (halves, doubles) = (flags & ZE_DEVICE_MODULE_FLAG_FP16 != 0, flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0);
    Ok(match name {
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_CHAR => width(|mode| mode.preferred_vector_width_char, 16),
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_CHAR => width(|mode| mode.native_vector_width_char, 16),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_SHORT => width(|mode| mode.preferred_vector_width_short, 8),
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_SHORT => width(|mode| mode.native_vector_width_short, 8),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_INT => width(|mode| mode.preferred_vector_width_int, 4),
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_INT => width(|mode| mode.native_vector_width_int, 4),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_LONG | UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_LONG_LONG => {
            width(|mode| mode.preferred_vector_width_long, 1)
        }
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_LONG | UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_LONG_LONG => {
            width(|mode| mode.native_vector_width_long, 1)
        }
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_FLOAT => width(|mode| mode.preferred_vector_width_float, 1),
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_FLOAT => width(|mode| mode.native_vector_width_float, 1),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_HALF if halves => width(|mode| mode.preferred_vector_width_half, 8),
        UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_HALF if halves => width(|mode| mode.native_vector_width_half, 8),
        UR_DEVICE_INFO_PREFERRED_VECTOR_WIDTH_DOUBLE | UR_DEVICE_INFO_NATIVE_VECTOR_WIDTH_DOUBLE if doubles => 1,
        // The device lacks the type.
        _ => 0,
    })
}

/// Ponte Vecchio does, also under a driver from before the extension.
fn converts_bfloat16(device: &Device) -> bool {
    let is_ponte_vecchio = device.properties().vendor_id == INTEL && device.properties().device_id & 0xff0 == 0xbd0;
    is_ponte_vecchio || device.native().driver().has_extension(ZE_BFLOAT16_CONVERSIONS_EXT_NAME)
}

/// The names by which the SYCL runtime learns what kernels may use.
fn extensions(device: &Device) -> Result<String> {
    let flags = device.native().module_properties()?.flags;
    let all = [
        (true, COMMON_EXTENSIONS),
        (flags & ZE_DEVICE_MODULE_FLAG_FP16 != 0, "cl_khr_fp16"),
        (flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0, "cl_khr_fp64"),
        (flags & ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS != 0, "cl_khr_int64_base_atomics cl_khr_int64_extended_atomics"),
        (converts_bfloat16(device), "cl_intel_bfloat16_conversions"),
    ];
    Ok(all.into_iter().filter_map(|(has, names)| has.then_some(names)).collect::<Vec<_>>().join(" "))
}

fn floating_point(flags: ze_device_fp_flags_t) -> ur_device_fp_capability_flags_t {
    let pairs = [
        (ZE_DEVICE_FP_FLAG_DENORM, UR_DEVICE_FP_CAPABILITY_FLAG_DENORM),
        (ZE_DEVICE_FP_FLAG_INF_NAN, UR_DEVICE_FP_CAPABILITY_FLAG_INF_NAN),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_ZERO, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_ZERO),
        (ZE_DEVICE_FP_FLAG_ROUND_TO_INF, UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_INF),
        (ZE_DEVICE_FP_FLAG_FMA, UR_DEVICE_FP_CAPABILITY_FLAG_FMA),
        (ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT, UR_DEVICE_FP_CAPABILITY_FLAG_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        (ZE_DEVICE_FP_FLAG_SOFT_FLOAT, UR_DEVICE_FP_CAPABILITY_FLAG_SOFT_FLOAT),
    ];
    translate(flags, &pairs)
}
