#include <opwright/portable.h>

struct Drop {
  template <class X, class S, class I, class P>
  OW_FN auto operator()(X x, S seed, I place, P p, P scale) const {
    return ow::where(ow::uniform(seed, place) >= p, x * scale, 0);
  }
};

template <class T, class S>
void Dropout(ow::Context& ctx, ow::In<T> x, ow::In<S> seed, double p, ow::Out<T> out) {
  ow::map(ctx, Drop{}, out, x, seed, ow::flat_index(), p, 1 / (1 - p));
}

OW_KERNEL(dropout, Dropout);
OW_KERNEL(dropout_grad, Dropout);  // the seed gives the mask again, so none is saved
