// The Bhattacharyya distance of every person to every phone, in each channel: cost.py's sum, on a GPU.
// kernel.py defines FRAMES, CHANNELS, PEOPLE_PER_THREAD and SPREAD_FLOOR.
//
// A thread owns one column, which is one channel of one phone. It holds that column's window in registers and
// compares it with a few people, so neighbouring threads read and write neighbouring addresses.

extern "C" __global__ void bhattacharyya(
    const float* __restrict__ prediction,     // [FRAMES, people, 2 CHANNELS]: means, then spreads
    const float* __restrict__ phone_mean,     // [FRAMES, phones, CHANNELS]
    const float* __restrict__ phone_spread,   // [FRAMES, phones, CHANNELS]
    const unsigned char* __restrict__ valid,  // [FRAMES, phones, CHANNELS]
    const unsigned char* __restrict__ seen,   // [FRAMES, people]
    float* __restrict__ cost,                 // [people, phones, CHANNELS]
    int people,
    int phones)
{
    const int columns = phones * CHANNELS;
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= columns) return;

    float mean[FRAMES], spread[FRAMES];
    bool heard[FRAMES];
#pragma unroll
    for (int frame = 0; frame < FRAMES; ++frame) {
        const int at = frame * columns + column;
        mean[frame] = phone_mean[at];
        spread[frame] = fmaxf(phone_spread[at], SPREAD_FLOOR);
        heard[frame] = valid[at];
    }

    const int first = blockIdx.y * PEOPLE_PER_THREAD;
    for (int person = first; person < first + PEOPLE_PER_THREAD && person < people; ++person) {
        float total = 0.0f;
        int shared = 0;
#pragma unroll
        for (int frame = 0; frame < FRAMES; ++frame) {
            const int row = frame * people + person;
            const float* predicted = prediction + row * 2 * CHANNELS + column % CHANNELS;
            const float gap = predicted[0] - mean[frame];
            const float other = fmaxf(predicted[CHANNELS], SPREAD_FLOOR);
            const float variance = other * other + spread[frame] * spread[frame];
            const float term = 0.25f * __fdividef(gap * gap, variance)
                             + 0.5f * __logf(__fdividef(variance, 2.0f * other * spread[frame]));
            // A choice, not a product with the mask: a masked sample may hold NaN.
            const bool both = heard[frame] && seen[row];
            total += both ? term : 0.0f;
            shared += both;
        }
        // Rounding can leave a perfect match just below zero. Unlike fmaxf, this lets a NaN through to be noticed.
        cost[person * columns + column] = shared == 0 || total < 0.0f ? 0.0f : total / shared;
    }
}
