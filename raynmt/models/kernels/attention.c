/* Attention and its gradient, one head of one sentence at a time. See attention.py.
 *
 * Scores are held as [keys, queries], so the softmax runs down whole vectors of queries.
 * HEADS, HEAD_WIDTH and BFLOAT16 are defined by the compiler's command line. */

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

static void softmax(float *scores, int keys, int columns, int causal) {
    ints query;
    for (int lane = 0; lane < LANES; lane++) query[lane] = lane;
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

/* Add the gradient of guided alignment's cross-entropy. `rows` and `targets` are [queries, links]. */
static void guide(
    float *restrict gradient, const float *restrict weights, const int64_t *rows, const float *targets, int links,
    int64_t first_key, int queries, int keys
) {
    const int columns = ROUND_UP(queries);
    float totals[columns];
    for (int i = 0; i < columns; i++) totals[i] = 0;
    for (int at = 0; at < queries * links; at++)
        if (targets[at] != 0) {
            totals[at / links] += targets[at];
            gradient[(rows[at] - first_key) * columns + at / links] -= targets[at];
        }
    for (int k = 0; k < keys; k++)
#pragma omp simd
        for (int i = 0; i < columns; i++) gradient[k * columns + i] += totals[i] * weights[k * columns + i];
}

/* The floats of scratch that one thread needs. */
int64_t scratch_size(int64_t longest) { return ROUND_UP(longest) * (6 * WIDE + 2 * ROUND_UP(longest)); }

/* Without `query_gradient` this writes `mixed`. With it, `mixed` holds the gradient of the result, and both
 * gradients are written. A row of `spans` is a sentence's first query, its queries, its first key and its keys.
 * `rotations` may be null, and `guided_heads` 0. */
void attend(
    const number *query, int64_t query_stride, const number *key_value, int64_t key_stride, number *mixed,
    number *query_gradient, number *key_value_gradient, const int64_t (*spans)[4], int64_t sentences, int64_t causal,
    const float *rotations, const int64_t *guide_rows, const float *guide_weights, int64_t links, int64_t guided_heads,
    float *scratch, int64_t longest, int64_t threads
) {
    const float scale = 1 / __builtin_sqrtf(HEAD_WIDTH);
#pragma omp parallel for schedule(dynamic, 4) num_threads(threads)
    for (int64_t sentence = 0; sentence < sentences; sentence++) {
        const int64_t first_query = spans[sentence][0], first_key = spans[sentence][2], size = ROUND_UP(longest) * WIDE;
        const int queries = spans[sentence][1], keys = spans[sentence][3], columns = ROUND_UP(queries);
        float *q = scratch + omp_get_thread_num() * scratch_size(longest), *k = q + size, *v = k + size;
        float *g = v + size, *turned = g + size, *result = turned + size, *weights = result + size;
        float *errors = weights + ROUND_UP(longest) * ROUND_UP(longest);

        for (int head = 0; head < WIDTH; head += HEAD_WIDTH) {
            load(q, query + first_query * query_stride + head, query_stride, queries, scale);
            load(k, key_value + first_key * key_stride + head, key_stride, keys, 1);
            load(v, key_value + first_key * key_stride + WIDTH + head, key_stride, keys, 1);
            if (rotations) rotate(q, rotations + first_query * HEAD_WIDTH, queries, 1);
            if (rotations) rotate(k, rotations + first_key * HEAD_WIDTH, keys, 1);
            transpose(turned, q, queries);
            multiply(weights, k, WIDE, 1, turned, keys, HEAD_WIDTH, columns);
            softmax(weights, keys, columns, causal);
            if (!query_gradient) {
                multiply(result, weights, 1, columns, v, queries, keys, WIDE);
                store(mixed + first_query * WIDTH + head, WIDTH, result, queries, 1);
                continue;
            }
            load(g, mixed + first_query * WIDTH + head, WIDTH, queries, 1);
            multiply(result, weights, columns, 1, g, keys, queries, WIDE);
            store(key_value_gradient + first_key * key_stride + WIDTH + head, key_stride, result, keys, 1);
            transpose(turned, g, queries);
            multiply(errors, v, WIDE, 1, turned, keys, HEAD_WIDTH, columns);
            softmax_backward(errors, weights, keys, columns);
            if (head < guided_heads * HEAD_WIDTH) {
                const int64_t first = first_query * links;
                guide(errors, weights, guide_rows + first, guide_weights + first, links, first_key, queries, keys);
            }
            multiply(result, errors, columns, 1, q, keys, queries, WIDE);
            if (rotations) rotate(result, rotations + first_key * HEAD_WIDTH, keys, -1);
            store(key_value_gradient + first_key * key_stride + head, key_stride, result, keys, 1);
            multiply(result, errors, 1, columns, k, queries, keys, WIDE);
            if (rotations) rotate(result, rotations + first_query * HEAD_WIDTH, queries, -1);
            store(query_gradient + first_query * query_stride + head, query_stride, result, queries, scale);
        }
    }
}
