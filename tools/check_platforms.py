"""Checks what a program sees under `zectx run --driver soft`. tools/test-wheel runs it."""

import importlib

dpctl = importlib.import_module("dpctl")

platforms = {platform.name: platform.backend.name for platform in dpctl.get_platforms()}
print(platforms)
level_zero = [platform.name for platform in dpctl.get_platforms() if platform.backend.name == "level_zero"]
assert len(level_zero) == 1 and "zectx" in level_zero[0], "ours is not the one Level Zero platform"
assert "opencl" in platforms.values(), "the OpenCL devices are hidden"
assert dpctl.select_default_device().name == "zectx software device", "the default device is not ours"
