// A shared library with a device function. It goes without SYCL's headers, which take long to compile.

__attribute__((sycl_device)) unsigned triple(unsigned value) { return value * 3; }
