"""Prints every answer of the adapter in UR_ADAPTERS_FORCE_LOAD as JSON, for compare_queries.py.

The queries are read from the runtime's own header, so a new release's are asked too.
"""

import ctypes
import json
import os
import re
from ctypes import byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

HEADER = (Path(os.environ["INTEL_RUNTIME"]) / "include/unified-runtime/ur_api.h").read_text()
CONSTANTS = {name: int(value, 0) for name, value in re.findall(r"\bUR_(\w+) =\s+(\d+|0x[0-9a-fA-F]+)\b", HEADER)}
ERRORS = {value: name.removeprefix("RESULT_ERROR_") for name, value in CONSTANTS.items() if "RESULT_ERROR" in name}
SPIRV = (Path(__file__).parent.parent / "ur-context/tests/core/store.spv").read_bytes()
# The caller brings an array of buffers for this one. Their sizes are another query.
NOT_ASKED = {"PROGRAM_INFO_BINARIES"}
NUMA = 1

loader = ctypes.CDLL("libur_loader.so.0")


class Partition(ctypes.Structure):
    _fields_ = [("stype", c_uint32), ("next", c_void_p), ("properties", c_void_p), ("count", c_size_t)]


def make(call: str, *arguments: object) -> c_void_p:
    """Makes a call whose last argument is a new handle."""
    made = c_void_p()
    check(call, *arguments, byref(made))
    return made


def check(call: str, *arguments: object) -> None:
    if code := loader[call](*arguments):
        raise RuntimeError(f"{call} gave {ERRORS[code]}")


def listed(call: str, *arguments: object) -> list[c_void_p]:
    """Makes a call that ends with room, a list and a count. A refusal lists nothing."""
    count = c_uint32()
    if loader[call](*arguments, 0, None, byref(count)) or not count.value:
        return []
    handles = (c_void_p * count.value)()
    check(call, *arguments, count, handles, None)
    return [c_void_p(handle) for handle in handles]


def read(call: str, subject: tuple[c_void_p, ...], query: str) -> bytes | str:
    """The answer's bytes, or the name of the error."""
    size = c_size_t()
    code = loader[call](*subject, CONSTANTS[query], c_size_t(0), None, byref(size))
    value = ctypes.create_string_buffer(size.value)
    if code == 0 and size.value:
        code = loader[call](*subject, CONSTANTS[query], size, value, None)
    return ERRORS[code] if code else value.raw


class Survey:
    def __init__(self) -> None:
        self.answers: dict[str, str] = {}
        self.names: dict[int | None, str] = {0: "null"}

    def name(self, handle: c_void_p, name: str) -> c_void_p:
        self.names[handle.value] = name
        return handle

    def ask_all(self, family: str, call: str, *subject: c_void_p) -> None:
        for kind, query in re.findall(rf"/// \[([^\n]*?)\](?:\[| ).*\n(?:\s*///.*\n)*\s*UR_({family}_\w+) =", HEADER):
            if query not in NOT_ASKED:
                self.answers[f"{self.names[subject[0].value]} {query}"] = self.show(kind, read(call, subject, query))

    def device(self, device: c_void_p) -> None:
        self.ask_all("DEVICE_INFO", "urDeviceGetInfo", device)
        # The extension for images is listed apart, so that the others must still agree.
        name, images = self.names[device.value], "cl_khr_3d_image_writes"
        extensions = self.answers[f"{name} DEVICE_INFO_EXTENSIONS"]
        self.answers[f"{name} DEVICE_INFO_EXTENSIONS"] = extensions.replace(f" {images}", "")
        self.answers[f"{name} {images}"] = str(images in extensions)

    def memory_in_use(self, context: c_void_p, device: c_void_p) -> None:
        block = make("urUSMDeviceAlloc", context, device, None, None, c_size_t(1 << 30))
        free = read("urDeviceGetInfo", (device,), "DEVICE_INFO_GLOBAL_MEM_FREE")
        self.answers["device with a block DEVICE_INFO_GLOBAL_MEM_FREE"] = self.show("uint64_t", free)
        check("urUSMFree", context, block)

    def show(self, kind: str, answer: bytes | str) -> str:
        if isinstance(answer, str):
            return answer
        if kind.endswith("bool_t"):
            return f"{any(answer)} ({len(answer)} bytes)"
        if kind.startswith("char"):
            return repr(" ".join(answer.rstrip(b"\0").decode("latin-1").split()))
        if "handle_t" in kind:
            return str([self.names.get(handle, "unknown") for handle in memoryview(answer).cast("Q")])
        return str(int.from_bytes(answer, "little")) + f" ({len(answer)} bytes)" if len(answer) <= 8 else answer.hex()

    def family_of(self, device: c_void_p) -> list[c_void_p]:
        """The device, and all that it can be divided into."""
        family, name = [device], self.names[device.value]
        for way, domain in [("BY_AFFINITY_DOMAIN", NUMA), ("BY_CSLICE", 0)]:
            how = (c_uint32 * 2)(CONSTANTS[f"DEVICE_PARTITION_{way}"], domain)
            parts = listed("urDevicePartition", device, byref(Partition(0, None, ctypes.addressof(how), 1)))
            self.answers[f"{name} DEVICE_PARTITION_{way}"] = f"{len(parts)} parts"
            for index, part in enumerate(parts):
                if part.value not in self.names:
                    family += self.family_of(self.name(part, f"{name}.{index}"))
        return family

    def devices(self, platform: c_void_p) -> list[c_void_p]:
        roots = listed("urDeviceGet", platform, CONSTANTS["DEVICE_TYPE_GPU"])
        for index, root in enumerate(roots):
            self.name(root, f"device {index}")
        for kind in ["DEFAULT", "ALL", "GPU", "CPU"]:
            found = listed("urDeviceGet", platform, CONSTANTS[f"DEVICE_TYPE_{kind}"])
            self.answers[f"platform DEVICE_TYPE_{kind}"] = str([self.names[device.value] for device in found])
        devices = [member for root in roots for member in self.family_of(root)]
        card = read("urDeviceGetInfo", (roots[0],), "DEVICE_INFO_COMPOSITE_DEVICE")
        if isinstance(card, bytes) and any(card):
            devices += self.family_of(self.name(c_void_p.from_buffer_copy(card), "card"))
        return devices

    def program(self, context: c_void_p, device: c_void_p) -> None:
        program = make("urProgramCreateWithIL", context, SPIRV, c_size_t(len(SPIRV)), None)
        self.ask_all("PROGRAM_INFO", "urProgramGetInfo", self.name(program, "unbuilt program"))
        check("urProgramBuild", context, program, b"-ze-opt-level=2")
        self.ask_all("PROGRAM_INFO", "urProgramGetInfo", self.name(program, "program"))
        self.ask_all("PROGRAM_BUILD_INFO", "urProgramGetBuildInfo", program, device)
        kernel = self.name(make("urKernelCreate", program, b"store"), "kernel")
        self.ask_all("KERNEL_INFO", "urKernelGetInfo", kernel)
        self.ask_all("KERNEL_GROUP_INFO", "urKernelGetGroupInfo", kernel, device)
        self.ask_all("KERNEL_SUB_GROUP_INFO", "urKernelGetSubGroupInfo", kernel, device)

        queue, origin = make("urQueueCreate", context, device, None), (c_size_t * 3)()
        for items in [(1 << 20, 1, 1), (96, 50, 3), (1 << 33, 1, 1)]:
            group = (c_size_t * 3)()
            check("urKernelGetSuggestedLocalWorkSize", kernel, queue, 3, origin, (c_size_t * 3)(*items), group)
            self.answers[f"kernel over {items} KERNEL_SUGGESTED_LOCAL_WORK_SIZE"] = str(list(group))
        for local_memory in [0, 32768]:
            count, group = c_uint32(), (c_size_t * 3)(64, 1, 1)
            call = "urKernelSuggestMaxCooperativeGroupCount"
            check(call, kernel, device, 3, group, c_size_t(local_memory), byref(count))
            self.answers[f"kernel with {local_memory} local bytes KERNEL_COOPERATIVE_GROUPS"] = str(count.value)
        for kind, handle in [("Queue", queue), ("Kernel", kernel), ("Program", program)]:
            check(f"ur{kind}Release", handle)


def main() -> None:
    survey = Survey()
    check("urLoaderInit", 0, None)
    adapter = survey.name(listed("urAdapterGet")[0], "adapter")
    platform = survey.name(listed("urPlatformGet", adapter)[0], "platform")
    survey.ask_all("ADAPTER_INFO", "urAdapterGetInfo", adapter)
    survey.ask_all("PLATFORM_INFO", "urPlatformGetInfo", platform)
    devices = survey.devices(platform)
    for device in devices:
        survey.device(device)
    context = survey.name(make("urContextCreate", 1, byref(devices[0]), None), "context")
    survey.ask_all("CONTEXT_INFO", "urContextGetInfo", context)
    survey.program(context, devices[0])
    survey.memory_in_use(context, devices[0])
    check("urContextRelease", context)

    asked = {key.rsplit(" ", 1)[1] for key in survey.answers}
    families = (
        "PLATFORM_INFO",
        "DEVICE_INFO",
        "PROGRAM_INFO",
        "PROGRAM_BUILD_INFO",
        "KERNEL_INFO",
        "KERNEL_GROUP_INFO",
    )
    known = {name for name in CONSTANTS if name.startswith(families) and not name.endswith("FORCE_UINT32")}
    if missed := known - asked - NOT_ASKED:
        raise RuntimeError(f"the header's comments do not give the types of {sorted(missed)}")
    print(json.dumps(survey.answers))


if __name__ == "__main__":
    main()
