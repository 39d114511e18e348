// The simplifications that a person makes in a gradient, and that the chain rule does not.
//
// All multiply a value out into a polynomial, in which a sum over a row is linear. Whatever is not
// a sum, product or quotient stands in it as a variable.
#ifndef OPWRIGHT_DERIVE_RULES_ALGEBRA_H_
#define OPWRIGHT_DERIVE_RULES_ALGEBRA_H_

#include <opwright/derive/tape.h>

namespace ow::derive {

// The sum of a value over a row of `step`.
int SumOverRow(Step& step, int node);

// Whether its terms all cancel, as do those of the gradient of the maximum that softmax subtracts.
// `stored` maps a node to a load that has its value.
bool Cancels(Step& step, int node, const std::map<int, int>& stored);

// A row's sum of several terms, as one product if the others cancel. So the gradient of a mean
// leaves out the sum of the centred row.
int WithoutCancellingTerms(Step& step, int sum);

// Whether `node` is computed without any load but `stored` and those in `given`.
bool LoadsOnly(const Graph& graph, int node, int stored, const std::vector<int>& given);

// `node` as a function of `stored`, which has the value of `result`, and of the nodes in `given`.
// kNone if it needs more than those. With it, softmax's gradient reads its result and calls no exp.
int InTermsOf(Step& step, int node, int result, int stored, const std::vector<int>& given);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_RULES_ALGEBRA_H_
