/* out[g] = the sum of left[i] @ right[j] over the pairs (i, j) linked to g, with AVX2. */

#include <stdint.h>
#include <string.h>

#ifndef __clang__ /* gcc would move every broadcast ahead of its use, and run out of registers */
#pragma GCC optimize("no-tree-ter")
#endif

enum { ROWS = 6, LANES = 16 }; /* a tile fills 12 of the 16 vector registers */

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));

typedef struct { /* a stack of matrices, with strides in floats */
    float *data;
    int64_t count, rows, columns, matrix_stride, row_stride, column_stride;
} Stack;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline float *at(const Stack *stack, int64_t matrix, int64_t row, int64_t column) {
    return stack->data + matrix * stack->matrix_stride + row * stack->row_stride
        + column * stack->column_stride;
}

/* Copy some columns of every matrix into dense rows of `width` floats, reading in memory order. */
static void pack(const Stack *stack, int64_t first, int64_t columns, int64_t width, float *copy) {
    for (int64_t m = 0; m < stack->count; m++, copy += stack->rows * width) {
        const float *source = at(stack, m, 0, first);
        if (columns == LANES && stack->column_stride == 1)
            for (int64_t r = 0; r < stack->rows; r++)
                memcpy(copy + r * width, source + r * stack->row_stride, LANES * sizeof(float));
        else
            for (int64_t c = 0; c < width; c++)
                for (int64_t r = 0; r < stack->rows; r++)
                    copy[r * width + c] =
                        c < columns ? source[r * stack->row_stride + c * stack->column_stride] : 0;
    }
}

/* Inlined with a constant `rows`, so that the sums stay in registers. */
static inline __attribute__((always_inline)) void tile(
    const int rows, int64_t lanes, const Stack *left, int64_t row, const float *panel,
    const int32_t *link, const int32_t *end, const Stack *out, float *corner) {
    const int64_t depth = left->columns, row_stride = left->row_stride;
    Vector low[ROWS] = {0}, high[ROWS] = {0};
    for (; link < end; link += 2) {
        const float *a = at(left, link[0], row, 0);
        const Vector *b = (const Vector *)(panel + link[1] * depth * LANES);
        for (int64_t k = 0; k < depth; k++, b += 2) {
            const Vector b_low = b[0], b_high = b[1];
#pragma GCC unroll 6
            for (int r = 0; r < rows; r++) {
                low[r] += a[r * row_stride + k] * b_low;
                high[r] += a[r * row_stride + k] * b_high;
            }
        }
    }
    float sums[ROWS][LANES];
    const int in_place = lanes == LANES && out->column_stride == 1;
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
        Vector *target = (Vector *)(in_place ? corner + r * out->row_stride : sums[r]);
        target[0] = low[r], target[1] = high[r];
    }
    for (int lane = 0; lane < lanes && !in_place; lane++)
        for (int r = 0; r < rows; r++)
            corner[r * out->row_stride + lane * out->column_stride] = sums[r][lane];
}

/* The links of g are the pairs from starts[g] up to starts[g + 1]. `scratch` has room for
   LANES columns of `right` and, unless its rows are dense, for `left`. */
void linked_products(const Stack *left, const Stack *right, const Stack *out,
                     const int32_t *starts, const int32_t *links, float *scratch) {
    float *panel = scratch, *rest = panel + right->count * right->rows * LANES;
    const int64_t depth = left->columns;
    const Stack dense = {rest, left->count, left->rows, depth, left->rows * depth, depth, 1};
    if (left->column_stride != 1) {
        pack(left, 0, depth, depth, dense.data);
        left = &dense;
    }
    for (int64_t column = 0; column < out->columns; column += LANES) {
        const int64_t lanes = least(LANES, out->columns - column);
        pack(right, column, lanes, LANES, panel);
        for (int64_t row = 0, rows; row < out->rows; row += rows) {
            const int64_t to_do = out->rows - row;
            rows = to_do >= ROWS && to_do != 8 ? ROWS : to_do >= 4 ? 4 : 1;
            for (int64_t g = 0; g < out->count; g++) {
                const int32_t *link = links + 2 * starts[g], *end = links + 2 * starts[g + 1];
                float *corner = at(out, g, row, column);
                if (rows == ROWS) tile(ROWS, lanes, left, row, panel, link, end, out, corner);
                else if (rows == 4) tile(4, lanes, left, row, panel, link, end, out, corner);
                else tile(1, lanes, left, row, panel, link, end, out, corner);
            }
        }
    }
}
