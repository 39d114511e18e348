// At ties and kinks, each rule gives what torch's function of that name gives.
#include <opwright/derive/rules/adjoints.h>
#include <opwright/derive/rules/algebra.h>
#include <opwright/detail/failure.h>

namespace ow::derive {
namespace {

constexpr double kLn2 = 0.6931471805599453;
constexpr double kTwoOverRootOfPi = 1.1283791670955126;

class ChainRule {
 public:
  ChainRule(const Tape& tape, const Step& forward, const std::vector<Operand>& values,
            const std::vector<Known>& outputs)
      : tape_(tape),
        forward_(forward),
        step_(forward.Blank(forward.kind == OW_ROWS ? OW_ROWS : OW_MAP)),
        graph_(step_.graph),
        direct_(forward.graph.size()),
        from_rows_(forward.graph.size()) {
    for (int i = 0; i < forward.graph.size(); ++i) CopyNode(i, values, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int value = forward.values[i];
      if (!outputs[i].gradient || !IsReal(forward.graph[value].type)) continue;
      gradients_.push_back(tape.Load(step_, *outputs[i].gradient));
      Add(direct_[value],
          {graph_.Cast(forward.graph[value].type, gradients_.back()), outputs[i].is_gated});
    }
  }

  Adjoints Run() {
    std::vector<Adjoint> of_inputs(forward_.inputs.size());
    for (int i = forward_.graph.size() - 1; i >= 0; --i) {
      const Adjoint adjoint = Total(i);
      if (adjoint.node == kNone) continue;
      if (forward_.graph[i].code == OW_LOAD) {
        of_inputs[forward_.graph[i].number] = Simplified(adjoint);
      } else {
        Propagate(i, adjoint);
      }
    }
    return {step_, of_inputs, unstable_};
  }

 private:
  // A node whose value was stored is loaded again, and not computed.
  void CopyNode(int number, const std::vector<Operand>& values, const std::vector<Known>& outputs) {
    Node node = forward_.graph[number];
    for (int* operand : {&node.a, &node.b, &node.c}) {
      if (*operand != kNone) *operand = values_[*operand];
    }
    const int computed =
        node.code == OW_LOAD ? tape_.Load(step_, values[node.number]) : graph_.Add(node);
    values_.push_back(computed);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Operand>& stored = outputs[i].value;
      if (forward_.values[i] != number || !stored || !CanStandFor(*stored, node)) continue;
      values_.back() = graph_.Cast(node.type, tape_.Load(step_, *stored));
      stored_[computed] = values_.back();
      return;
    }
  }

  // A result in 16 bits is near enough, as it is for torch's own gradients.
  bool CanStandFor(const Operand& stored, const Node& node) const {
    if (node.level == kFixed || opwright::IsReduction(forward_.kind)) return false;
    const DType dtype = tape_.DTypeOf(stored);
    if (dtype == DTypeOf(node.type)) return true;
    return IsReal(node.type) && opwright::IsInexact(dtype) && opwright::ItemSize(dtype) >= 2;
  }

  void Add(Adjoint& sum, Adjoint term) {
    if (term.node == kNone) return;
    if (sum.node != kNone) term = {graph_.Plus(sum.node, term.node), sum.is_gated && term.is_gated};
    sum = term;
  }

  Adjoint Total(int node) {
    Adjoint total = direct_[node];
    if (const Adjoint terms = from_rows_[node]; terms.node != kNone) {
      const int sum = SumOverRow(step_, terms.node);
      Add(total, {IsStrong(sum) ? sum : WithoutCancellingTerms(step_, sum), terms.is_gated});
      if (Cancels(step_, total.node, stored_)) return {};
    }
    return total;
  }

  // Multiplying it out would let NaN through.
  bool IsStrong(int root) const {
    return graph_.Count(root, [](const Node& node) { return node.code == kStrongMultiply; }) > 0;
  }

  Adjoint Simplified(Adjoint adjoint) {
    if (IsStrong(adjoint.node)) return adjoint;
    for (const auto& [computed, stored] : stored_) {
      if (LoadsOnly(graph_, adjoint.node, stored, gradients_)) continue;
      const int rewritten = InTermsOf(step_, adjoint.node, computed, stored, gradients_);
      if (rewritten != kNone) return {rewritten, adjoint.is_gated};
    }
    return adjoint;
  }

  Adjoint Times(Adjoint adjoint, int factor) {
    if (adjoint.is_gated && graph_[factor].code != kLiteral)
      return {graph_.Apply(kStrongMultiply, adjoint.node, factor), true};
    const Node product = graph_[adjoint.node];
    if (product.code == OW_NEGATE) return Negated(Times({product.a, adjoint.is_gated}, factor));
    // Constants are multiplied together, outside the loop.
    if (product.code == OW_MULTIPLY && graph_[product.b].level == kFixed) {
      if (graph_[factor].level == kFixed)
        return {graph_.Times(product.a, graph_.Times(product.b, factor)), adjoint.is_gated};
      return {graph_.Times(graph_.Times(product.a, factor), product.b), adjoint.is_gated};
    }
    return {graph_.Times(adjoint.node, factor), adjoint.is_gated};
  }

  Adjoint Times(Adjoint adjoint, double literal, int factor) {
    return Times(Times(adjoint, factor), graph_.LiteralLike(factor, literal));
  }

  // Along a row, one division and many products are quicker than many divisions.
  Adjoint Over(Adjoint adjoint, int divisor) {
    if (adjoint.is_gated || graph_[divisor].level < graph_[adjoint.node].level)
      return Times(adjoint, graph_.Apply(OW_DIVIDE, graph_.LiteralLike(divisor, 1), divisor));
    return {graph_.Apply(OW_DIVIDE, adjoint.node, divisor), false};
  }

  Adjoint Negated(Adjoint adjoint) { return {graph_.Negated(adjoint.node), adjoint.is_gated}; }
  Adjoint If(int condition, Adjoint adjoint) {
    return {graph_.OrZero(condition, adjoint.node), true};
  }
  Adjoint Unless(int condition, Adjoint adjoint) {
    return {graph_.Where(condition, graph_.LiteralLike(adjoint.node, 0), adjoint.node), true};
  }

  void Give(const Node& user, int operand, Adjoint adjoint) {
    const Node node = forward_.graph[operand];
    if (node.level == kFixed || !IsReal(node.type)) return;
    const bool is_summed = node.level == kPerRow && user.level == kPerElement;
    Add(is_summed ? from_rows_[operand] : direct_[operand], adjoint);
  }

  void Propagate(int number, Adjoint g) {
    const Node node = forward_.graph[number];
    if (node.level == kFixed) return;
    const int y = values_[number];
    const int a = values_[node.a];
    const int b = node.b == kNone ? kNone : values_[node.b];
    const int zero = graph_.LiteralLike(y, 0);
    const int one = graph_.LiteralLike(y, 1);
    const auto to_a = [&](Adjoint adjoint) { Give(node, node.a, adjoint); };
    const auto to_b = [&](Adjoint adjoint) { Give(node, node.b, adjoint); };
    const auto of = [&](int code, int first, int second = kNone) {
      return graph_.Apply(code, first, second);
    };
    switch (node.code) {
      case OW_CAST:
        if (node.number) return;
        return to_a({graph_.Cast(graph_[a].type, g.node), g.is_gated});
      case OW_WHERE: to_b(If(a, g)); return Give(node, node.c, Unless(a, g));
      case OW_ADD: to_a(g); return to_b(g);
      case OW_SUBTRACT: to_a(g); return to_b(Negated(g));
      case OW_MULTIPLY:
        if (node.a == node.b) return to_a(Times(Times(g, graph_.LiteralLike(y, 2)), a));
        to_a(Times(g, b));
        return to_b(Times(g, a));
      case kStrongMultiply:
        to_a({of(kStrongMultiply, g.node, b), true});
        return to_b({of(kStrongMultiply, g.node, a), true});
      case OW_DIVIDE: to_a(Over(g, b)); return to_b(Negated(Over(Times(g, y), b)));
      case OW_MINIMUM:
      case OW_MAXIMUM: return PropagateChoice(node, g);
      case OW_POW: {
        const int lower = of(OW_POW, a, of(OW_SUBTRACT, b, one));
        to_a(Times(g, graph_.Where(of(OW_EQUAL, b, zero), zero, graph_.Times(b, lower))));
        const int is_flat = of(OW_AND, of(OW_EQUAL, a, zero), of(OW_LESS_EQUAL, zero, b));
        return to_b(Times(g, graph_.Where(is_flat, zero, graph_.Times(y, of(OW_LOG_E, a)))));
      }
      case OW_NEGATE: return to_a(Negated(g));
      case OW_ABS: {
        const int if_negative = graph_.OrZero(of(OW_LESS, a, zero), graph_.LiteralLike(y, -1));
        return to_a(Times(g, graph_.Where(of(OW_LESS, zero, a), one, if_negative)));
      }
      case OW_FLOOR:
      case OW_CEIL:
      case OW_ROUND: return;
      case OW_SQRT: return to_a(Over(g, graph_.Plus(y, y)));
      case OW_RSQRT: return to_a(Times(Times(Times(g, y), y), -0.5, y));
      case OW_AS_FLOAT16:
      case OW_AS_BFLOAT16:
      case OW_AS_FLOAT8_E4M3FN:
      case OW_AS_FLOAT8_E5M2:
      case OW_ROW_SUM: return to_a(g);
      case OW_EXP: return to_a(Times(g, y));
      case OW_EXP2: return to_a(Times(g, kLn2, y));
      case OW_LOG2: return to_a(Over(Times(g, graph_.LiteralLike(y, 1 / kLn2)), a));
      case OW_FMA:
        to_a(Times(g, b));
        to_b(Times(g, a));
        return Give(node, node.c, g);
      case OW_BIT_CAST: return RefuseIfBitsOfReal(node.a);
      case OW_EXPM1: return to_a(Times(g, graph_.Plus(y, one)));
      case OW_LOG_E: return to_a(Over(g, a));
      case OW_LOG1P: return to_a(Over(g, graph_.Plus(a, one)));
      case OW_TANH: return to_a(Times(g, of(OW_SUBTRACT, one, graph_.Times(y, y))));
      case OW_SIGMOID: return to_a(Times(Times(g, y), of(OW_SUBTRACT, one, y)));
      case OW_ERF:
        return to_a(Times(g, kTwoOverRootOfPi, of(OW_EXP, graph_.Negated(graph_.Times(a, a)))));
      case OW_SIN: return to_a(Times(g, of(OW_COS, a)));
      case OW_COS: return to_a(Negated(Times(g, of(OW_SIN, a))));
      case OW_ROW_MAX:
      case OW_ROW_MIN: {
        if (!IsStable(a)) unstable_ = node.a;
        const int is_extreme = of(OW_EQUAL, a, of(node.code, a));
        const int ties = of(OW_ROW_SUM, graph_.OrZero(is_extreme, one));
        return to_a(If(is_extreme, Over(g, ties)));
      }
      default:
        detail::Fail(nullptr, 0, nullptr, "the instruction ", node.code, " has no derivative");
    }
  }

  // At a tie, minimum and maximum share the gradient, and clamp gives it all to what is clamped.
  void PropagateChoice(const Node& node, Adjoint g) {
    const bool is_maximum = node.code == OW_MAXIMUM;
    const int a = values_[node.a];
    const int b = values_[node.b];
    const int a_loses = graph_.Apply(OW_LESS, is_maximum ? a : b, is_maximum ? b : a);
    const int b_loses = graph_.Apply(OW_LESS, is_maximum ? b : a, is_maximum ? a : b);
    if (node.number) {
      const int a_holds = graph_.Apply(OW_LESS_EQUAL, is_maximum ? b : a, is_maximum ? a : b);
      Give(node, node.a, If(a_holds, g));
      return Give(node, node.b, If(a_loses, g));
    }
    const int half = graph_.Times(g.node, graph_.LiteralLike(a, 0.5));
    const Adjoint share{graph_.Where(graph_.Apply(OW_EQUAL, a, b), half, g.node), g.is_gated};
    Give(node, node.a, Unless(a_loses, share));
    Give(node, node.b, Unless(b_loses, share));
  }

  // Otherwise an `abs` that is written with a mask would silently get the gradient 0.
  void RefuseIfBitsOfReal(int integer) const {
    const auto is_bits_of_real = [](const Node& node) {
      return node.code == OW_BIT_CAST && !IsReal(node.type) && node.level != kFixed;
    };
    if (forward_.graph.Count(integer, is_bits_of_real) == 0) return;
    detail::Fail(nullptr, 0, nullptr, "step ", forward_.origin,
                 " (ow::", opwright::KindName(forward_.kind),
                 ") passes a value through bit_cast and back, which has no derivative. Use "
                 "arithmetic, such as floor and log2, or write the gradient op by hand.");
  }

  // Whether any compiler gives it the same bits.
  bool IsStable(int root) const {
    const Node node = graph_[root];
    if (node.code == OW_ABS || node.code == OW_NEGATE || node.code == OW_CAST)
      return IsStable(node.a);
    return node.code == OW_LOAD;
  }

  const Tape& tape_;
  const Step& forward_;
  Step step_;
  Graph& graph_;
  std::vector<int> gradients_;  // the loads of the outputs' gradients
  std::map<int, int> stored_;   // for an output that is loaded: from its computation to that load
  int unstable_ = kNone;
  // These have an entry for each node of the forward step.
  std::vector<int> values_;
  std::vector<Adjoint> direct_;
  std::vector<Adjoint> from_rows_;  // still to be summed over the row
};

}  // namespace

Adjoints Differentiate(const Tape& tape, const Step& forward, const std::vector<Operand>& values,
                       const std::vector<Known>& outputs) {
  return ChainRule(tape, forward, values, outputs).Run();
}

}  // namespace ow::derive
