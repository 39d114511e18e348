"""OpenCL devices for opwright. `opwright.to_device(array, "opencl")` starts this plugin."""
