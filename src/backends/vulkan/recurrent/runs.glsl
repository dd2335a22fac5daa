// The rows of a recurrent op. A run is the adjacent rows of one slot.

#include "backends/vulkan/device/pages.glsl"

// Negative for padding, and past the ends.
int slot_of(uint row) {
    uint within = min(row, args.slots.rows - 1);
    int slot = load_integer(args.slots.slots, within);
    return load_integer(args.slots.positions, within) >= 0 && row == within ? slot : -1;
}

// The slot's state in the layer; 0 for padding, and after a fault.
uint64_t find_state(int slot) {
    return slot < 0 ? 0 : find_page(args.slots.layer, slot, PLN_VK_FAULT_SLOT);
}

bool starts_from_zeros(uint first_row) {
    return load_integer(args.slots.positions, first_row) == 0;
}
