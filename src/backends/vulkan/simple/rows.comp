// Concat, gather and scatter, as moves of whole rows. A thread takes one unit, of as many bytes as
// X says. A scatter first finds, for each row of the result, the last index that names it.
#include "backends/vulkan/device/arguments.h"

#define PLN_VK_COPY 0
#define PLN_VK_GATHER 1
#define PLN_VK_CLEAR_WINNERS 2
#define PLN_VK_PICK_WINNERS 3
#define PLN_VK_SCATTER 4

/* Columns and strides count units, of 2, 4 or 16 bytes. */
PLN_VK_STRUCT(pln_vk_rows_arguments) {
    uint64_t source, target, indices, replacements, winners;
    uint32_t rows, columns, target_stride, limit;
    int32_t mode, unit_bytes;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"

ARGUMENTS(pln_vk_rows_arguments);

// A source of 0 gives zeros.
void move(uint64_t source, uint from, uint to) {
    int bytes = trait(X_TRAIT, args.unit_bytes);
    if (bytes == 16) {
        store_words(args.target, to,
                    source != 0 ? QuadSource(at(source, from, 16)).value : uvec4(0));
    } else if (bytes == 4) {
        store_word(args.target, to, source != 0 ? load_word(source, from) : 0);
    } else {
        HalfTarget target = HalfTarget(at(args.target, to, 2));
        target.value = uint16_t(source != 0 ? uint(HalfSource(at(source, from, 2)).value) : 0);
    }
}

void main() {
    int mode = trait(MODE_TRAIT, args.mode);
    uint row = grid_thread(), unit = split_off(row, args.columns), from = row;
    if (row >= args.rows)
        return;
    uint64_t source = args.source;
    if (mode == PLN_VK_CLEAR_WINNERS) {
        store_word(args.winners, row, 0);
        return;
    }
    if (mode == PLN_VK_PICK_WINNERS) {
        int index = load_integer(args.indices, row);
        if (index >= 0 && check_index(PLN_VK_FAULT_SCATTER_INDEX, index, args.limit)) {
            SharedWord winner = SharedWord(at(args.winners, index, 4));
            atomicMax(winner.value, row + 1);
        }
        return;
    }
    if (mode == PLN_VK_GATHER) {
        int index = load_integer(args.indices, row);
        from = index;
        if (index < 0 || !check_index(PLN_VK_FAULT_GATHER_INDEX, index, args.limit))
            source = 0;
    } else if (mode == PLN_VK_SCATTER && load_word(args.winners, row) != 0) {
        from = load_word(args.winners, row) - 1;
        source = args.replacements;
    }
    move(source, from * args.columns + unit, row * args.target_stride + unit);
}
#endif
