#include "recorded.h"

#include <algorithm>
#include <cstring>

#include "build.h"
#include "generate.h"

namespace opencl {
namespace {

constexpr int kFewAxes = 2;  // most programs have no more, and their parameters then stay small

using opwright::IsIndexed, opwright::IsReduction;

// Only a CPU gains from knowing this, and some kinds of program gain too little.
bool IsContiguous(const Device& device, const OwProgram& p) {
  if (device.group != 1) return false;
  if (p.kind != OW_MAP && p.kind != OW_ROWS && !IsReduction(p.kind)) return false;
  const int first = IsReduction(p.kind) ? 1 : 0;  // a reduction's output is not walked along
  for (int i = first; i < p.operand_count; ++i) {
    if (p.operands[i].role == OW_ROLE_TENSOR && p.operands[i].strides[p.ndim - 1] != 1)
      return false;
  }
  return true;
}

// How a program is spread over work-items.
struct Grid {
  int64_t rows = 1;    // for a reduction, those that it keeps
  int64_t count = 1;   // the rows in each total of a reduction
  int64_t pieces = 1;  // of each row
  int64_t items = 0;
};

Grid GridOf(const Device& device, const OwProgram& p) {
  const int64_t length = p.shape[p.ndim - 1];
  const int64_t group = int64_t(device.group);
  Grid grid;
  for (int axis = 0; axis < p.ndim - 1; ++axis) {
    if (IsReduction(p.kind) && axis >= p.extent) {
      grid.count *= p.shape[axis];
    } else {
      grid.rows *= p.shape[axis];
    }
  }
  if (IsReduction(p.kind)) {
    if (p.operands[0].strides[p.ndim - 1]) grid.pieces = length;
    grid.items = grid.rows * grid.pieces * group;
  } else if (p.kind == OW_ROWS) {
    grid.items = grid.rows * group;
  } else if (p.kind == OW_MAP || IsIndexed(p.kind)) {
    grid.pieces = (length + PieceLength(device.group) - 1) / PieceLength(device.group);
    grid.items = grid.rows * grid.pieces;
  } else {
    grid.items = grid.rows;
  }
  return grid;
}

// Each takes a long. A float32 lies in its low half.
void AppendConstants(const OwProgram& p, std::vector<int64_t>& space) {
  const size_t first = space.size();
  space.resize(first + size_t(p.constant_count) + 1);
  for (int i = 0; i < p.instruction_count; ++i) {
    const OwInstruction& instruction = p.instructions[i];
    if (instruction.code == OW_REQUIRE)
      space[first + instruction.b] = p.constants[instruction.b].integer;
    if (instruction.code != OW_CONSTANT) continue;
    const OwConstant& constant = p.constants[instruction.a];
    int64_t& place = space[first + instruction.a];
    if (instruction.type == OW_FLOAT32) {
      const float narrow = float(constant.real);
      memcpy(&place, &narrow, sizeof narrow);
    } else {
      place = constant.integer;
    }
  }
}

struct Release {
  void operator()(Handle buffer) const { cl.ReleaseMemObject(buffer); }
};
// The driver keeps a buffer until the work that is queued on it has ended.
using Buffer = std::unique_ptr<void, Release>;

Buffer BufferWith(const Device& device, void* data, size_t bytes) {
  int status = 0;
  Buffer buffer(cl.CreateBuffer(device.context, kReadOnly | kCopyFromHost, bytes, data, &status));
  Check(status, "creating a buffer");
  return buffer;
}

}  // namespace

Handle Recorded::KernelFor(const Device& device, int axes, bool contiguous, bool space_in_buffer) {
  Handle& kernel = kernels_[axes > kFewAxes][contiguous];
  if (kernel) return kernel;
  const std::string source =
      Generate(structure_, {axes, contiguous, device.group, device.has_double, space_in_buffer});
  int status = 0;
  const Handle made =
      cl.CreateKernel(Build(device, "a portable kernel", source, false), "step_", &status);
  Check(status, "creating a kernel");
  return kernel = made;
}

void Recorded::Launch(Device& device, Handle queue, const OwProgram& p) {
  const int axes = p.ndim - 1 <= kFewAxes ? kFewAxes : OW_MAX_RANK - 1;
  const int padding = axes - (p.ndim - 1);
  const Grid grid = GridOf(device, p);

  // As generate.h lays it out.
  static thread_local std::vector<int64_t> space;
  space.assign({grid.rows, p.shape[p.ndim - 1], grid.count, p.extent, p.step, grid.pieces});
  space.insert(space.end(), size_t(padding), 1);
  for (int axis = 0; axis < p.ndim - 1; ++axis)
    space.push_back(std::max<int64_t>(p.shape[axis], 1));

  Handle buffers[OW_MAX_OPERANDS + 2];  // with the fault buffer, and perhaps that of `space`
  uint32_t buffer_count = 0;
  for (const OwOperand* operand = p.operands; operand < p.operands + p.operand_count; ++operand) {
    const Memory::Place place = operand->data ? device.memory.Find(operand->data) : Memory::Place{};
    if (operand->role != OW_ROLE_INDEX) buffers[buffer_count++] = place.buffer;
    space.insert(space.end(),
                 {int64_t(place.offset / (operand->dtype.bits / 8)), operand->strides[p.ndim - 1]});
    space.insert(space.end(), size_t(padding), 0);
    space.insert(space.end(), operand->strides, operand->strides + p.ndim - 1);
  }
  AppendConstants(p, space);
  buffers[buffer_count++] = device.fault;
  const size_t space_bytes = space.size() * sizeof(int64_t);
  Buffer space_buffer;
  if (buffer_count * sizeof(Handle) + space_bytes > device.parameter_bytes) {
    space_buffer = BufferWith(device, space.data(), space_bytes);
    buffers[buffer_count++] = space_buffer.get();
  }

  const std::lock_guard lock(device.launching);
  const Handle kernel = KernelFor(device, axes, IsContiguous(device, p), space_buffer != nullptr);
  for (uint32_t i = 0; i < buffer_count; ++i)
    Check(cl.SetKernelArg(kernel, i, sizeof(Handle), &buffers[i]), "setting a parameter");
  if (!space_buffer)
    Check(cl.SetKernelArg(kernel, buffer_count, space_bytes, space.data()), "setting a parameter");

  const size_t all = (size_t(grid.items) + device.group - 1) / device.group * device.group;
  Check(
      cl.EnqueueNDRangeKernel(queue, kernel, 1, nullptr, &all, &device.group, 0, nullptr, nullptr),
      "a launch");
  const auto requires_something = [](OwInstruction of) { return of.code == OW_REQUIRE; };
  if (IsIndexed(p.kind) ||
      std::any_of(p.instructions, p.instructions + p.instruction_count, requires_something))
    device.may_have_fault = true;
  if (!device.is_cpu) Check(cl.Flush(queue), "a launch");
}

}  // namespace opencl
