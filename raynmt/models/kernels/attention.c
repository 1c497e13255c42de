/* Attention and its gradient, one head of one sentence at a time. See attention.py.
 *
 * HEADS, HEAD_WIDTH and BFLOAT16 are defined by the compiler's command line. */

#include "attention_tiles.h"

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
            softmax(weights, keys, columns, causal, 0);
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
