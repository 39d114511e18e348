def joined(xs):
    return (sum(shape[0] for shape in xs), xs[0][1])
