def stack(xs):
    return (len(xs), *xs[0])


def stack_grad(xs, out_grad):
    return xs
