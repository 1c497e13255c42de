/* One time step of an LSTM, between its matrix products. See recurrence.py.

   Sentence `s` is at token `starts[s] + time`. `hidden`, `cell` and `step_gates` have a row for each sentence, and the
   other arrays one for each token. The gates are in torch's order: input, forget, candidate, output. */

#include <string.h>

#include "vectors.h"

/* The vector at column `j` of a row of WIDTH floats. The last one may be partial. */
static inline floats get(const float *row, int j) {
    if (j + LANES <= WIDTH) return *(const floats *)(row + j);
    floats x = {0};
    memcpy(&x, row + j, WIDTH % LANES * sizeof(float));
    return x;
}

static inline void put(float *row, int j, floats x) {
    if (j + LANES <= WIDTH) *(floats *)(row + j) = x;
    else memcpy(row + j, &x, WIDTH % LANES * sizeof(float));
}

static inline floats sigmoid(floats x) {
    floats small = exponential(choose(x < 0, x, -x));
    return choose(x < 0, small, (floats){0} + 1) / (1 + small);
}

/* Near 0 the quotient loses its digits, so the Taylor series stands in. */
static inline floats hyperbolic_tangent(floats x) {
    floats small = exponential(2 * choose(x < 0, x, -x)), square = x * x;
    floats series = x * (1 + square * (-1.f / 3 + square * (2.f / 15 + square * (-17.f / 315))));
    return choose(square < 0.04f, series, choose(x < 0, small - 1, 1 - small) / (1 + small));
}

/* `token_gates` is the input's share of the gates' sums, and `step_gates` the state's. `gates` get the activations. */
void step(
    const int64_t *starts, int64_t sentences, int64_t time, const float *token_gates, const float *step_gates,
    float *hidden, float *cell, float *gates, float *hidden_before, float *cell_before, float *outputs, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t s = 0; s < sentences; s++) {
        const int64_t state = s * WIDTH, token = (starts[s] + time) * WIDTH;
        memcpy(hidden_before + token, hidden + state, WIDTH * sizeof(float));
        memcpy(cell_before + token, cell + state, WIDTH * sizeof(float));
        for (int j = 0; j < WIDTH; j += LANES) {
            floats gate[4];
#pragma GCC unroll 4
            for (int k = 0; k < 4; k++) {
                floats sum = get(token_gates + 4 * token + k * WIDTH, j) + get(step_gates + 4 * state + k * WIDTH, j);
                gate[k] = k == 2 ? hyperbolic_tangent(sum) : sigmoid(sum);
                put(gates + 4 * token + k * WIDTH, j, gate[k]);
            }
            floats new_cell = gate[1] * get(cell + state, j) + gate[0] * gate[2];
            floats new_hidden = gate[3] * hyperbolic_tangent(new_cell);
            put(cell + state, j, new_cell);
            put(hidden + state, j, new_hidden);
            put(outputs + token, j, new_hidden);
        }
    }
}

/* All but `gates` and `cell_before` are gradients. That of `cell` moves to before the step, and that of the gates'
   sums goes to both `step_gates` and `token_gates`. */
void step_backward(
    const int64_t *starts, int64_t sentences, int64_t time, const float *gates, const float *cell_before,
    const float *outputs, const float *hidden, float *cell, float *step_gates, float *token_gates, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t s = 0; s < sentences; s++) {
        const int64_t state = s * WIDTH, token = (starts[s] + time) * WIDTH;
        const float *own = gates + 4 * token;
        float *sums = step_gates + 4 * state;
        for (int j = 0; j < WIDTH; j += LANES) {
            floats input = get(own, j), forget = get(own + WIDTH, j), candidate = get(own + 2 * WIDTH, j);
            floats output = get(own + 3 * WIDTH, j), before = get(cell_before + token, j);
            floats squashed = hyperbolic_tangent(forget * before + input * candidate);
            floats to_hidden = get(hidden + state, j) + get(outputs + token, j);
            floats to_cell = get(cell + state, j) + to_hidden * output * (1 - squashed * squashed);
            put(sums, j, to_cell * candidate * input * (1 - input));
            put(sums + WIDTH, j, to_cell * before * forget * (1 - forget));
            put(sums + 2 * WIDTH, j, to_cell * input * (1 - candidate * candidate));
            put(sums + 3 * WIDTH, j, to_hidden * squashed * output * (1 - output));
            put(cell + state, j, to_cell * forget);
        }
        memcpy(token_gates + 4 * token, sums, 4 * WIDTH * sizeof(float));
    }
}
