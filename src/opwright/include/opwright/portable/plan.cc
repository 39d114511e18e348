// Shapes and strides. The build compiles this once, for all of a project's portable kernels.
#include <opwright/portable/plan.h>

namespace ow::detail {
namespace {

template <class... Parts>
[[noreturn]] void Refuse(Parts... parts) {
  Fail(nullptr, 0, nullptr, parts...);
}

void AddShape(Message& message, const int64_t* shape, int ndim) {
  message.Add('[');
  for (int i = 0; i < ndim; ++i) {
    if (i > 0) message.Add(", ");
    message.Add(shape[i]);
  }
  message.Add(']');
}

// An index is an operand whose offset is its value.
void SetIndexStrides(const OwProgram& p, OwOperand& operand, Index index, int rank) {
  if (index.flat) {
    uint64_t stride = 1;
    for (int axis = p.ndim - 1; axis >= 0; --axis) {
      operand.strides[axis] = int64_t(stride);
      stride *= uint64_t(p.shape[axis]);
    }
    return;
  }
  if (index.axis < -rank || index.axis >= rank) FailAxis(index.axis, rank);
  const int64_t counted = (index.axis + rank) % rank;
  for (int axis = 0; axis < p.ndim; ++axis) operand.strides[axis] = axis == counted ? 1 : 0;
}

using opwright::IsReduction;
using opwright::IsTopK;
using opwright::KeepsRows;

}  // namespace

Layout::Layout(const int64_t* sizes, size_t count) : ndim(int(count)) {
  if (count > OW_MAX_RANK) Refuse("a tensor has at most ", OW_MAX_RANK, " dimensions, got ", count);
  int64_t stride = 1;
  for (int i = ndim - 1; i >= 0; --i) {
    shape[i] = sizes[i];
    strides[i] = stride;
    if (sizes[i] < 0 || __builtin_mul_overflow(stride, sizes[i] ? sizes[i] : 1, &stride))
      Refuse("a tensor cannot have the size ", sizes[i], " in axis ", i);
  }
}

void Layout::ReadView(const void* view) {
  View<char> tensor;
  memcpy(&tensor, view, sizeof tensor);
  ndim = tensor.ndim();
  for (int i = 0; i < ndim; ++i) {
    shape[i] = tensor.shape(i);
    strides[i] = tensor.stride(i);
  }
}

void Layout::WriteView(void* view, const void* data) {
  const View<char> tensor(OwTensor{const_cast<void*>(data), {}, ndim, {}, shape, strides, 0});
  memcpy(view, &tensor, sizeof tensor);
}

int Layout::Axis(int64_t axis) const {
  if (axis < -ndim || axis >= ndim) FailAxis(axis, ndim);
  return int(axis < 0 ? axis + ndim : axis);
}

int64_t Layout::Size() const {
  uint64_t size = 1;
  for (int i = 0; i < ndim; ++i) size *= uint64_t(shape[i]);
  return int64_t(size);
}

int64_t Layout::Narrow(int64_t axis, int64_t start, int64_t length, int64_t step) {
  const int at = Axis(axis);
  const __int128 last = start + __int128(length - 1) * step;
  if (length < 0 || step == 0 ||
      (length && (start < 0 || start >= shape[at] || last < 0 || last >= shape[at]))) {
    Refuse("narrow: ", length, " elements from ", start, " in steps of ", step,
           " do not fit an axis of size ", shape[at]);
  }
  const int64_t offset = length && Size() ? start * strides[at] : 0;
  shape[at] = length;
  if (length > 1) strides[at] *= step;
  return offset;
}

void Layout::Unsqueeze(const int64_t* axes, size_t count) {
  if (ndim + count > OW_MAX_RANK) Refuse("a tensor has at most ", OW_MAX_RANK, " dimensions");
  int old = ndim;
  ndim += int(count);
  bool added[OW_MAX_RANK] = {};
  for (size_t i = 0; i < count; ++i) {
    if (std::exchange(added[Axis(axes[i])], true)) Refuse("axis ", axes[i], " is named twice");
  }
  for (int i = ndim - 1; i >= 0; --i) {
    if (!added[i]) --old;
    strides[i] = added[i] ? 1 : strides[old];
    shape[i] = added[i] ? 1 : shape[old];
  }
}

void Layout::Transpose(int64_t a, int64_t b) {
  std::swap(shape[Axis(a)], shape[Axis(b)]);
  std::swap(strides[Axis(a)], strides[Axis(b)]);
}

void Layout::Reshape(const int64_t* sizes, size_t count) {
  const Layout packed(shape, size_t(ndim));
  const Layout wanted(sizes, count);
  for (int i = 0; i < ndim && Size(); ++i) {
    if (shape[i] > 1 && strides[i] != packed.strides[i])
      Refuse("reshape needs a contiguous tensor");
  }
  if (wanted.Size() != Size())
    Refuse("reshape: ", Size(), " elements cannot become ", wanted.Size());
  *this = wanted;
}

bool Layout::Scattered(int64_t axis_from_end, const Layout& source, Layout& indices) {
  if (source.ndim > ndim || indices.ndim > ndim) return false;
  while (indices.ndim < ndim) {
    const int64_t first = 0;
    indices.Unsqueeze(&first, 1);
  }
  const int indexed = Axis(axis_from_end);
  for (int axis = 0; axis < ndim; ++axis) {
    const int own = axis - (ndim - source.ndim);
    const int64_t from = own < 0 ? 1 : source.shape[own];
    if (axis == indexed) shape[axis] = from == 1 ? indices.shape[axis] : from;
    for (const int64_t size : {from, indices.shape[axis]}) {
      if (size != 1 && size != shape[axis]) return false;
    }
  }
  if (indices.shape[indexed] == 1) indices.strides[indexed] = 0;
  indices.shape[indexed] = shape[indexed];
  return Size() > 0;
}

Planner::Planner(int kind, int output_count) {
  program.version = OW_PROGRAM_VERSION;
  program.size = sizeof program;
  program.kind = kind;
  program.output_count = output_count;
  program.operand_count = 0;
  program.instruction_count = 0;
  program.constant_count = 0;
  program.extent = 0;
  program.step = 0;
  program.instructions = nullptr;
  program.constants = nullptr;
}

void Planner::Add(const Layout& layout, const void* data, OwDataType dtype, int role) {
  Given& given = given_[program.operand_count];
  OwOperand& operand = program.operands[program.operand_count++];
  operand.data = const_cast<void*>(data);
  operand.dtype = dtype;
  operand.role = role;
  given.ndim = layout.ndim;
  for (int i = 0; i < layout.ndim; ++i) {
    given.shape[i] = layout.shape[i];
    operand.strides[i] = layout.strides[i];
  }
}

void Planner::AddInput(Index index) {
  given_[program.operand_count].index = index;
  Add(Layout(nullptr, 0), nullptr, DataTypeOf<int64_t>(), OW_ROLE_INDEX);
}

// The indexed axis takes no part in broadcasting.
void Planner::SetIndexed(int64_t axis) {
  indexed_ = program.operand_count - 1;
  const Given& given = given_[indexed_];
  if (axis < -given.ndim || axis >= given.ndim) FailAxis(axis, given.ndim);
  indexed_axis_ = int(axis < 0 ? axis + given.ndim : axis);
  program.extent = given.shape[indexed_axis_];
  program.step = program.operands[indexed_].strides[indexed_axis_];
}

void Planner::Refuse(const char* reason) const {
  Message message("ow::", opwright::KindName(program.kind), ": ", reason, ". The shapes are ");
  for (int i = 0; i < program.operand_count; ++i) {
    if (program.operands[i].role == OW_ROLE_INDEX) continue;
    if (i > 0) message.Add(i == program.output_count ? " from " : ", ");
    AddShape(message, given_[i].shape, given_[i].ndim);
  }
  Fail(nullptr, 0, nullptr, message.text());
}

void Planner::Broadcast() {
  OwProgram& p = program;
  int rank = 0;
  for (int i = 0; i < p.operand_count; ++i) {
    if (p.operands[i].role == OW_ROLE_TENSOR && given_[i].ndim > rank) rank = given_[i].ndim;
  }
  if (rank == 0 && KeepsRows(p.kind)) Refuse("it needs a tensor that has rows");
  p.ndim = rank ? rank : 1;
  // Each operand's sizes along the program's axes. -1 stands outside broadcasting.
  int64_t sizes[OW_MAX_OPERANDS][OW_MAX_RANK];
  for (int axis = 0; axis < p.ndim; ++axis) p.shape[axis] = 1;
  for (int i = 0; i < p.operand_count; ++i) {
    const Given& given = given_[i];
    OwOperand& operand = p.operands[i];
    const bool per_row = operand.role == OW_ROLE_PER_ROW;
    if (per_row && (given.ndim > rank || (given.ndim == rank && given.shape[rank - 1] != 1)))
      Refuse("a tensor with one value for each row must lack the last axis, or have 1 there");
    const bool lacks_last_axis = per_row && given.ndim < rank;
    const int shift = p.ndim - given.ndim - (lacks_last_axis ? 1 : 0);
    for (int axis = p.ndim - 1; axis >= 0; --axis) {
      const int own = axis - shift;
      const bool last = axis == p.ndim - 1;
      const bool present = own >= 0 && own < given.ndim;
      const bool short_row = last && IsTopK(p.kind) && i < p.output_count;
      const bool apart = (last && per_row) || (i == indexed_ && own == indexed_axis_);
      int64_t size = present ? given.shape[own] : 1;
      if (apart || short_row) size = -1;
      sizes[i][axis] = size;
      operand.strides[axis] = present && !apart && size != 1 ? operand.strides[own] : 0;
      if (size == 1 || size < 0) continue;
      if (p.shape[axis] != 1 && p.shape[axis] != size) Refuse("the tensors do not broadcast");
      p.shape[axis] = size;
    }
  }
  for (int i = 0; i < p.output_count && !IsReduction(p.kind); ++i) {
    for (int axis = 0; axis < p.ndim; ++axis) {
      if (sizes[i][axis] == 1 && p.shape[axis] != 1) Refuse("an output must have the whole shape");
    }
  }
  for (int i = 0; i < p.operand_count; ++i) {
    if (p.operands[i].role == OW_ROLE_INDEX)
      SetIndexStrides(p, p.operands[i], given_[i].index, rank);
  }
}

bool Planner::IsEmpty() const {
  bool empty = false;
  for (int axis = 0; axis < program.ndim; ++axis) empty |= program.shape[axis] == 0;
  return empty;
}

// An output that is also an input is safe only where each element is read, and then written.
void Planner::CheckSharing() const {
  const OwProgram& p = program;
  const bool in_step = p.kind == OW_MAP || p.kind == OW_ROWS || p.kind == OW_CUMSUM;
  for (const OwOperand* out = p.operands; out < p.operands + p.output_count; ++out) {
    for (const OwOperand* in = p.operands + p.output_count; in < p.operands + p.operand_count;
         ++in) {
      if (in->data != out->data || !in->data || IsEmpty() || (indexed_ >= 0 && !p.extent)) continue;
      if (!in_step) Refuse("its output cannot be one of its inputs. Write to an ow::temporary");
      if (memcmp(in->strides, out->strides, size_t(p.ndim) * sizeof(int64_t)))
        Refuse("an output is an input in another order. Write to an ow::temporary");
    }
  }
}

void Arrange(OwProgram& p) {
  const auto reduced = [&](int axis) {
    return IsReduction(p.kind) && !p.operands[0].strides[axis];
  };
  int order[OW_MAX_RANK];
  int count = 0;
  int inner = p.ndim - 1;
  while (inner > 0 && p.shape[inner] == 1 && !KeepsRows(p.kind)) --inner;
  for (bool wanted : {false, true}) {
    for (int axis = 0; axis < inner; ++axis) {
      if (p.shape[axis] != 1 && reduced(axis) == wanted) order[count++] = axis;
    }
  }
  order[count++] = inner;
  int64_t shape[OW_MAX_RANK];
  int merged = 0;
  int kept[OW_MAX_RANK];
  for (int i = 0; i < count; ++i) {
    const int axis = order[i];
    bool joins = merged > 0 && !(KeepsRows(p.kind) && axis == inner);
    for (int j = 0; j < p.operand_count && joins; ++j) {
      const int64_t* strides = p.operands[j].strides;
      joins = strides[kept[merged - 1]] == strides[axis] * p.shape[axis] &&
              reduced(kept[merged - 1]) == reduced(axis);
    }
    if (!joins) shape[merged++] = 1;
    shape[merged - 1] *= p.shape[axis];
    kept[merged - 1] = axis;
  }
  for (int i = 0; i + 1 < merged && IsReduction(p.kind); ++i) {
    if (!reduced(kept[i])) ++p.extent;
  }
  for (int j = 0; j < p.operand_count; ++j) {
    int64_t strides[OW_MAX_RANK];
    for (int i = 0; i < merged; ++i) strides[i] = p.operands[j].strides[kept[i]];
    for (int i = 0; i < merged; ++i) p.operands[j].strides[i] = strides[i];
  }
  p.ndim = merged;
  for (int i = 0; i < merged; ++i) p.shape[i] = shape[i];
}

bool Planner::Finish() {
  Broadcast();
  if (IsTopK(program.kind)) {
    const auto last = [&](int i) {
      return given_[i].ndim ? given_[i].shape[given_[i].ndim - 1] : -1;
    };
    program.extent = last(0);
    if (last(0) != last(1) || last(0) < 0 || last(0) > last(2))
      Refuse("its outputs must have one last size, which is at most that of the input");
  }
  bool has_work = false;
  for (int i = 0; i < program.output_count; ++i) {
    bool empty = false;
    for (int axis = 0; axis < given_[i].ndim; ++axis) empty |= given_[i].shape[axis] == 0;
    has_work |= !empty;
  }
  if (opwright::IsScatter(program.kind)) has_work = !IsEmpty();  // its indices are always checked
  if (!has_work) return false;
  CheckSharing();
  Arrange(program);
  return true;
}

}  // namespace ow::detail
