// One workgroup gives the chosen experts their slots in a cache, by the rules of
// core/expert_slots.h. A thread looks after a few slots, and the experts with those numbers.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/fetch_arguments.h"

ARGUMENTS(pln_vk_fetch_arguments);

const uint SLOTS = PLN_MAX_SLOTS, RANK_BITS = 31, MISSING = 0, GOING = SLOTS / 32;

shared uint uses[SLOTS], scores[SLOTS], ranks[SLOTS], missing_experts[SLOTS];
shared int places[SLOTS];
shared uint
    flags[2 * SLOTS / 32]; // a bit for each missing expert, and then for each slot that goes
shared uint counts_below[RANK_BITS];

#define EACH_OWN(i) for (uint i = thread_index(); i < SLOTS; i += THREADS)

uint owner_of(uint slot) {
    return load_word(args.request.table, PLN_SLOT_KEYS + slot) - args.request.first_key;
}

uint score_of(uint slot, uint owner) {
    uint score = load_word(args.request.table, PLN_SLOT_SCORES + slot);
    return owner < args.request.expert_count ? scores[owner] : score - score / args.request.fade;
}

void flag(uint set, uint index) {
    atomicOr(flags[set + index / 32], 1u << index % 32);
}

bool is_flagged(uint set, uint index) {
    return (flags[set + index / 32] >> index % 32 & 1) != 0;
}

uint count_before(uint set, uint index) {
    uint count = index % 32 != 0 ? bitCount(flags[set + index / 32] << 32 - index % 32) : 0;
    for (uint word = 0; word < index / 32; word++)
        count += bitCount(flags[set + word]);
    return count;
}

void count_uses() {
    EACH_OWN(i) {
        uses[i] = 0, places[i] = -1;
        if (i < flags.length())
            flags[i] = 0;
        if (i < RANK_BITS)
            counts_below[i] = 0;
    }
    barrier();
    for (uint choice = thread_index(); choice < args.request.choices; choice += THREADS) {
        int expert = load_integer(args.request.experts, choice);
        if (expert >= 0 && check_index(PLN_VK_FAULT_EXPERT, expert, args.request.expert_count))
            atomicAdd(uses[expert], 1);
    }
    barrier();
}

void score_experts() {
    for (uint expert = thread_index(); expert < args.request.expert_count; expert += THREADS) {
        uint score = load_word(args.request.scores, expert);
        score +=
            min(uses[expert], args.request.rows) * args.request.gain - score / args.request.decay;
        store_word(args.request.scores, expert, scores[expert] = score);
    }
    barrier();
}

// Gives the number of experts that are chosen and not in the cache.
uint find_places() {
    EACH_OWN(slot) {
        uint owner = owner_of(slot);
        bool is_needed = owner < args.request.expert_count && uses[owner] > 0;
        bool may_go = !is_needed && slot < args.request.slot_count;
        ranks[slot] = may_go ? PLN_SLOT_RANK(score_of(slot, owner), slot) : PLN_SLOT_IN_USE;
        if (is_needed)
            places[owner] = int(slot);
    }
    barrier();
    EACH_OWN(expert) {
        if (uses[expert] > 0 && places[expert] < 0)
            flag(MISSING, expert);
    }
    barrier();
    return count_before(MISSING, SLOTS);
}

// It finds the last of the lowest ranks a bit at a time.
void flag_lowest(uint count) {
    uint last = 0;
    for (int bit = int(RANK_BITS) - 1; bit >= 0; bit--) {
        uint bound = last | 1u << bit, below = 0;
        EACH_OWN(slot) below += ranks[slot] < bound ? 1 : 0;
        if (below > 0)
            atomicAdd(counts_below[bit], below);
        barrier();
        last = counts_below[bit] < count ? bound : last;
    }
    EACH_OWN(i) {
        if (ranks[i] <= last)
            flag(GOING, i);
        if (is_flagged(MISSING, i))
            missing_experts[count_before(MISSING, i)] = i;
    }
    barrier();
}

void update_slot(uint slot) {
    uint owner = owner_of(slot);
    if (is_flagged(GOING, slot)) {
        uint number = count_before(GOING, slot);
        owner = missing_experts[number];
        places[owner] = int(slot);
        store_word(args.request.table, PLN_SLOT_KEYS + slot, args.request.first_key + owner);
        store_word(args.moves, 1 + number, slot << PLN_SLOT_BITS | owner);
    }
    store_word(args.request.table, PLN_SLOT_SCORES + slot, score_of(slot, owner));
    store_word(args.request.owners, slot, owner < args.request.expert_count ? owner : ~0u);
}

void count_moves(uint count) {
    uint carry, low = uaddCarry(load_word(args.request.table, PLN_SLOT_FETCHED), count, carry);
    uint high = load_word(args.request.table, PLN_SLOT_FETCHED + 1) + carry;
    store_word(args.request.table, PLN_SLOT_FETCHED, low);
    store_word(args.request.table, PLN_SLOT_FETCHED + 1, high);
    store_word(args.moves, 0, count);
}

void main() {
    count_uses();
    score_experts();
    uint missing = find_places();
    if (missing > 0)
        flag_lowest(missing);
    for (uint slot = thread_index(); slot < args.request.slot_count; slot += THREADS)
        update_slot(slot);
    if (thread_index() == 0)
        count_moves(missing);
    barrier();
    for (uint choice = thread_index(); choice < args.request.choices; choice += THREADS) {
        uint expert = load_word(args.request.experts, choice);
        store_word(args.request.slots, choice,
                   expert < args.request.expert_count ? places[expert] : -1);
    }
}
