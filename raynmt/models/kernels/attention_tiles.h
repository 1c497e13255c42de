/* The steps of attention, on one head of one sentence, in buffers of floats whose rows are WIDE.
 *
 * Scores are held as [keys, queries], so the softmax runs down whole vectors of queries. */

#include "vectors.h"

#define WIDE ROUND_UP(HEAD_WIDTH)
#define WIDTH (HEADS * HEAD_WIDTH)

static inline __attribute__((always_inline)) void multiply_tile(
    float *c, const float *a, int down, int across, const float *b, int inner, int columns, const int vectors
) {
    floats sums[4][2] = {0};
    for (int k = 0; k < inner; k++)
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
#pragma GCC unroll 2
            for (int j = 0; j < vectors; j++) sums[i][j] += a[i * down + k * across] * ((floats *)(b + k * columns))[j];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
#pragma GCC unroll 2
        for (int j = 0; j < vectors; j++) ((floats *)(c + i * columns))[j] = sums[i][j];
}

/* c [rows, columns] = a [rows, inner] b [inner, columns]. `down` and `across` are a's strides.
 * Up to three more rows are read and written, which every buffer has room for. */
static void multiply(float *c, const float *a, int down, int across, const float *b, int rows, int inner, int columns) {
    for (int i = 0; i < rows; i += 4) {
        int j = 0;
        for (; j + 2 * LANES <= columns; j += 2 * LANES)
            multiply_tile(c + i * columns + j, a + i * down, down, across, b + j, inner, columns, 2);
        if (j < columns) multiply_tile(c + i * columns + j, a + i * down, down, across, b + j, inner, columns, 1);
    }
}

static void load(float *restrict to, const number *restrict from, int64_t stride, int rows, float factor) {
    for (int i = 0; i < rows; i++)
#pragma omp simd
        for (int j = 0; j < HEAD_WIDTH; j++) to[i * WIDE + j] = factor * widen(from[i * stride + j]);
}

static void store(number *restrict to, int64_t stride, const float *restrict from, int rows, float factor) {
    for (int i = 0; i < rows; i++)
#pragma omp simd
        for (int j = 0; j < HEAD_WIDTH; j++) to[i * stride + j] = narrow(factor * from[i * WIDE + j]);
}

static void transpose(float *restrict to, const float *restrict from, int rows) {
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 8
        for (int j = 0; j < HEAD_WIDTH; j++) to[j * ROUND_UP(rows) + i] = from[i * WIDE + j];
}

/* RoPE. A row of `rotations` has a token's cosines and then its sines. With a `direction` of -1 it turns back. */
static void rotate(float *restrict x, const float *restrict rotations, int rows, float direction) {
    const int half = HEAD_WIDTH / 2;
    for (int i = 0; i < rows; i++, x += WIDE, rotations += HEAD_WIDTH)
#pragma omp simd
        for (int j = 0; j < half; j++) {
            const float first = x[j], second = x[half + j], cosine = rotations[j], sine = direction * rotations[half + j];
            x[j] = first * cosine - second * sine, x[half + j] = second * cosine + first * sine;
        }
}

/* With `causal`, the first query sees the `earlier` keys and its own, and each query after it one more. */
static void softmax(float *scores, int keys, int columns, int causal, int earlier) {
    ints query;
    for (int lane = 0; lane < LANES; lane++) query[lane] = earlier + lane;
    for (int j = 0; j < columns / LANES; j++, query += LANES) {
        floats *column = (floats *)scores + j, top = column[0], sum = {0};
        for (int k = 0; k < keys; k++) {
            floats *x = column + k * (columns / LANES);
            if (causal) *x = choose(query < k, (floats){0} - 1e30f, *x);
            top = choose(*x > top, *x, top);
        }
        for (int k = 0; k < keys; k++) sum += column[k * (columns / LANES)] = exponential(column[k * (columns / LANES)] - top);
        sum = 1 / sum;
        for (int k = 0; k < keys; k++) column[k * (columns / LANES)] *= sum;
    }
}

static void softmax_backward(float *gradient, const float *weights, int keys, int columns) {
    for (int j = 0; j < columns; j += LANES) {
        floats mean = {0};
        for (int at = j; at < keys * columns; at += columns) mean += *(floats *)(gradient + at) * *(floats *)(weights + at);
        for (int at = j; at < keys * columns; at += columns)
            *(floats *)(gradient + at) = (*(floats *)(gradient + at) - mean) * *(floats *)(weights + at);
    }
}
