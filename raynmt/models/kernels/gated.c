/* `activation(gate) * up` and its gradients. See gated.py. GELU and BFLOAT16 are defined by the compiler's command line.
 *
 * Both activations are `x * sigmoid(inner(x))`: Swish with the identity, and GELU's tanh form with a cubic. */

#include "vectors.h"

#define BLOCK 1024

static const float linear = GELU ? 1.59576912f : 1, cubic = GELU ? 1.59576912f * 0.044715f : 0;

static inline floats inner(floats x) { return x * (linear + cubic * x * x); }

static inline floats inner_slope(floats x) { return linear + 3 * cubic * x * x; }

static inline floats sigmoid(floats x) {
    const floats size = choose(x < 0, x, -x), small = exponential(choose(size < -100, (floats){0} - 100, size));
    return choose(x < 0, small, (floats){0} + 1) / (1 + small);
}

static inline floats load(const number *from, int count) {
    floats x = {0};
    if (count == LANES)
#pragma omp simd
        for (int i = 0; i < LANES; i++) ((float *)&x)[i] = widen(from[i]);
    else
        for (int i = 0; i < count; i++) x[i] = widen(from[i]);
    return x;
}

static inline void store(number *to, floats x, int count) {
    if (count == LANES)
#pragma omp simd
        for (int i = 0; i < LANES; i++) to[i] = narrow(((float *)&x)[i]);
    else
        for (int i = 0; i < count; i++) to[i] = narrow(x[i]);
}

/* Without `incoming` this writes `result`. With it, `result` gets the gate's gradient, and `up_gradient` the other. */
void gate(
    const number *gates, const number *ups, const number *incoming, number *result, number *up_gradient, int64_t size,
    int64_t threads
) {
#pragma omp parallel for num_threads(threads) schedule(static, BLOCK)
    for (int64_t i = 0; i < size; i += LANES) {
        const int count = size - i < LANES ? size - i : LANES;
        const floats x = load(gates + i, count), up = load(ups + i, count), s = sigmoid(inner(x));
        if (!incoming) {
            store(result + i, x * s * up, count);
            continue;
        }
        const floats g = load(incoming + i, count);
        store(result + i, g * up * s * (1 + x * (1 - s) * inner_slope(x)), count);
        store(up_gradient + i, g * x * s, count);
    }
}
