"""Times the OpenCL plugin beside PyOpenCL and hand-written kernels, on the first device.

It needs plugins/opencl and examples/llm_ops installed.
"""

import time
import timeit

import llm_ops
import numpy as np
import pyopencl as cl
from measure import print_table

import opwright

# The usual form for a GPU, where a group shares a row, and the best that we found for a CPU.
BY_HAND = """
__kernel void shared(__global const float* x, __global const float* weight, __global float* out,
                     long d, float eps) {
  __local float sums[256];
  const int lane = get_local_id(0), lanes = get_local_size(0);
  x += get_group_id(0) * d, out += get_group_id(0) * d;
  float sum = 0;
  for (long i = lane; i < d; i += lanes) sum += x[i] * x[i];
  sums[lane] = sum;
  for (int step = lanes / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < step) sums[lane] += sums[lane + step];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const float scale = rsqrt(sums[0] / d + eps);
  for (long i = lane; i < d; i += lanes) out[i] = x[i] * scale * weight[i];
}

__kernel void vectors(__global const float16* x, __global const float16* weight,
                      __global float16* out, long d, float eps) {
  x += get_global_id(0) * d / 16, out += get_global_id(0) * d / 16;
  float16 a = 0, b = 0;
  for (long i = 0; i < d / 16; i += 2) a += x[i] * x[i], b += x[i + 1] * x[i + 1];
  const float8 eight = (a + b).lo + (a + b).hi;
  const float scale = rsqrt(dot(eight.lo + eight.hi, (float4)1) / d + eps);
  for (long i = 0; i < d / 16; ++i) out[i] = x[i] * scale * weight[i];
}
"""
FORMS = [("vectors", 1), ("shared", 8), ("shared", 64), ("shared", 256)]


def contenders(queue, program, rows, d):
    """Pairs of a launch and a wait: opwright's, and then each hand-written form's."""
    rng = np.random.default_rng(0)
    host = [rng.random(shape, np.float32) for shape in ((rows, d), d, (rows, d))]
    want = llm_ops.rms_norm(*host[:2], 1e-6)
    x, weight, out = (opwright.to_device(array, "opencl") for array in host)
    np.testing.assert_allclose(llm_ops.rms_norm(x, weight, 1e-6).numpy(), want, 1e-5)
    yield lambda: llm_ops.rms_norm(x, weight, 1e-6, out=out), out.synchronize
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=one) for one in host]
    for name, group in FORMS:
        kernel = cl.Kernel(program, name)
        kernel.set_scalar_arg_dtypes([None, None, None, np.int64, np.float32])

        def launch(kernel=kernel, items=(rows * group,), group=(group,)):
            kernel(queue, items, group, *buffers, d, 1e-6)

        launch(), cl.enqueue_copy(queue, host[2], buffers[2])
        np.testing.assert_allclose(host[2], want, 1e-5)
        yield launch, queue.finish


def microseconds(pairs, calls):
    """The best of 30 rounds each, taken in turn. A round ends when the device has."""

    def once(launch, wait):
        start = time.perf_counter()
        timeit.timeit(launch, number=calls), wait()
        return (time.perf_counter() - start) / calls * 1e6

    rounds = [[once(*pair) for pair in pairs] for _ in range(30)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main():
    ours = next(one for one in opwright.devices() if one.name == "opencl:0")
    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    context = cl.Context([next(device for device in devices if device.name == ours.description)])
    queue, program = cl.CommandQueue(context), cl.Program(context, BY_HAND).build()
    print(f"{ours}\n")
    own, theirs = microseconds(list(contenders(queue, program, 1, 32))[:2], 1000)
    rows = [("A cached launch, µs", own, "PyOpenCL", theirs)]
    for shape, calls in (((32, 4096), 50), ((512, 1024), 10), ((2048, 4096), 2)):
        own, *others = microseconds(list(contenders(queue, program, *shape)), calls)
        best, (name, group) = min(zip(others, FORMS, strict=True))
        measure = f"RMSNorm, {shape[0]} x {shape[1]}, µs"
        rows.append((measure, own, f"By hand: `{name}`, in groups of {group}", best))
    print_table(rows)


if __name__ == "__main__":
    main()
