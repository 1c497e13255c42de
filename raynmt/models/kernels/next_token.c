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

/* log(sum(exp(row - top))). */
static inline float log_sum_below(const float *row, int64_t columns, float top) {
    floats sums[VECTORS] = {0};
    int64_t j = 0;
    for (; j + GROUPS <= columns; j += GROUPS)
#pragma GCC unroll 4
        for (int i = 0; i < VECTORS; i++) sums[i] += exponential(((floats *)(row + j))[i] - top);
    float sum = sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; j < columns; j++) sum += __builtin_expf(row[j] - top);
    return __builtin_logf(sum);
}

void log_softmax(float *logits, int64_t rows, int64_t columns, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        float *row = logits + i * columns, maxima[GROUPS];
        const float top = largest_by_group(row, columns, maxima), log_sum = log_sum_below(row, columns, top);
#pragma omp simd
        for (int64_t j = 0; j < columns; j++) row[j] = row[j] - top - log_sum;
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
static inline void largest_of_row(const float *row, int64_t columns, int64_t k, float *best, int64_t *found) {
    float maxima[GROUPS], best_maxima[GROUPS];
    int64_t best_groups[GROUPS], groups = 0, count = 0;
    largest_by_group(row, columns, maxima);
    for (int group = 0; group < GROUPS && group < columns; group++)
        groups = offer(best_maxima, best_groups, groups, k, maxima[group], group);
    const float floor = groups == k ? best_maxima[k - 1] : -__builtin_inff();
    for (int64_t group = 0; group < groups; group++)
        for (int64_t j = best_groups[group]; j < columns; j += GROUPS)
            if (!(row[j] < floor)) count = offer(best, found, count, k, row[j], j);
}

void top_k(const float *scores, float *best, int64_t *found, int64_t rows, int64_t columns, int64_t k, int64_t threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) largest_of_row(scores + i * columns, columns, k, best + i * k, found + i * k);
}

/* Both of the above while a row is in the cache. Only the `k` best and EOS are normalised. */
void likeliest(
    float *logits, const int64_t *suppressed, int64_t suppressed_count, int64_t eos, float *best, int64_t *found,
    float *endings, int64_t rows, int64_t columns, int64_t k, int64_t threads
) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        float *row = logits + i * columns, maxima[GROUPS];
        const float top = largest_by_group(row, columns, maxima), log_sum = log_sum_below(row, columns, top);
        for (int64_t j = 0; j < suppressed_count; j++) row[suppressed[j]] = -__builtin_inff();
        endings[i] = row[eos] - top - log_sum, row[eos] = -__builtin_inff();
        largest_of_row(row, columns, k, best + i * k, found + i * k);
        for (int64_t j = i * k; j < (i + 1) * k; j++) best[j] = best[j] - top - log_sum;
    }
}
