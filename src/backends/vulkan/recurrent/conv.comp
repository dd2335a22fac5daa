// The causal convolution. A thread takes a quad of channels in TILE rows, or one channel if TILE is
// 1. The rows which need a run's state all fall to the thread of its first, which can then replace
// that state safely. The state is [taps - 1, channels], oldest first. Y is the weight, and the rank
// is the taps.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/recurrent/recurrent_arguments.h"

ARGUMENTS(pln_vk_conv_arguments);
#define EPILOGUE args.epilogue
#include "backends/vulkan/device/epilogue.glsl"
#include "backends/vulkan/recurrent/runs.glsl"

uint channel, count, taps;

vec4 load_x(uint row) {
    return load_quad(trait(X_TRAIT, args.x), row * args.channels + channel, count);
}

vec4 load_weights(uint tap) {
    return load_quad(trait(Y_TRAIT, args.weight), channel * taps + tap, count, taps);
}

pln_vk_array state_array(uint64_t state) {
    return pln_vk_array(state, PLN_VK_F32, 0);
}

void finish_row(uint row, vec4 sum) {
    finish_quad(trait(OUTPUT_TRAIT, args.result), args.channels, row, channel, count,
                round_to(dtype_of(trait(X_TRAIT, args.x.form)), sum));
}

// The input `back` rows before `row`, in the run that starts at `first`.
vec4 input_before(uint row, uint back, uint first, uint64_t state) {
    if (back <= row - first)
        return load_x(row - back);
    if (starts_from_zeros(first))
        return vec4(0);
    return load_quad(state_array(state), (taps - 1 - back + row - first) * args.channels + channel,
                     count);
}

uint last_of_run(uint first, int slot) {
    uint inside = first, outside = slot_of(first + 1) == slot ? args.slots.rows : first + 1;
    while (outside - inside > 1) {
        uint middle = inside + (outside - inside) / 2;
        if (slot_of(middle) == slot)
            inside = middle;
        else
            outside = middle;
    }
    return inside;
}

void convolve_row(uint row) {
    int slot = slot_of(row);
    uint64_t state = find_state(slot);
    uint earlier = 0;
    while (state != 0 && earlier < taps - 1 && slot_of(row - earlier - 1) == slot)
        earlier++;
    if (earlier > 0 && earlier < taps - 1)
        return;

    bool has_state = state != 0 && earlier == 0;
    uint first = row - earlier, last = has_state ? last_of_run(row, slot) : row;
    for (uint end = min(last + 1, row + taps - 1); row < end; row++) {
        precise vec4 sum = vec4(0);
        [[unroll]] for (uint tap = 0; tap < taps; tap++) {
            if (state != 0)
                sum = fma(load_weights(tap), input_before(row, taps - 1 - tap, first, state), sum);
        }
        finish_row(row, sum);
    }
    for (uint tap = 0; has_state && tap < taps - 1; tap++)
        store_quad(state_array(state), tap * args.channels + channel, count,
                   input_before(last, taps - 2 - tap, first, state));
}

// Whether a tile and all the rows that it looks back on are of one run, as in most of a prompt.
bool is_inside_run(uint first) {
    int slot = slot_of(first + TILE - 1);
    return slot_of(first - (taps - 1)) == slot && find_state(slot) != 0;
}

// No store comes between the loads, so the compiler reads each row once.
void convolve_inside_run(uint first) {
    precise vec4 sums[TILE];
    [[unroll]] for (uint i = 0; i < TILE; i++)
        sums[i] = vec4(0);
    [[unroll]] for (uint tap = 0; tap < taps; tap++) {
        vec4 weights = load_weights(tap);
        [[unroll]] for (uint i = 0; i < unrolled(TILE); i++)
            sums[i] = fma(weights, load_x(first - (taps - 1) + (i + tap)), sums[i]);
    }
    [[unroll]] for (uint i = 0; i < unrolled(TILE); i++)
        finish_row(first + i, sums[i]);
}

void main() {
    uint tile = grid_thread(), width = TILE > 1 ? 4 : 1;
    channel = width * split_off(tile, divide_up(args.channels, width));
    count = TILE > 1 ? args.channels - channel : 1;
    taps = trait(RANK_TRAIT, args.taps);
    uint first = tile * TILE;
    if (TILE > 1 && is_inside_run(first)) {
        convolve_inside_run(first);
        return;
    }
    [[dont_unroll]] for (uint row = first; row < min(first + TILE, args.slots.rows); row++)
        convolve_row(row);
}
