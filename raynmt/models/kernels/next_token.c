/* From a step's logits to the best next tokens. See next_token.py. */

#include "vectors.h"

#define VECTORS 4
#define GROUPS (VECTORS * LANES)

/* A row's columns are dealt out to groups in turn. This finds each group's largest number, and returns the row's. */
static inline float largest_by_group(const float *row, int64_t columns, float *maxima) {
    floats tops[VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) tops[i] = (floats){0} - __builtin_inff();
    int64_t j = 0;
    for (; j + GROUPS <= columns; j += GROUPS)
#pragma GCC unroll 4
        for (int i = 0; i < VECTORS; i++) tops[i] = choose(((floats *)(row + j))[i] > tops[i], ((floats *)(row + j))[i], tops[i]);
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) ((floats *)maxima)[i] = tops[i];
    for (; j < columns; j++) maxima[j % GROUPS] = row[j] > maxima[j % GROUPS] ? row[j] : maxima[j % GROUPS];
    float top = maxima[0];
    for (int group = 1; group < GROUPS; group++) top = maxima[group] > top ? maxima[group] : top;
    return top;
}

void log_softmax(float *logits, int64_t rows, int64_t columns, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        float *row = logits + i * columns, maxima[GROUPS];
        const float top = largest_by_group(row, columns, maxima);
        floats sums = {0};
        int64_t j = 0;
        for (; j + LANES <= columns; j += LANES) sums += exponential(*(floats *)(row + j) - top);
        float sum = sum_of_lanes(sums);
        for (; j < columns; j++) sum += __builtin_expf(row[j] - top);
        const float log_sum = __builtin_logf(sum);
#pragma omp simd
        for (j = 0; j < columns; j++) row[j] = row[j] - top - log_sum;
    }
}

/* Offer a number to the `count` largest so far, of at most `k`, which are in order. Returns how many there now are. */
static inline int64_t offer(float *best, int64_t *found, int64_t count, int64_t k, float number, int64_t index) {
    if (count == k && !(number > best[k - 1])) return k;
    int64_t place = count < k ? count++ : k - 1;
    for (; place > 0 && number > best[place - 1]; place--) best[place] = best[place - 1], found[place] = found[place - 1];
    best[place] = number, found[place] = index;
    return count;
}

/* The `k` largest numbers lie in the `k` groups that have the largest maxima. */
void top_k(const float *scores, float *best, int64_t *found, int64_t rows, int64_t columns, int64_t k, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        const float *row = scores + i * columns;
        float maxima[GROUPS], best_maxima[GROUPS];
        int64_t best_groups[GROUPS], groups = 0, count = 0;
        largest_by_group(row, columns, maxima);
        for (int group = 0; group < GROUPS && group < columns; group++)
            groups = offer(best_maxima, best_groups, groups, k, maxima[group], group);
        const float floor = groups == k ? best_maxima[k - 1] : -__builtin_inff();
        for (int64_t group = 0; group < groups; group++)
            for (int64_t j = best_groups[group]; j < columns; j += GROUPS)
                if (!(row[j] < floor)) count = offer(best + i * k, found + i * k, count, k, row[j], j);
    }
}
