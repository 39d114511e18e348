def like_list(xs, *_, **__):
    return list(xs)
