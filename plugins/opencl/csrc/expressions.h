// The OpenCL C for a recorded program's values, loads and stores.
#pragma once

#include <opwright/dtypes.h>
#include <opwright/opcodes.h>

#include <string>
#include <vector>

namespace opencl {

// All of a recorded program that decides its code.
struct Structure {
  // Throws a Failure for a program that this plugin cannot read.
  explicit Structure(const OwProgram& program);

  int kind;
  int outputs;
  int constants;
  std::vector<opwright::DType> dtypes;
  std::vector<int> roles;
  std::vector<OwInstruction> instructions;
};

// A device's fault buffer starts with one of these, or 0. An index and its axis's size follow, and
// then the host's address of a message.
enum Fault { kBadIndex = 1, kUnmetRequirement = 2 };

inline bool IsReal(int type) { return type == OW_FLOAT32 || type == OW_FLOAT64; }

const char* TypeName(int type);
const char* StoredName(opwright::DType dtype);
const char* UnsignedName(int64_t bytes);
int LoadedType(opwright::DType dtype);

// Operand i is at p<i>, and its offset `at` counts elements.
std::string Load(const Structure& structure, int operand, const std::string& at);
std::string Store(const Structure& structure, int operand, const std::string& at,
                  const std::string& value);

// The numbers of the values that it reads.
std::vector<int> OperandsOf(const OwInstruction& instruction);

// Any instruction but a load, a store or a reduction. Instruction n is the variable v<n>.
std::string Expression(const OwInstruction& instruction);

// `code` is OW_ADD, OW_MAXIMUM or OW_MINIMUM.
std::string Fold(int code, int type, const std::string& a, const std::string& b);
std::string Neutral(int code, int type);

}  // namespace opencl
