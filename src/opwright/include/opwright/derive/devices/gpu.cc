// Interprets a program on a GPU. lower.cc has split it into small maps, of which each thread runs
// the instructions for one element, and into steps that only reduce, sort or move values.
#include <opwright/derive/devices/dispatch.h>
#include <opwright/derive/kernel.h>
#include <opwright/portable.h>

namespace ow::derive {
namespace {

using namespace detail;

constexpr int kMostInstructions = kMostInterpretedNodes + OW_MAX_OPERANDS;

struct Map {
  OwInstruction instructions[kMostInstructions];
  OwConstant constants[kMostInterpretedNodes];
  OwDataType dtypes[OW_MAX_OPERANDS];
  unsigned indices;  // a bit for each operand that is an OW_ROLE_INDEX
  int instruction_count;
};
static_assert(sizeof(Map) + sizeof(Space<OW_MAX_OPERANDS>) <= 4096);

class Registers {
 public:
  template <class T>
  OW_FN T Get(int number) const {
    return BitCast<T>(BitsOf<T>(words_[number]));
  }
  template <class T>
  OW_FN void Set(int number, T value) {
    words_[number] = BitCast<BitsOf<T>>(value);
  }

 private:
  uint64_t words_[kMostInterpretedNodes];
};

template <class T>
OW_FN void Calculate(OwInstruction instruction, int number, Registers& values) {
  if (instruction.code == OW_WHERE) {
    const int chosen = values.Get<bool>(instruction.a) ? instruction.b : instruction.c;
    return values.Set(number, values.Get<T>(chosen));
  }
  const T a = values.Get<T>(instruction.a);
  if (instruction.code == OW_BIT_CAST) return values.Set(number, a);
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.code == OW_FMA)
      return values.Set(
          number, Scalar<OW_FMA>(a, values.Get<T>(instruction.b), values.Get<T>(instruction.c)));
  }
  if (instruction.code == OW_CAST) {
    return WithValueType(instruction.type,
                         [&](auto zero) { values.Set(number, decltype(zero)(a)); });
  }
  WithCode<T>(instruction.code, [&](auto code) {
    using Chosen = decltype(code);
    if constexpr (Chosen::kOperands == 1) {
      values.Set(number, Scalar<Chosen::kCode, T>(a));
    } else {
      values.Set(number, Scalar<Chosen::kCode, T>(a, values.Get<T>(instruction.b)));
    }
  });
}

__global__ void __launch_bounds__(kBlock)
    InterpretKernel(OW_DETAIL_PARAMETER Space<OW_MAX_OPERANDS> space, OW_DETAIL_PARAMETER Map map) {
  Registers values;
  for (int64_t place = int64_t(blockIdx.x) * kBlock + threadIdx.x;
       place < space.rows * space.length; place += int64_t(gridDim.x) * kBlock) {
    const int64_t row = Quotient(place, space.length);
    const int64_t column = place - row * space.length;
    const RowStart<OW_MAX_OPERANDS> start(space, row);
    for (int i = 0; i < map.instruction_count; ++i) {
      const OwInstruction instruction = map.instructions[i];
      const int a = instruction.a;
      if (instruction.code == OW_CONSTANT) {
        WithValueType(instruction.type, [&](auto zero) {
          using T = decltype(zero);
          const OwConstant constant = map.constants[a];
          values.Set(i, std::is_floating_point_v<T> ? T(constant.real) : T(constant.integer));
        });
      } else if (instruction.code == OW_LOAD && map.indices >> a & 1) {
        values.Set(i, start.offsets[a] + column * space.steps[a]);
      } else if (instruction.code == OW_LOAD || instruction.code == OW_STORE) {
        WithStoredType(map.dtypes[a], [&](auto* type) {
          using T = std::remove_pointer_t<decltype(type)>;
          T* const element = start.Address<T>(a, column);
          if (instruction.code == OW_LOAD) return values.Set(i, Loaded<T>(*element));
          *element = T(values.Get<Loaded<T>>(instruction.b));
        });
      } else {
        const int typed = instruction.code == OW_WHERE ? instruction.b : a;
        WithValueType(map.instructions[typed].type,
                      [&](auto zero) { Calculate<decltype(zero)>(instruction, i, values); });
      }
    }
  }
}

void InterpretMap(Context& ctx, const OwProgram& p) {
  Map map{};
  map.instruction_count = p.instruction_count;
  for (int i = 0; i < p.instruction_count; ++i) map.instructions[i] = p.instructions[i];
  for (int i = 0; i < p.constant_count; ++i) map.constants[i] = p.constants[i];
  for (int i = 0; i < p.operand_count; ++i) {
    map.dtypes[i] = p.operands[i].dtype;
    map.indices |= unsigned(p.operands[i].role == OW_ROLE_INDEX) << i;
  }
  const Space<OW_MAX_OPERANDS> space(p);
  const unsigned blocks = Blocks(CeilDivide(space.rows * space.length, kBlock));
  InterpretKernel<<<blocks, kBlock, 0, ctx.stream()>>>(space, map);
}

template <class T, class I>
void LaunchIndexedAs(Context& ctx, const OwProgram& p) {
  if (p.kind == OW_GATHER) return Gather<BitsOf<T>, I>(ctx, p);
  if (p.kind == OW_SCATTER) return Scatter<BitsOf<T>, I>(ctx, p);
  if constexpr (sizeof(T) >= 4) ScatterAdd<T, T, I>(ctx, p);
}

template <class T>
void LaunchAs(Context& ctx, const OwProgram& p) {
  using Step = Closure<Identity, Tuple<Out<T>>, OperandInput<T, OW_ROLE_TENSOR>>;
  switch (p.kind) {
    case OW_SUM_TO: return Launch<OW_SUM_TO>(ctx, p, Step{{}, {{}}});
    case OW_MAX_TO: return Launch<OW_MAX_TO>(ctx, p, Step{{}, {{}}});
    case OW_MIN_TO: return Launch<OW_MIN_TO>(ctx, p, Step{{}, {{}}});
    case OW_CUMSUM: return Cumsum<T, T>(ctx, p);
    default: return TopK<T, int64_t>(ctx, p);
  }
}

}  // namespace

void (*const run_rows_with_sums)(Context&, const Job*, int) = nullptr;

bool InterpretsOnlyMaps() { return true; }

void Interpret(Context& ctx, const OwProgram& p) {
  if (p.kind == OW_MAP) return InterpretMap(ctx, p);
  const opwright::DType dtype = opwright::FromDLPack(p.operands[0].dtype);
  if (!opwright::IsIndexed(p.kind)) {
    if (dtype == opwright::kFloat32) return LaunchAs<float>(ctx, p);
    return dtype == opwright::kFloat64 ? LaunchAs<double>(ctx, p) : LaunchAs<int64_t>(ctx, p);
  }
  const auto launch = [&](auto zero) {
    using T = decltype(zero);
    if (p.operands[2].dtype.bits == 32) return LaunchIndexedAs<T, int32_t>(ctx, p);
    LaunchIndexedAs<T, int64_t>(ctx, p);
  };
  if (dtype == opwright::kFloat32) return launch(float());
  if (dtype == opwright::kFloat64) return launch(double());
  switch (opwright::ItemSize(dtype)) {
    case 1: return launch(int8_t());
    case 2: return launch(int16_t());
    case 4: return launch(int32_t());
    default: return launch(int64_t());
  }
}

}  // namespace ow::derive
