// The causal convolution. A thread takes one channel of one row, except that the rows which need a
// run's state all fall to the thread of its first, which can then replace that state safely. The
// state is [taps - 1, channels], oldest first. Y is the weight, and the rank is the taps.
#version 460
#include "common.glsl"

ARGUMENTS(pln_vk_conv_arguments);
#define EPILOGUE args.epilogue
#include "epilogue.glsl"
#include "runs.glsl"

uint channel, taps;

float load_x(uint row) {
    return load(trait(X_TRAIT, args.x), row * args.channels + channel);
}

// The input `back` rows before `row`, in the run that starts at `first`.
float input_before(uint row, uint back, uint first, uint64_t state) {
    if (back <= row - first)
        return load_x(row - back);
    return starts_from_zeros(first)
               ? 0
               : load_float(state, (taps - 1 - back + row - first) * args.channels + channel);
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

void main() {
    uint row = grid_thread();
    channel = split_off(row, args.channels);
    taps = trait(RANK_TRAIT, args.taps);
    if (row >= args.slots.rows)
        return;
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
        precise float sum = 0;
        [[unroll]] for (uint tap = 0; tap < taps; tap++) {
            if (state != 0)
                sum = fma(load(trait(Y_TRAIT, args.weight), channel * taps + tap),
                          input_before(row, taps - 1 - tap, first, state), sum);
        }
        sum = round_to(dtype_of(trait(X_TRAIT, args.x.form)), sum);
        finish_quad(trait(OUTPUT_TRAIT, args.result), args.channels, row, channel, 1, vec4(sum));
    }
    for (uint tap = 0; has_state && tap < taps - 1; tap++)
        store_word(state, tap * args.channels + channel,
                   floatBitsToUint(input_before(last, taps - 2 - tap, first, state)));
}
