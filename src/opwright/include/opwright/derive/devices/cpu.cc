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
using B = Simd<float>;

constexpr int64_t kTile = 256;  // elements

// A value's vectors. One that is the same along the row has only the first.
struct Vectors {
  template <class T>
  B::Raw<T> At(int64_t at) const {
    return LoadBytes<B::Raw<T>>(data + (varies ? at : 0) * sizeof(B::Lane<T>));
  }

  template <class V>
  void Set(int64_t at, V vector) const {
    StoreBytes(data + at * (sizeof vector / B::kLanes), vector);
  }

  template <class Compute>
  void Fill(int64_t length, Compute compute) const {
    const Vectors own = *this;  // a copy, which no store can be thought to change
    for (int64_t at = 0; at < (own.varies ? length : 1); at += B::kLanes) own.Set(at, compute(at));
  }

  char* data;
  bool varies;
};

std::vector<int> OperandsOf(const OwInstruction& instruction) {
  if (instruction.code == OW_LOAD || instruction.code == OW_CONSTANT) return {};
  if (instruction.code == OW_STORE) return {instruction.b};
  if (opwright::IsTernary(instruction.code)) return {instruction.a, instruction.b, instruction.c};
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

  static void Body(const void* closure, Stretch& whole) {
    const Interpreter& self = *static_cast<const Interpreter*>(closure);
    const int64_t most = self.p_.kind == OW_ROWS ? whole.length : kTile;
    const int64_t slot_bytes = (most + kMostAtOnce) * 8;
    void* const memory = whole.spare.Take(size_t(self.slot_count_ * slot_bytes));
    int64_t first = 0;
    do {  // an empty row has reductions too
      const int64_t length = std::min(most, whole.length - first);
      const Tile tile{whole, first, length, static_cast<char*>(memory), slot_bytes};
      for (int i = 0; i < self.p_.instruction_count; ++i) self.Execute(i, tile);
      first += most;
    } while (first < whole.length);
  }

 private:
  struct Tile {
    // Calls fn(place in the tile, place in the stretch) for each vector.
    template <class Fn>
    void ForEachVector(Fn fn) const {
      int64_t at = 0;
      for (; at + B::kLanes <= length; at += B::kLanes) fn(at, Lanes{first + at});
      if (at < length) fn(at, Part{first + at, length - at});
    }

    Stretch& stretch;
    int64_t first;
    int64_t length;
    char* memory;
    int64_t slot_bytes;
  };

  Vectors ValueOf(int number, const Tile& tile) const {
    return {tile.memory + slots_[number] * tile.slot_bytes, varies_[number]};
  }

  void Execute(int number, const Tile& tile) const {
    const OwInstruction& instruction = p_.instructions[number];
    const Vectors own = ValueOf(number, tile);
    if (instruction.code == OW_LOAD) return Load(instruction.a, own, tile);
    if (instruction.code == OW_STORE) return Store(instruction, tile);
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
                  [&](auto zero) { Compute<decltype(zero)>(instruction, own, tile); });
  }

  void Load(int operand, Vectors own, const Tile& tile) const {
    WithStoredType(p_.operands[operand].dtype, [&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      const T* const from = reinterpret_cast<const T*>(tile.stretch.data[operand]);
      if (!own.varies) return own.Fill(1, [&](int64_t) { return B::Constant(Loaded<T>(*from)); });
      const int64_t reach = tile.stretch.reach[operand];
      tile.ForEachVector(
          [=](int64_t at, auto place) { own.Set(at, B::LoadAt(from, place, reach).raw); });
    });
  }

  void Store(const OwInstruction& instruction, const Tile& tile) const {
    const OwOperand& output = p_.operands[instruction.a];
    const Vectors value = ValueOf(instruction.b, tile);
    if (p_.kind == OW_SUM_TO) return Fold<OW_ADD>(instruction.type, value, tile);
    if (p_.kind == OW_MAX_TO) return Fold<OW_MAXIMUM>(instruction.type, value, tile);
    if (p_.kind == OW_MIN_TO) return Fold<OW_MINIMUM>(instruction.type, value, tile);
    WithStoredType(output.dtype, [&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      T* const to = reinterpret_cast<T*>(tile.stretch.data[instruction.a]);
      if (output.role == OW_ROLE_PER_ROW) {
        *to = T(Loaded<T>(value.At<Loaded<T>>(0)[0]));
        return;
      }
      tile.ForEachVector(
          [=](int64_t at, auto place) { B::StoreAt(to, place, value.At<Loaded<T>>(at)); });
    });
  }

  template <int kFold>
  static void Fold(int type, Vectors value, const Tile& tile) {
    const auto fold = [&](auto zero) {
      using T = decltype(zero);
      T* const totals = reinterpret_cast<T*>(tile.stretch.data[0]);
      const int64_t reach = tile.stretch.reach[0];
      tile.ForEachVector([=](int64_t at, auto place) {
        const auto total = B::Apply<kFold, T>(B::LoadAt(totals, place, reach).raw, value.At<T>(at));
        B::StoreAt(totals, place, total, false, reach);
      });
    };
    if (type == OW_FLOAT32) return fold(float());
    return type == OW_FLOAT64 ? fold(double()) : fold(int64_t());
  }

  template <class T>
  void Compute(const OwInstruction& instruction, Vectors own, const Tile& tile) const {
    const Vectors a = ValueOf(instruction.a, tile);
    const Vectors b = ValueOf(instruction.b, tile);
    const Vectors c = ValueOf(instruction.c, tile);
    const int64_t length = tile.length;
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
    if constexpr (std::is_floating_point_v<T>) {
      if (instruction.code == OW_FMA)
        return own.Fill(length, [a, b, c](int64_t at) {
          return B::Fma<T>(a.At<T>(at), b.At<T>(at), c.At<T>(at));
        });
    }
    if constexpr (!std::is_same_v<T, bool>) {
      if (instruction.code == OW_BIT_CAST)
        return own.Fill(length, [a](int64_t at) { return a.At<T>(at); });
      if (instruction.code == OW_ROW_ARGMAX) return Reduce<OW_ROW_ARGMAX, T>(a, own, tile);
      if (instruction.code == OW_ROW_ARGMIN) return Reduce<OW_ROW_ARGMIN, T>(a, own, tile);
      if (instruction.code == OW_ROW_SUM) return Reduce<OW_ROW_SUM, T>(a, own, tile);
      if (instruction.code == OW_ROW_MAX) return Reduce<OW_ROW_MAX, T>(a, own, tile);
      if (instruction.code == OW_ROW_MIN) return Reduce<OW_ROW_MIN, T>(a, own, tile);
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
    Value<T, B> At(Lanes lanes) const { return {{}, vectors.At<T>(lanes.at + lanes.beyond)}; }
    Value<T, B> At(Part part) const { return At(Lanes{part.at}); }
    Vectors vectors;
  };

  template <int kCode, class T>
  static void Reduce(Vectors row, Vectors own, const Tile& tile) {
    CpuRow<B> reducer{tile.stretch.data, tile.length, tile.stretch.spare};
    if constexpr (opwright::IsRowSearch(kCode)) {
      own.Set(0, reducer.Locate<kCode>(Row<T>{row}).raw);
    } else {
      own.Set(0, reducer.Reduce<kCode>(Row<T>{row}).raw);
    }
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
    case OW_SCATTER: return RunScatter(ctx, p);
    case OW_SCATTER_ADD: return RunScatterAdd(ctx, p);
    case OW_CUMSUM: return RunCumsum(ctx, p);
    case OW_LARGEST:
    case OW_SMALLEST: return RunTopK(ctx, p);
  }
  const Interpreter interpreter(p);
  if (p.kind == OW_MAP) return RunMap(ctx, p, &Interpreter::Body, &interpreter, false);
  if (p.kind == OW_ROWS) return RunRows(ctx, p, &Interpreter::Body, &interpreter);
  RunReduction(ctx, p, &Interpreter::Body, &interpreter,
               p.instructions[p.instruction_count - 1].type);
}

}  // namespace ow::derive

OW_DETAIL_END_EXACT
