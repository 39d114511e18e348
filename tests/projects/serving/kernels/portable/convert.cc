#include <opwright/portable.h>

struct Same {
  template <class V>
  OW_FN auto operator()(V x) const {
    return x;
  }
};

template <class T, class U>
void Convert(ow::Context& ctx, ow::In<T> x, ow::Out<U> out) {
  ow::map(ctx, Same{}, out, x);
}

OW_KERNEL(encode, Convert);
OW_KERNEL(decode, Convert);
