//! Buffers that follow their use from device to device.
