/* out[g] = the sum of left[i] @ right[j] over the pairs (i, j) linked to g, with AVX2 or AVX-512.

With BF16 defined, both factors are rounded to it first, and two neighbours along the sum share a
float's place. The tiles read these pairs as they read floats, and still add in fp32. */

#include <stdint.h>
#include <string.h>

#ifndef __clang__ /* gcc would move every broadcast ahead of its use, and run out of registers */
#pragma GCC optimize("no-tree-ter")
#endif

#define INLINE static inline __attribute__((always_inline))

#ifdef __AVX512F__
enum { ROWS = 8, WIDTH = 16 }; /* a tile is two vectors wide, and fills 16 of the 32 registers */
#else
enum { ROWS = 6, WIDTH = 8 }; /* 12 of 16 */
#endif
enum { LANES = 2 * WIDTH, LINE = 16, PAGE = 1024 }; /* in floats */

typedef float Vector __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

typedef struct { /* a stack of matrices, with strides in floats */
    float *data;
    int64_t count, rows, columns, matrix_stride, row_stride, column_stride;
} Stack;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE float *at(const Stack *stack, int64_t matrix, int64_t row, int64_t column) {
    return stack->data + matrix * stack->matrix_stride + row * stack->row_stride
        + column * stack->column_stride;
}

INLINE Stack some_rows(Stack stack, int64_t first, int64_t count) {
    stack.data = at(&stack, 0, first, 0), stack.rows = count;
    return stack;
}

INLINE Stack some_columns(Stack stack, int64_t first, int64_t count) {
    stack.data = at(&stack, 0, 0, first), stack.columns = count;
    return stack;
}

/* Take a dense stack from the front of `scratch`. */
INLINE Stack take(float **scratch, int64_t count, int64_t rows, int64_t columns) {
    const Stack stack = {*scratch, count, rows, columns, rows * columns, columns, 1};
    *scratch += (count * rows * columns + LANES - 1) / LANES * LANES;
    return stack;
}

/* The processor does not foresee a walk down a panel, whose rows lie pages apart. */
INLINE void fetch_ahead(const Stack *panel, int64_t matrix, int64_t row) {
    const float *later = at(panel, matrix, row + 16, 0);
    for (int c = 0; c < LANES; c += LINE) __builtin_prefetch(later + c);
}

/* A dense copy, with zeros up to `width` columns. It reads in memory order. */
static Stack pack(Stack from, int64_t width, float **scratch) {
    const Stack to = take(scratch, from.count, from.rows, width);
    for (int64_t m = 0; m < from.count; m++) {
        float *copy = at(&to, m, 0, 0);
        if (from.columns == LANES && from.column_stride == 1)
            for (int64_t r = 0; r < from.rows; r++) {
                fetch_ahead(&from, m, r);
                memcpy(copy + r * width, at(&from, m, r, 0), LANES * sizeof(float));
            }
        else
            for (int64_t c = 0; c < width; c++)
                for (int64_t r = 0; r < from.rows; r++)
                    copy[r * width + c] = c < from.columns ? *at(&from, m, r, c) : 0;
    }
    return to;
}

#ifdef BF16
#include <immintrin.h>

INLINE __mmask16 first(int64_t count) { return count > 0 ? (1 << least(count, WIDTH)) - 1 : 0; }

/* The first `count` floats at each address in bf16, side by side, and zeros for the others. */
INLINE __m512i rounded(const float *low, int64_t low_count, const float *high, int64_t high_count) {
    return (__m512i)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first(high_count), high),
                                        _mm512_maskz_loadu_ps(first(low_count), low));
}

static Stack pair_columns(Stack from, float **scratch) {
    const Stack to = take(scratch, from.count, from.rows, (from.columns + 1) / 2);
    for (int64_t r = 0; r < to.rows; r++)
        for (int64_t m = 0; m < to.count; m++)
            for (int64_t c = 0; c < to.columns; c += WIDTH) {
                const float *source = at(&from, m, r, 2 * c);
                const int64_t rest = from.columns - 2 * c;
                __builtin_prefetch(source + PAGE), __builtin_prefetch(source + PAGE + LINE);
                _mm512_mask_storeu_epi32(at(&to, m, r, c), first(to.columns - c),
                                         rounded(source, rest, source + WIDTH, rest - WIDTH));
            }
    return to;
}

static Stack pair_rows(Stack from, int64_t width, float **scratch) {
    const Stack to = take(scratch, from.count, (from.rows + 1) / 2, width);
    const __v32hi in_turn = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                             8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    for (int64_t m = 0; m < to.count; m++)
        for (int64_t r = 0; r < to.rows; r++) {
            fetch_ahead(&from, m, 2 * r), fetch_ahead(&from, m, 2 * r + 1);
            for (int64_t c = 0; c < width; c += WIDTH) {
                const float *source = at(&from, m, 2 * r, c);
                const int64_t rest = from.columns - c, below = 2 * r + 1 < from.rows ? rest : 0;
                const __m512i both = rounded(source, rest, source + from.row_stride, below);
                _mm512_storeu_si512(at(&to, m, r, c),
                                    _mm512_permutexvar_epi16((__m512i)in_turn, both));
            }
        }
    return to;
}

INLINE Vector add_product(Vector sum, float a, Vector b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)_mm512_set1_ps(a));
}
#else
INLINE Vector add_product(Vector sum, float a, Vector b) { return sum + a * b; }
#endif

/* A left factor with dense rows. */
static Stack as_left(Stack left, float **scratch) {
    if (left.column_stride != 1) left = pack(left, left.columns, scratch);
#ifdef BF16
    left = pair_columns(left, scratch);
#endif
    return left;
}

/* A dense right factor, one or two vectors wide. */
static Stack as_panel(Stack right, float **scratch) {
    const int64_t width = right.columns > WIDTH ? LANES : WIDTH;
#ifdef BF16
    if (right.column_stride != 1) right = pack(right, width, scratch);
    return pair_rows(right, width, scratch);
#else
    return pack(right, width, scratch);
#endif
}

typedef struct { /* what a tile sums, and where it goes */
    const Stack *left, *panel, *out;
    const int32_t *link, *end;
    int64_t result;
} Tile;

/* Inlined with constants for the first two, so that the sums stay in registers. */
INLINE void sum_tile(const int rows, const int vectors, const Tile *tile) {
    const Stack *out = tile->out;
    const int64_t depth = tile->left->columns, row_stride = tile->left->row_stride;
    Vector low[ROWS] = {0}, high[ROWS] = {0};
    for (const int32_t *link = tile->link; link < tile->end; link += 2) {
        const float *a = at(tile->left, link[0], 0, 0);
        const Vector *b = (const Vector *)at(tile->panel, link[1], 0, 0);
        for (int64_t k = 0; k < depth; k++, b += vectors) {
            const Vector b_low = b[0], b_high = b[vectors - 1];
#pragma GCC unroll 8
            for (int r = 0; r < rows; r++) {
                low[r] = add_product(low[r], a[r * row_stride + k], b_low);
                if (vectors > 1) high[r] = add_product(high[r], a[r * row_stride + k], b_high);
            }
        }
    }
    float sums[ROWS][LANES], *corner = at(out, tile->result, 0, 0);
    const int in_place = out->columns == vectors * WIDTH && out->column_stride == 1;
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++) {
        Vector *target = (Vector *)(in_place ? corner + r * out->row_stride : sums[r]);
        target[0] = low[r];
        if (vectors > 1) target[1] = high[r];
    }
    for (int lane = 0; lane < out->columns && !in_place; lane++)
        for (int r = 0; r < rows; r++)
            corner[r * out->row_stride + lane * out->column_stride] = sums[r][lane];
}

INLINE void sum_rows(const int rows, const Tile *tile) {
    if (tile->panel->columns == LANES) sum_tile(rows, 2, tile);
    else sum_tile(rows, 1, tile);
}

/* The links of g are the pairs from starts[g] up to starts[g + 1]. `scratch` has room for two
   copies of `left`, and two of LANES columns of `right`. Each may be rounded up to LANES floats. */
void linked_products(const Stack *lefts, const Stack *rights, const Stack *results,
                     const int32_t *starts, const int32_t *links, float *scratch) {
    /* With one panel, each row is used once. Then it is made ready last, to stay in the cache. */
    const int one_panel = results->columns <= LANES && lefts->column_stride == 1;
    const Stack all_rows = one_panel ? *lefts : as_left(*lefts, &scratch);
    for (int64_t column = 0; column < results->columns; column += LANES) {
        const int64_t lanes = least(LANES, results->columns - column);
        float *after_panel = scratch;
        const Stack panel = as_panel(some_columns(*rights, column, lanes), &after_panel);
        for (int64_t row = 0, rows; row < results->rows; row += rows) {
            const int64_t to_do = results->rows - row;
            rows = to_do >= ROWS && to_do != ROWS + 2 ? ROWS : to_do >= 4 ? 4 : 1;
            float *spare = after_panel;
            Stack left = some_rows(all_rows, row, rows);
            if (one_panel) left = as_left(left, &spare);
            const Stack out = some_rows(some_columns(*results, column, lanes), row, rows);
            for (int64_t g = 0; g < out.count; g++) {
                const Tile tile = {&left, &panel, &out, links + 2 * starts[g],
                                   links + 2 * starts[g + 1], g};
                if (rows == ROWS) sum_rows(ROWS, &tile);
                else if (rows == 4) sum_rows(4, &tile);
                else sum_rows(1, &tile);
            }
        }
    }
}
