#include "recorded.h"

#include <algorithm>
#include <cstring>

#include "build.h"
#include "generate.h"

namespace opencl {
namespace {

constexpr int kFewAxes = 2;  // most programs have no more, and their parameters then stay small

bool IsReduction(int kind) { return kind >= OW_SUM_TO && kind <= OW_MIN_TO; }

// Only a CPU gains from knowing this, and some kinds of program gain too little.
bool IsContiguous(const Device& device, const OwProgram& p) {
  bool all = device.group == 1 && p.kind <= OW_MIN_TO;
  for (int i = IsReduction(p.kind); i < p.operand_count; ++i)
    all &= p.operands[i].role != OW_ROLE_TENSOR || p.operands[i].strides[p.ndim - 1] == 1;
  return all;
}

}  // namespace

Handle Recorded::KernelFor(const Device& device, int axes, bool contiguous) {
  Handle& kernel = kernels_[axes > kFewAxes][contiguous];
  if (kernel) return kernel;
  const std::string source =
      Generate(structure_, {axes, contiguous, device.group, device.has_double});
  int status = 0;
  const Handle made =
      cl.CreateKernel(Build(device, "a portable kernel", source, false), "step_", &status);
  Check(status, "creating a kernel");
  return kernel = made;
}

void Recorded::Launch(Device& device, Handle queue, const OwProgram& p) {
  const int axes = p.ndim - 1 <= kFewAxes ? kFewAxes : OW_MAX_RANK - 1,
            padding = axes - (p.ndim - 1);
  const int64_t length = p.shape[p.ndim - 1], group = int64_t(device.group);
  int64_t rows = 1, count = 1;  // of a reduction: those that it keeps, and those in each total
  for (int axis = 0; axis < p.ndim - 1; ++axis)
    (IsReduction(p.kind) && axis >= p.extent ? count : rows) *= p.shape[axis];
  int64_t pieces = 1, items = rows;
  if (IsReduction(p.kind)) {
    pieces = p.operands[0].strides[p.ndim - 1] ? length : 1, items = rows * pieces * group;
  } else if (p.kind == OW_ROWS) {
    items = rows * group;
  } else if (p.kind <= OW_SCATTER_ADD) {
    pieces = (length + PieceLength(device.group) - 1) / PieceLength(device.group),
    items = rows * pieces;
  }

  // As generate.h lays it out.
  static thread_local std::vector<int64_t> space;
  space.assign({rows, length, count, p.extent, p.step, pieces});
  space.insert(space.end(), size_t(padding), 1);
  for (int axis = 0; axis < p.ndim - 1; ++axis)
    space.push_back(std::max<int64_t>(p.shape[axis], 1));

  const std::lock_guard lock(device.launching);
  const Handle kernel = KernelFor(device, axes, IsContiguous(device, p));
  uint32_t next = 0;
  const auto set = [&](size_t size, const void* value) {
    Check(cl.SetKernelArg(kernel, next++, size, value), "setting a parameter");
  };
  for (const OwOperand* operand = p.operands; operand < p.operands + p.operand_count; ++operand) {
    const Memory::Place place = operand->data ? device.memory.Find(operand->data) : Memory::Place{};
    if (operand->role != OW_ROLE_INDEX) set(sizeof place.buffer, &place.buffer);
    space.insert(space.end(),
                 {int64_t(place.offset / (operand->dtype.bits / 8)), operand->strides[p.ndim - 1]});
    space.insert(space.end(), size_t(padding), 0);
    space.insert(space.end(), operand->strides, operand->strides + p.ndim - 1);
  }
  const size_t first = space.size();
  space.resize(first + size_t(p.constant_count) + 1);
  for (const OwInstruction* one = p.instructions; one < p.instructions + p.instruction_count;
       ++one) {
    if (one->code != OW_CONSTANT) continue;
    const float narrow = float(p.constants[one->a].real);
    space[first + one->a] = one->type == OW_FLOAT32 ? 0 : p.constants[one->a].integer;
    if (one->type == OW_FLOAT32) memcpy(&space[first + one->a], &narrow, sizeof narrow);
  }
  set(sizeof device.fault, &device.fault), set(space.size() * sizeof(int64_t), space.data());

  const size_t all = size_t((items + group - 1) / group * group);
  Check(
      cl.EnqueueNDRangeKernel(queue, kernel, 1, nullptr, &all, &device.group, 0, nullptr, nullptr),
      "a launch");
  if (p.kind == OW_GATHER || p.kind == OW_SCATTER_ADD) device.may_have_fault = true;
  if (!device.is_cpu) Check(cl.Flush(queue), "a launch");
}

}  // namespace opencl
