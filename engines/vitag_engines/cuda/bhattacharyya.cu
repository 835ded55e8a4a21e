// The Bhattacharyya distance of each track to each phone, and the signed residual, by quantity.
// networks/bhattacharyya.py has the equations, and is this kernel's twin.
// kernel.py defines QUANTITIES, TRACKS_PER_THREAD and STD_FLOOR.
//
// A thread owns one quantity of one phone, and compares it with a few tracks. Neighbouring threads have neighbouring
// phones, so they read and write neighbouring addresses.

extern "C" __global__ void bhattacharyya(
    const float* __restrict__ track_code,  // [rows, tracks]: QUANTITIES means, as many standard deviations, and more
    const float* __restrict__ phone_code,  // [rows, phones], likewise
    float* __restrict__ comparison,        // [2 QUANTITIES, tracks, phones]: distances, then residuals
    int tracks,
    int phones)
{
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= QUANTITIES * phones) return;
    const int quantity = column / phones, phone = column % phones;
    const float phone_mean = phone_code[column];
    const float phone_std = fmaxf(phone_code[QUANTITIES * phones + column], STD_FLOOR);

    const int first = blockIdx.y * TRACKS_PER_THREAD;
    for (int track = first; track < first + TRACKS_PER_THREAD && track < tracks; ++track) {
        const int row = quantity * tracks + track;
        const float track_std = fmaxf(track_code[QUANTITIES * tracks + row], STD_FLOOR);
        const float variance = track_std * track_std + phone_std * phone_std;
        const float residual = (phone_mean - track_code[row]) * rsqrtf(variance);
        const float overlap = __fdividef(variance, 2.0f * track_std * phone_std);
        comparison[row * phones + phone] = 0.5f * (residual * residual + __logf(overlap));
        comparison[(QUANTITIES * tracks + row) * phones + phone] = residual;
    }
}
