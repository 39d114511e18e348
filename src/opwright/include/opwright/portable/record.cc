#define OW_RECORD
#include <opwright/portable/record.h>

namespace ow::detail {

static __thread Recording* current = nullptr;

StepMark* StepMark::first = nullptr;

Recording::Recording() { current = this; }
Recording::~Recording() { current = nullptr; }

int Recording::Emit(int code, int type, int a, int b, int c) {
  const OwInstruction wanted{uint8_t(code), uint8_t(type), uint16_t(a), uint16_t(b), uint16_t(c)};
  OwInstruction* const all = current->instructions_;
  int& count = current->instruction_count_;
  for (int i = count - 1; i >= 0 && code != OW_CONSTANT; --i) {
    if (memcmp(&all[i], &wanted, sizeof wanted) == 0) return i;
  }
  if (count == kMostInstructions)
    Fail(nullptr, 0, nullptr, "a functor may have ", kMostInstructions, " operations. Split it.");
  all[count] = wanted;
  return count++;
}

// Equal constants stay apart, so that a program's structure never depends on their values.
int Recording::AddConstant(OwConstant constant) {
  int& count = current->constant_count_;
  if (count == kMostConstants)
    Fail(nullptr, 0, nullptr, "a functor may have ", kMostConstants, " numbers. Split it.");
  current->constants_[count] = constant;
  return count++;
}

void Recording::Submit(Context& ctx, OwProgram& program) const {
  OwCall* const call = ctx.call();
  if (!OW_HAS_FIELD(call->host, OwHost, launch) || !call->host->launch)
    Fail(nullptr, 0, nullptr, "this opwright cannot run recorded programs. Upgrade it.");
  program.instructions = instructions_;
  program.instruction_count = instruction_count_;
  program.constants = constants_;
  program.constant_count = constant_count_;
  program.version = opwright::VersionFor(program);
  if (call->host->launch(call, &program) != 0) throw Reported{};
}

}  // namespace ow::detail
