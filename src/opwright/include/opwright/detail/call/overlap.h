// Whether tensors share memory.
#ifndef OPWRIGHT_DETAIL_CALL_OVERLAP_H_
#define OPWRIGHT_DETAIL_CALL_OVERLAP_H_

#include <opwright/detail/call/tensor.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace opwright {

// The addresses that a tensor spans. It must not be empty.
struct Extent {
  int64_t begin;
  int64_t end;

  explicit Extent(const OwTensor& tensor) {
    const int64_t item_size = BytesOf(tensor.dtype);
    begin = reinterpret_cast<intptr_t>(tensor.data);
    end = begin + item_size;
    for (int i = 0; i < tensor.ndim; ++i) {
      const int64_t reach = (tensor.shape[i] - 1) * tensor.strides[i] * item_size;
      if (reach < 0) {
        begin += reach;
      } else {
        end += reach;
      }
    }
  }
};

// Decides whether a total is some sum of step * count, with each count between 0 and its limit.
class BoundedSum {
 public:
  void AddTerm(int64_t step, int64_t limit) {
    if (step == 0 || limit == 0) return;
    for (int i = 0; i < count_; ++i) {
      if (terms_[i].step != step) continue;
      terms_[i].limit += limit;
      return;
    }
    terms_[count_++] = {step, limit, 0, 0};
  }

  // Also true if the search takes too long.
  bool MayReach(int64_t total) {
    std::sort(terms_, terms_ + count_,
              [](const Term& a, const Term& b) { return a.step > b.step; });
    terms_[count_] = {};
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].most = terms_[i + 1].most + terms_[i].step * terms_[i].limit;
      terms_[i].divisor = std::gcd(terms_[i + 1].divisor, terms_[i].step);
    }
    return Search(terms_, total);
  }

 private:
  struct Term {
    int64_t step;
    int64_t limit;
    int64_t most;     // that this term and all after it can add up to
    int64_t divisor;  // of all their steps
  };

  bool Search(const Term* term, int64_t total) {
    if (total == 0 || --budget_ < 0) return true;
    if (total > term->most || total % term->divisor != 0) return false;
    const int64_t beyond_the_rest = std::max<int64_t>(total - term[1].most, 0);
    const int64_t least = (beyond_the_rest + term->step - 1) / term->step;
    for (int64_t count = std::min(term->limit, total / term->step); count >= least; --count) {
      if (Search(term + 1, total - count * term->step)) return true;
    }
    return false;
  }

  Term terms_[2 * OW_MAX_RANK + 2];
  int count_ = 0;
  int budget_ = 1 << 20;
};

// Whether two tensors share a byte. Only `b` may be sparse. Interleaved slices of one buffer do
// not. Layouts too irregular to decide in a million steps count as sharing.
inline bool Overlap(const Tensor& a, const Tensor& b) {
  if (b.parts) return Overlap(a, b.parts[0]) || Overlap(a, b.parts[1]) || Overlap(a, b.parts[2]);
  if (a.empty || b.empty || a.view.device != b.view.device) return false;
  const Extent first(a.view);
  const Extent second(b.view);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  if (a.contiguous && b.contiguous) return true;

  // Count up from the start of `a` and down from the end of `b`: they share a byte if the two meet.
  const int64_t distance = second.end - first.begin;
  const int64_t unit = std::gcd(std::gcd(ItemSize(a.dtype), ItemSize(b.dtype)), distance);
  BoundedSum sum;
  for (const Tensor* tensor : {&a, &b}) {
    const int64_t item_size = ItemSize(tensor->dtype) / unit;
    sum.AddTerm(1, item_size - 1);
    for (int i = 0; i < tensor->view.ndim; ++i)
      sum.AddTerm(std::abs(tensor->strides[i]) * item_size, tensor->shape[i] - 1);
  }
  return sum.MayReach(distance / unit - 1);
}

// Whether two elements of one tensor may share a byte, as in a broadcast.
inline bool OverlapsItself(const Tensor& tensor) {
  if (tensor.contiguous) return false;
  // Each axis must step past all that the axes with smaller steps can reach.
  for (int i = 0; i < tensor.view.ndim; ++i) {
    const int64_t step = std::abs(tensor.strides[i]);
    int64_t reach = 0;
    for (int j = 0; j < tensor.view.ndim; ++j) {
      const int64_t other = std::abs(tensor.strides[j]);
      if (j != i && other <= step) reach += other * (tensor.shape[j] - 1);
    }
    if (tensor.shape[i] > 1 && step <= reach) return true;
  }
  return false;
}

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_OVERLAP_H_
