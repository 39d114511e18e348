// Interprets a program on the CPU. Each instruction goes over a whole row, or a tile of a map, so
// choosing it costs little.
#include <opwright/portable/exact.h>

OW_DETAIL_BEGIN_EXACT

#include <opwright/derive/devices/dispatch.h>
#include <opwright/derive/kernel.h>
#include <opwright/portable/cpu/launch.h>

#include <algorithm>
#include <vector>

namespace ow::derive {
namespace {

using namespace detail;
using B = Simd<float, false>;

constexpr int64_t kTile = 256;  // elements

// A value's vectors. One that is the same along the row has only the first.
struct Vectors {
  template <class T>
  B::Raw<T> At(int64_t at) const {
    return LoadBytes<B::Raw<T>>(data + (varies ? at : 0) * sizeof(B::Lane<T>));
  }

  template <class Compute>
  void Fill(int64_t length, Compute compute) const {
    const Vectors own = *this;  // a copy, which no store can be thought to change
    for (int64_t at = 0; at < (own.varies ? length : 1); at += B::kLanes) {
      const auto vector = compute(at);
      StoreBytes(own.data + at * (sizeof vector / B::kLanes), vector);
    }
  }

  char* data;
  bool varies;
};

std::vector<int> OperandsOf(const OwInstruction& instruction) {
  if (instruction.code == OW_LOAD || instruction.code == OW_CONSTANT) return {};
  if (instruction.code == OW_STORE) return {instruction.b};
  if (instruction.code == OW_WHERE) return {instruction.a, instruction.b, instruction.c};
  if (opwright::IsBinary(instruction.code)) return {instruction.a, instruction.b};
  return {instruction.a};
}

class Interpreter {
 public:
  // Values share a slot of memory if one is done with before the other is made.
  explicit Interpreter(const OwProgram& program)
      : p_(program), slots_(p_.instruction_count), varies_(p_.instruction_count) {
    std::vector<int> last_use(p_.instruction_count);
    for (int i = 0; i < p_.instruction_count; ++i) {
      const OwInstruction& instruction = p_.instructions[i];
      varies_[i] =
          instruction.code == OW_LOAD && p_.operands[instruction.a].role != OW_ROLE_PER_ROW;
      for (const int operand : OperandsOf(instruction)) {
        last_use[operand] = i;
        if (varies_[operand] && !opwright::IsRowReduction(instruction.code)) varies_[i] = true;
      }
    }
    std::vector<int> busy_until;
    for (int i = 0; i < p_.instruction_count; ++i) {
      const auto is_free = [&](int last) { return last < i; };
      slots_[i] =
          int(std::find_if(busy_until.begin(), busy_until.end(), is_free) - busy_until.begin());
      slot_count_ = std::max(slot_count_, slots_[i] + 1);
      busy_until.resize(slot_count_);
      busy_until[slots_[i]] = last_use[i];
    }
  }

  static void Body(const void* closure, char* const* data, int64_t length, Spare& spare,
                   const Ahead*) {
    const Interpreter& self = *static_cast<const Interpreter*>(closure);
    const int64_t most = self.p_.kind == OW_ROWS ? length : kTile;
    const int64_t slot_bytes = (most + kBatch) * 8;
    char* const memory = static_cast<char*>(spare.Take(size_t(self.slot_count_ * slot_bytes)));
    int64_t first = 0;
    do {  // an empty row has reductions too
      const Stretch stretch{data, first, std::min(most, length - first), memory, slot_bytes, spare};
      for (int i = 0; i < self.p_.instruction_count; ++i) self.Execute(i, stretch);
      first += most;
    } while (first < length);
  }

 private:
  struct Stretch {
    char* const* data;
    int64_t first;
    int64_t length;
    char* memory;
    int64_t slot_bytes;
    Spare& spare;
  };

  Vectors ValueOf(int number, const Stretch& stretch) const {
    return {stretch.memory + slots_[number] * stretch.slot_bytes, varies_[number]};
  }

  void Execute(int number, const Stretch& stretch) const {
    const OwInstruction& instruction = p_.instructions[number];
    const Vectors own = ValueOf(number, stretch);
    if (instruction.code == OW_LOAD) return Load(instruction.a, own, stretch);
    if (instruction.code == OW_STORE) return Store(instruction, stretch);
    if (instruction.code == OW_CONSTANT) {
      const OwConstant constant = p_.constants[instruction.a];
      return WithValueType(instruction.type, [&](auto zero) {
        using T = decltype(zero);
        const T number = std::is_floating_point_v<T> ? T(constant.real) : T(constant.integer);
        own.Fill(1, [&](int64_t) { return B::Constant(number); });
      });
    }
    const int typed = instruction.code == OW_WHERE ? instruction.b : instruction.a;
    WithValueType(p_.instructions[typed].type,
                  [&](auto zero) { Compute<decltype(zero)>(instruction, own, stretch); });
  }

  void Load(int operand, Vectors own, const Stretch& stretch) const {
    WithStoredType(p_.operands[operand].dtype, [&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      const T* const from = reinterpret_cast<const T*>(stretch.data[operand]);
      if (!own.varies) return own.Fill(1, [&](int64_t) { return B::Constant(Loaded<T>(*from)); });
      const T* const first = from + stretch.first;
      own.Fill(stretch.length, [first](int64_t at) { return B::Load(first + at).raw; });
    });
  }

  // A reduction stores the values that are to be folded, in their own type.
  void Store(const OwInstruction& instruction, const Stretch& stretch) const {
    const OwOperand& output = p_.operands[instruction.a];
    const Vectors value = ValueOf(instruction.b, stretch);
    const auto store = [&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      T* const to = reinterpret_cast<T*>(stretch.data[instruction.a]);
      if (output.role == OW_ROLE_PER_ROW) {
        *to = T(Loaded<T>(value.At<Loaded<T>>(0)[0]));
        return;
      }
      for (int64_t at = 0; at < stretch.length; at += B::kLanes)
        B::Store(to + stretch.first + at, value.At<Loaded<T>>(at));
    };
    if (!opwright::IsReduction(p_.kind)) return WithStoredType(output.dtype, store);
    WithValueType(instruction.type, [&](auto zero) { store(&zero); });
  }

  template <class T>
  void Compute(const OwInstruction& instruction, Vectors own, const Stretch& stretch) const {
    const Vectors a = ValueOf(instruction.a, stretch);
    const Vectors b = ValueOf(instruction.b, stretch);
    const Vectors c = ValueOf(instruction.c, stretch);
    const int64_t length = stretch.length;
    if (instruction.code == OW_CAST) {
      return WithValueType(instruction.type, [&](auto zero) {
        own.Fill(length, [a](int64_t at) { return B::Cast<decltype(zero), T>(a.At<T>(at)); });
      });
    }
    if (instruction.code == OW_WHERE) {
      return own.Fill(length, [a, b, c](int64_t at) {
        return B::Apply<OW_WHERE, T>(a.At<bool>(at), b.At<T>(at), c.At<T>(at));
      });
    }
    if constexpr (!std::is_same_v<T, bool>) {
      if (instruction.code == OW_ROW_SUM) return Reduce<OW_ROW_SUM, T>(a, own, stretch);
      if (instruction.code == OW_ROW_MAX) return Reduce<OW_ROW_MAX, T>(a, own, stretch);
      if (instruction.code == OW_ROW_MIN) return Reduce<OW_ROW_MIN, T>(a, own, stretch);
    }
    WithCode<T>(instruction.code, [&](auto code) {
      using Chosen = decltype(code);
      own.Fill(length, [a, b](int64_t at) {
        if constexpr (Chosen::kOperands == 1) {
          return B::Apply<Chosen::kCode, T>(a.At<T>(at));
        } else {
          return B::Apply<Chosen::kCode, T>(a.At<T>(at), b.At<T>(at));
        }
      });
    });
  }

  template <class T>
  struct Row {
    using Element = T;
    Value<T, B> At(int64_t at) const { return {{}, vectors.At<T>(at)}; }
    Vectors vectors;
  };

  template <int kCode, class T>
  static void Reduce(Vectors row, Vectors own, const Stretch& stretch) {
    CpuRow<B> reducer{stretch.data, stretch.length, stretch.spare};
    const auto total = reducer.Reduce<kCode>(Row<T>{row}).raw;
    own.Fill(1, [&](int64_t) { return total; });
  }

  const OwProgram& p_;
  std::vector<int> slots_;
  std::vector<bool> varies_;
  int slot_count_ = 0;
};

}  // namespace

bool InterpretsOnlyMaps() { return false; }

void Interpret(Context& ctx, const OwProgram& p) {
  switch (p.kind) {
    case OW_GATHER: return RunGather(ctx, p);
    case OW_SCATTER_ADD: return RunScatterAdd(ctx, p);
    case OW_CUMSUM: return RunCumsum(ctx, p);
    case OW_LARGEST:
    case OW_SMALLEST: return RunTopK(ctx, p);
  }
  const Interpreter interpreter(p);
  if (p.kind == OW_MAP) return RunMap(ctx, p, &Interpreter::Body, &interpreter);
  if (p.kind == OW_ROWS) return RunRows(ctx, p, &Interpreter::Body, &interpreter);
  RunReduction(ctx, p, &Interpreter::Body, &interpreter,
               p.instructions[p.instruction_count - 1].type);
}

}  // namespace ow::derive

OW_DETAIL_END_EXACT
