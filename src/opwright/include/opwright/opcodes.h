// What holds for each kind of program and each instruction of program.h. A later version adds its
// numbers at the end, so nothing may be concluded from where a number stands.
#ifndef OPWRIGHT_OPCODES_H_
#define OPWRIGHT_OPCODES_H_

#include <opwright/detail/config.h>
#include <opwright/program.h>

namespace opwright {

// The function of portable.h that makes such a program. Null for a kind that this version lacks.
constexpr const char* KindName(int kind) {
  switch (kind) {
    case OW_MAP: return "map";
    case OW_ROWS: return "rows";
    case OW_SUM_TO: return "sum_to";
    case OW_MAX_TO: return "max_to";
    case OW_MIN_TO: return "min_to";
    case OW_GATHER: return "gather";
    case OW_SCATTER_ADD: return "scatter_add";
    case OW_SCATTER: return "scatter";
    case OW_CUMSUM: return "cumsum";
    case OW_LARGEST:
    case OW_SMALLEST: return "top_k";
    default: return nullptr;
  }
}

constexpr bool IsReduction(int kind) {
  return kind == OW_SUM_TO || kind == OW_MAX_TO || kind == OW_MIN_TO;
}

constexpr bool IsScatter(int kind) { return kind == OW_SCATTER || kind == OW_SCATTER_ADD; }

constexpr bool IsIndexed(int kind) { return kind == OW_GATHER || IsScatter(kind); }

constexpr bool IsTopK(int kind) { return kind == OW_LARGEST || kind == OW_SMALLEST; }

// Whether it works on whole rows, so that the last axis is never merged or dropped.
constexpr bool KeepsRows(int kind) { return kind == OW_ROWS || kind == OW_CUMSUM || IsTopK(kind); }

// Whether it gives a place in a row.
constexpr bool IsRowSearch(int code) { return code == OW_ROW_ARGMAX || code == OW_ROW_ARGMIN; }

constexpr bool IsRowReduction(int code) {
  return code == OW_ROW_SUM || code == OW_ROW_MAX || code == OW_ROW_MIN || IsRowSearch(code);
}

OW_FN constexpr bool IsComparison(int code) {
  return code == OW_EQUAL || code == OW_LESS || code == OW_LESS_EQUAL;
}

// Whether it reads the two values `a` and `b`, and no other.
constexpr bool IsBinary(int code) {
  switch (code) {
    case OW_ADD:
    case OW_SUBTRACT:
    case OW_MULTIPLY:
    case OW_DIVIDE:
    case OW_MINIMUM:
    case OW_MAXIMUM:
    case OW_POW:
    case OW_FLOOR_DIVIDE:
    case OW_MODULO:
    case OW_AND:
    case OW_OR:
    case OW_XOR:
    case OW_SHIFT_LEFT:
    case OW_SHIFT_RIGHT:
    case OW_RANDOM: return true;
    default: return IsComparison(code);
  }
}

// Whether it reads the three values `a`, `b` and `c`.
OW_FN constexpr bool IsTernary(int code) { return code == OW_WHERE || code == OW_FMA; }

// Whether storing its value is cheaper than computing it twice.
OW_FN constexpr bool IsCostly(int code) {
  switch (code) {
    case OW_POW:
    case OW_RANDOM:
    case OW_EXP:
    case OW_EXP2:
    case OW_LOG2:
    case OW_LOG_E:
    case OW_TANH:
    case OW_ERF:
    case OW_SIN:
    case OW_COS:
    case OW_EXPM1:
    case OW_LOG1P:
    case OW_SIGMOID: return true;
    default: return false;
  }
}

constexpr bool CameInVersion2(int code) {
  switch (code) {
    case OW_EXP2:
    case OW_LOG2:
    case OW_FMA:
    case OW_BIT_CAST:
    case OW_REQUIRE: return true;
    default: return IsRowSearch(code);
  }
}

// The lowest version that has all that a program uses.
inline uint32_t VersionFor(const OwProgram& program) {
  bool is_second = program.kind == OW_SCATTER;
  if (IsIndexed(program.kind)) is_second |= program.operands[2].role == OW_ROLE_SKIPPING;
  for (int i = 0; i < program.instruction_count; ++i)
    is_second |= CameInVersion2(program.instructions[i].code);
  return is_second ? 2 : 1;
}

// Why a program cannot be read by code that was compiled with this header, or null.
inline const char* ProgramProblem(const OwProgram& program) {
  if (program.version > OW_PROGRAM_VERSION) return "its program is of a later version";
  if (!OW_HAS_FIELD(&program, OwProgram, constant_count))
    return "its program is smaller than any version's";
  if (!KindName(program.kind)) return "its program is of an unknown kind";
  return nullptr;
}

}  // namespace opwright

#endif  // OPWRIGHT_OPCODES_H_
