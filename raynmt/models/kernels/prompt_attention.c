/* Causal attention with grouped queries over examples that share a prefix, and its gradient. See prompt_attention.py.
 *
 * HEADS, KEY_HEADS, HEAD_WIDTH and BFLOAT16 are defined by the compiler's command line. */

#include "attention_tiles.h"

#define KEY_WIDTH (KEY_HEADS * HEAD_WIDTH)
#define STRIDE (WIDTH + 2 * KEY_WIDTH)
#define GROUP_WIDTH (WIDTH / KEY_HEADS)

/* The floats of scratch that one thread needs. */
int64_t scratch_size(int64_t longest) { return ROUND_UP(longest) * (8 * WIDE + 2 * ROUND_UP(longest)); }

static void add(float *restrict total, const float *restrict term, int rows) {
#pragma omp simd
    for (int i = 0; i < rows * WIDE; i++) total[i] += term[i];
}

/* Without `gradient` this writes `mixed`. With it, `mixed` holds the gradient of the result.
 * A row of `spans` is a first row and a length: the prefix's, and then each example's. `rotations` may be null.
 * Each example writes its term of the prefix's gradient to `prefix_terms` [examples, prefix, 2 x KEY_WIDTH], so
 * threads change no rounding. */
void attend(
    const number *projected, number *mixed, number *gradient, number *prefix_terms, const int64_t (*spans)[2],
    int64_t sequences, const float *rotations, float *scratch, int64_t longest, int64_t threads
) {
    const float scale = 1 / __builtin_sqrtf(HEAD_WIDTH);
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t sequence = 0; sequence < sequences; sequence++)
        for (int key_head = 0; key_head < KEY_HEADS; key_head++) {
            const int64_t first = spans[sequence][0], size = ROUND_UP(longest) * WIDE;
            const int queries = spans[sequence][1], shared = sequence ? spans[0][1] : 0, keys = shared + queries;
            const int columns = ROUND_UP(queries), key_at = WIDTH + key_head * HEAD_WIDTH;
            const float *own_rotations = rotations ? rotations + first * HEAD_WIDTH : 0;
            float *q = scratch + omp_get_thread_num() * scratch_size(longest), *g = q + size, *turned = g + size;
            float *result = turned + size, *k = result + size, *v = k + size, *k_sum = v + size, *v_sum = k_sum + size;
            float *weights = v_sum + size, *errors = weights + ROUND_UP(longest) * ROUND_UP(longest);

            for (int is_value = 0; is_value < 2; is_value++) {
                const number *from = projected + key_at + is_value * KEY_WIDTH;
                load(k + is_value * size, from, STRIDE, shared, 1);
                load(k + is_value * size + shared * WIDE, from + first * STRIDE, STRIDE, queries, 1);
            }
            if (rotations) rotate(k, rotations, shared, 1), rotate(k + shared * WIDE, own_rotations, queries, 1);
            if (gradient)
                for (int i = 0; i < keys * WIDE; i++) k_sum[i] = v_sum[i] = 0;

            for (int head = key_head * GROUP_WIDTH; head < (key_head + 1) * GROUP_WIDTH; head += HEAD_WIDTH) {
                load(q, projected + first * STRIDE + head, STRIDE, queries, scale);
                if (rotations) rotate(q, own_rotations, queries, 1);
                transpose(turned, q, queries);
                multiply(weights, k, WIDE, 1, turned, keys, HEAD_WIDTH, columns);
                softmax(weights, keys, columns, 1, shared);
                if (!gradient) {
                    multiply(result, weights, 1, columns, v, queries, keys, WIDE);
                    store(mixed + first * WIDTH + head, WIDTH, result, queries, 1);
                    continue;
                }
                load(g, mixed + first * WIDTH + head, WIDTH, queries, 1);
                multiply(result, weights, columns, 1, g, keys, queries, WIDE);
                add(v_sum, result, keys);
                transpose(turned, g, queries);
                multiply(errors, v, WIDE, 1, turned, keys, HEAD_WIDTH, columns);
                softmax_backward(errors, weights, keys, columns);
                multiply(result, errors, columns, 1, q, keys, queries, WIDE);
                add(k_sum, result, keys);
                multiply(result, errors, 1, columns, k, queries, keys, WIDE);
                if (rotations) rotate(result, own_rotations, queries, -1);
                store(gradient + first * STRIDE + head, STRIDE, result, queries, scale);
            }
            if (!gradient) continue;

            if (rotations) rotate(k_sum, rotations, shared, -1), rotate(k_sum + shared * WIDE, own_rotations, queries, -1);
            for (int is_value = 0; is_value < 2; is_value++) {
                const float *sum = k_sum + is_value * size;
                const int at = key_at + is_value * KEY_WIDTH;
                store(gradient + first * STRIDE + at, STRIDE, sum + shared * WIDE, queries, 1);
                store(prefix_terms + (sequence - 1) * shared * 2 * KEY_WIDTH + at - WIDTH, 2 * KEY_WIDTH, sum, shared, 1);
            }
        }
}
