// Enough of CUDA to run the real kernel on a CPU, one thread after another.

struct Index { unsigned x, y; };
static Index blockIdx, blockDim, threadIdx;

#define __global__
#define fmaxf __builtin_fmaxf
#define rsqrtf(a) (1.0f / __builtin_sqrtf(a))
#define __logf __builtin_logf
#define __fdividef(a, b) ((a) / (b))

#include KERNEL_SOURCE

extern "C" void launch_bhattacharyya(
    unsigned grid_x, unsigned grid_y, unsigned block_x,
    float* track_code, float* phone_code, float* comparison, int tracks, int phones)
{
    blockDim = {block_x, 1};
    for (blockIdx.y = 0; blockIdx.y < grid_y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < grid_x; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < block_x; ++threadIdx.x)
                bhattacharyya(track_code, phone_code, comparison, tracks, phones);
}
