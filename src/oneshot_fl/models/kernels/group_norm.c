/* GroupNorm of dense (samples, pixels, channels) arrays. A sample stays in the cache throughout. */

#include <math.h>
#include <stdint.h>

#define EACH_CHANNEL for (int64_t c = 0; c < channels; c++)
#define EACH_VALUE for (int64_t p = 0; p < pixels; p++) EACH_CHANNEL
#define HERE (p * channels + c)

/* From each channel's sum over the pixels to its group's mean, in place. */
static void group_means(float *sums, int64_t pixels, int64_t channels, int64_t groups) {
    const int64_t size = channels / groups;
    for (float *group = sums; group < sums + channels; group += size) {
        float total = 0;
        for (int64_t c = 0; c < size; c++) total += group[c];
        total /= size * pixels;
        for (int64_t c = 0; c < size; c++) group[c] = total;
    }
}

/* `mean` and `inverse`, the reciprocal deviation, are (samples, channels). */
void group_norm(int64_t samples, int64_t pixels, int64_t channels, int64_t groups, float eps,
                const float *x, const float *weight, const float *bias,
                float *restrict mean, float *restrict inverse, float *restrict y) {
    for (int64_t n = 0; n < samples; n++) {
        EACH_CHANNEL mean[c] = inverse[c] = 0;
        EACH_VALUE mean[c] += x[HERE];
        group_means(mean, pixels, channels, groups);
        EACH_VALUE inverse[c] += (x[HERE] - mean[c]) * (x[HERE] - mean[c]);
        group_means(inverse, pixels, channels, groups);
        EACH_CHANNEL inverse[c] = 1 / sqrtf(inverse[c] + eps);
        EACH_VALUE y[HERE] = (x[HERE] - mean[c]) * inverse[c] * weight[c] + bias[c];
        x += pixels * channels, y += pixels * channels, mean += channels, inverse += channels;
    }
}

void group_norm_backward(int64_t samples, int64_t pixels, int64_t channels, int64_t groups,
                         const float *x, const float *weight, const float *mean,
                         const float *inverse, const float *slope, float *restrict of_x,
                         float *restrict of_weight, float *restrict of_bias) {
    float stretch[channels], shift[channels];
    EACH_CHANNEL of_weight[c] = of_bias[c] = 0;
    for (int64_t n = 0; n < samples; n++) {
        EACH_CHANNEL stretch[c] = shift[c] = 0;
        EACH_VALUE {
            stretch[c] += slope[HERE] * (x[HERE] - mean[c]) * inverse[c];
            shift[c] += slope[HERE];
        }
        EACH_CHANNEL {
            of_weight[c] += stretch[c], of_bias[c] += shift[c];
            stretch[c] *= weight[c] * inverse[c], shift[c] *= weight[c];
        }
        group_means(stretch, pixels, channels, groups);
        group_means(shift, pixels, channels, groups);
        EACH_VALUE of_x[HERE] =
            (slope[HERE] * weight[c] - shift[c] - (x[HERE] - mean[c]) * stretch[c]) * inverse[c];
        x += pixels * channels, slope += pixels * channels, of_x += pixels * channels;
        mean += channels, inverse += channels;
    }
}
