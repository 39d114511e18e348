// A plugin's device compiles derived programs as it does any others.
#include <opwright/derive/kernel.h>

namespace ow::derive {

void (*const run_rows_with_sums)(Context&, const Job*, int) = nullptr;

bool InterpretsOnlyMaps() { return false; }

void Interpret(Context& ctx, const OwProgram& program) {
  OwCall* const call = ctx.call();
  if (!OW_HAS_FIELD(call->host, OwHost, launch) || !call->host->launch)
    detail::Fail(nullptr, 0, nullptr, "this opwright cannot run recorded programs. Upgrade it.");
  if (call->host->launch(call, &program) != 0) throw detail::Reported{};
}

}  // namespace ow::derive
