// For the .cl files. Few devices compute in half, and all can load and store it.
#define LOAD_float(p, i) (p)[i]
#define LOAD_half(p, i) vload_half(i, p)
#define STORE_float(p, i, value) ((p)[i] = (value))
#define STORE_half(p, i, value) vstore_half_rte(value, i, p)

// A tensor arrives as a buffer, and the offset of its first element there.
#define TENSOR(T, name) __global T *name##_buffer, long name##_offset
#define START(name) (name##_buffer + name##_offset)
