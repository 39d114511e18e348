def concat(xs):
    return (sum(shape[0] for shape in xs), xs[0][1])


def split(x, sections):
    return [(size,) for size in sections]
