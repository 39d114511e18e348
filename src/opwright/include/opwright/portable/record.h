// The back end of the `portable` target. It runs a functor on values that only note what is done to
// them, and hands that program to the runtime.
#ifndef OPWRIGHT_PORTABLE_RECORD_H_
#define OPWRIGHT_PORTABLE_RECORD_H_

#include <opwright/portable/plan.h>

namespace ow::detail {

// record.cc defines it.
class Recording {
 public:
  Recording();
  ~Recording();

  // Adds to this thread's recording, unless the same instruction is there. Returns its number.
  static int Emit(int code, int type, int a = 0, int b = 0, int c = 0);
  static int AddConstant(OwConstant constant);

  void Submit(Context& ctx, OwProgram& program) const;

 private:
  static constexpr int kMostInstructions = 2048;
  static constexpr int kMostConstants = 512;
  OwInstruction instructions_[kMostInstructions];
  OwConstant constants_[kMostConstants];
  int instruction_count_ = 0;
  int constant_count_ = 0;
};

#ifndef OW_DETAIL_SOURCE
#define OW_DETAIL_SOURCE ""
#endif

// There is one for each step in a source. With `backward: auto`, the build learns from them whether
// its sample calls have reached every step.
struct StepMark {
  explicit StepMark(const char* its_source)
      : source(its_source), next(std::exchange(first, this)) {}

  static StepMark* first;
  const char* source;
  StepMark* next;
  bool is_reached = false;
};
template <int kKind, class FunctorOrDType>
static StepMark step_mark{OW_DETAIL_SOURCE};

template <int kKind, class... FunctorsOrDTypes>
static void MarkAsReached() {
  ((step_mark<kKind, FunctorsOrDTypes>.is_reached = true), ...);
}

template <class R, bool kRows>
struct Recorder {
  using Real = R;
  using Backend = Recorder;
  template <class>
  using Raw = int;

  template <class T>
  static int Constant(T number) {
    OwConstant constant;
    if constexpr (std::is_floating_point_v<T>) {
      constant.real = double(number);
    } else {
      constant.integer = int64_t(number);
    }
    return Recording::Emit(OW_CONSTANT, kTypeOf<T>, Recording::AddConstant(constant));
  }
  template <class To, class>
  static int Cast(int a) {
    return Recording::Emit(OW_CAST, kTypeOf<To>, a);
  }
  template <class To, class>
  static int BitCast(int a) {
    return Recording::Emit(OW_BIT_CAST, kTypeOf<To>, a);
  }
  template <class T>
  static int Fma(int a, int b, int c) {
    return Recording::Emit(OW_FMA, kTypeOf<T>, a, b, c);
  }
  static void Require(int condition, const Requirement& requirement) {
    const OwConstant message{int64_t(reinterpret_cast<intptr_t>(requirement.message))};
    Recording::Emit(OW_REQUIRE, OW_BOOL, condition, Recording::AddConstant(message));
  }
  template <int kCode, class T, class... Operands>
  static int Apply(Operands... operands) {
    constexpr int kType = opwright::IsComparison(kCode) ? OW_BOOL
                          : kCode == OW_RANDOM          ? OW_INT32
                                                        : kTypeOf<T>;
    if constexpr (kCode == OW_CAST + kMarked) {
      return Recording::Emit(OW_CAST, kType, operands..., 0, 1);
    } else if constexpr (kCode >= kMarked) {
      return Recording::Emit(kCode - kMarked, kType, operands..., 1);
    } else {
      return Recording::Emit(kCode, kType, operands...);
    }
  }

  template <class T>
  struct Leaf : RowOf<Leaf<T>, T, Recorder> {
    OW_DETAIL_BOUND_ONCE
    Value<T, Recorder> At(int) const { return {{}, number}; }
    int number;
  };

  template <class T, int kRole, int kOperand>
  auto Read() {
    const int number = Recording::Emit(OW_LOAD, kTypeOf<Loaded<T>>, kOperand);
    if constexpr (kRows && kRole != OW_ROLE_PER_ROW) {
      return Leaf<Loaded<T>>{{{}, this}, number};
    } else {
      return Value<Loaded<T>, Recorder>{{}, number};
    }
  }
  template <class, int kOperand, class V>
  void Write(const V& value) const {
    Recording::Emit(OW_STORE, kTypeOf<typename V::Element>, kOperand, value.At(0).raw);
  }
  template <class A>
  Leaf<typename A::Element> Keep(const A& row) {
    return {{{}, this}, row.At(0).raw};
  }
  template <int kCode, class A>
  Value<typename A::Element, Recorder> Reduce(const A& row) {
    return {{}, Recording::Emit(kCode, kTypeOf<typename A::Element>, row.At(0).raw)};
  }
  template <int kCode, class A>
  Value<int64_t, Recorder> Locate(const A& row) {
    return {{}, Recording::Emit(kCode, OW_INT64, row.At(0).raw)};
  }

  int64_t length;
};

template <int kKind, class Step>
void Launch(Context& ctx, OwProgram& program, const Step& step) {
  using B = Recorder<typename Step::Real, kKind == OW_ROWS>;
  if constexpr (Step::kOperands > Step::kOutputs) MarkAsReached<kKind, decltype(step.functor)>();
  Recording recording;
  B recorder{program.shape[program.ndim - 1]};
  if constexpr (kKind == OW_MAP || kKind == OW_ROWS) {
    Step::Write(recorder, step.Call(recorder));
  } else {
    recorder.template Write<void, 0>(As<Summand<Step>, B>(Get<0>(step.Call(recorder))));
  }
  recording.Submit(ctx, program);
}

template <class T, class>
void Gather(Context& ctx, OwProgram& program) {
  MarkAsReached<OW_GATHER, T>();
  Recording().Submit(ctx, program);
}
template <class T, class>
void Scatter(Context& ctx, OwProgram& program) {
  MarkAsReached<OW_SCATTER, T>();
  Recording().Submit(ctx, program);
}
inline constexpr bool kScattersIntoNarrowTypes = false;  // program.h promises plugins that
template <class T, class, class>
void ScatterAdd(Context& ctx, OwProgram& program) {
  MarkAsReached<OW_SCATTER_ADD, T>();
  Recording().Submit(ctx, program);
}
template <class T, class>
void Cumsum(Context& ctx, OwProgram& program) {
  MarkAsReached<OW_CUMSUM, T>();
  Recording().Submit(ctx, program);
}
template <class T, class>
void TopK(Context& ctx, OwProgram& program) {
  MarkAsReached<OW_LARGEST, T>();
  Recording().Submit(ctx, program);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_RECORD_H_
