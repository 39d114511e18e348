#include <immintrin.h>

// Runs when the library is loaded, and is an illegal instruction without AVX-512.
volatile float seed = 1;
float at_load = _mm512_cvtss_f32(_mm512_set1_ps(seed) * _mm512_set1_ps(seed));
