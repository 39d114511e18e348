def encode(x, out_dtype):
    return x


def decode(x):
    return x.astype("float32")


def convert(x, out_dtype):
    return x.astype(out_dtype)


def mix(x, terms, enabled, names):
    for number, term in enumerate(terms):
        if term is not None and enabled[number % len(enabled)]:
            x = x - term if names[number % len(names)] == "minus" else x + term
    return x


def affine(x, shift, negate, weight, mode, gain):
    return (-gain if negate else gain) * x * weight + (0 if mode == "unshifted" else shift)
