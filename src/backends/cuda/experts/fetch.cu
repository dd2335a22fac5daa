/* Fetching experts from host memory into a cache. One block gives out the slots, by the rules of
 * core/expert_slots.h, and then the whole card copies over the link. */
#include "backends/cuda/device/arguments.h"
#include "core/expert_slots.h"

enum { PLN_FETCH_THREADS = 256 };

typedef struct pln_cuda_moves {
    uint32_t count;
    uint16_t experts[PLN_MAX_SLOTS], slots[PLN_MAX_SLOTS];
} pln_cuda_moves;

typedef struct pln_cuda_fetch_arguments {
    pln_slot_request request;
    pln_cuda_moves *moves;
    pln_cuda_fault_sink *faults;
    uint64_t stack, slots;
    int64_t expert_units; /* of 16 bytes */
} pln_cuda_fetch_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/walk.cuh"

/* How many earlier threads of the block are flagged. */
DEVICE int count_before(bool is_flagged) {
    __shared__ int warp_counts[WARP];
    uint32_t flags = __ballot_sync(ALL_LANES, is_flagged);
    __syncthreads();
    if (lane_index() == 0)
        warp_counts[warp_index()] = __popc(flags);
    __syncthreads();
    int earlier = lane_index() < warp_index() ? warp_counts[lane_index()] : 0;
    return __reduce_add_sync(ALL_LANES, earlier) + __popc(flags & ((1u << lane_index()) - 1));
}

/* Whether the thread's rank is among the block's `count` lowest. It finds the last of those a bit
 * at a time. */
DEVICE bool is_among_lowest(uint32_t rank, int count) {
    uint32_t last = 0;
#pragma unroll 1
    for (uint32_t bit = PLN_SLOT_IN_USE >> 1; bit; bit >>= 1) {
        if (__syncthreads_count(rank < (last | bit)) < count)
            last |= bit;
    }
    return rank <= last;
}

/* What the block knows of each expert. Thread i looks after both expert i and slot i. */
struct Experts {
    uint32_t uses[PLN_MAX_SLOTS], scores[PLN_MAX_SLOTS];
    int places[PLN_MAX_SLOTS];  /* its slot, or -1 */
    int missing[PLN_MAX_SLOTS]; /* lists those that are chosen and have none */
};

DEVICE void score_experts(const pln_cuda_fetch_arguments &args, Experts &experts) {
    const pln_slot_request &request = args.request;
    uint32_t own = threadIdx.x, *kept = reinterpret_cast<uint32_t *>(request.scores) + own;
    uint32_t score = own < request.expert_count ? *kept : 0;
    for (uint32_t choice = own; choice < request.choices; choice += PLN_MAX_SLOTS) {
        int expert = reinterpret_cast<const int32_t *>(request.experts)[choice];
        if (expert >= static_cast<int>(request.expert_count))
            report_fault(args.faults, PLN_FAULT_EXPERT, expert, request.expert_count);
        else if (expert >= 0)
            atomicAdd(&experts.uses[expert], 1);
    }
    __syncthreads();
    score += min(experts.uses[own], request.rows) * request.gain - score / request.decay;
    if (own < request.expert_count)
        *kept = experts.scores[own] = score;
    __syncthreads();
}

/* Lists the moves, and gives their number. If the thread's slot is taken, `owner` changes. */
DEVICE int replace_lowest(pln_cuda_moves &moves, Experts &experts, uint32_t rank, uint32_t &owner) {
    int own = threadIdx.x;
    bool is_missing = experts.uses[own] > 0 && experts.places[own] < 0;
    int count = __syncthreads_count(is_missing);
    if (count == 0)
        return 0;
    int number = count_before(is_missing);
    if (is_missing)
        experts.missing[number] = own;
    bool goes = is_among_lowest(rank, count);
    number = count_before(goes);
    if (goes) {
        owner = moves.experts[number] = experts.missing[number];
        experts.places[owner] = moves.slots[number] = own;
    }
    __syncthreads();
    return count;
}

KERNEL __launch_bounds__(PLN_MAX_SLOTS) assign_slots(ARGUMENTS pln_cuda_fetch_arguments args) {
    __shared__ Experts experts;
    const pln_slot_request &request = args.request;
    uint32_t *table = reinterpret_cast<uint32_t *>(request.table), own = threadIdx.x;
    experts.uses[own] = 0, experts.places[own] = -1;
    __syncthreads();
    begin_kernel();
    uint32_t owner = table[PLN_SLOT_KEYS + own] - request.first_key;
    uint32_t faded = table[PLN_SLOT_SCORES + own];
    faded -= faded / request.fade;
    score_experts(args, experts);

    auto is_ours = [&] { return owner < request.expert_count; };
    auto score = [&] { return is_ours() ? experts.scores[owner] : faded; };
    bool is_needed = is_ours() && experts.uses[owner] > 0, is_slot = own < request.slot_count;
    if (is_needed)
        experts.places[owner] = own;
    __syncthreads();
    uint32_t rank = is_slot && !is_needed ? PLN_SLOT_RANK(score(), own) : PLN_SLOT_IN_USE;
    int moves = replace_lowest(*args.moves, experts, rank, owner);

    if (own == 0) {
        args.moves->count = moves;
        *reinterpret_cast<uint64_t *>(table + PLN_SLOT_FETCHED) += moves;
    }
    if (is_slot) {
        table[PLN_SLOT_KEYS + own] = request.first_key + owner;
        table[PLN_SLOT_SCORES + own] = score();
        reinterpret_cast<uint32_t *>(request.owners)[own] = is_ours() ? owner : ~0u;
    }
    for (uint32_t choice = own; choice < request.choices; choice += PLN_MAX_SLOTS) {
        uint32_t expert = reinterpret_cast<const uint32_t *>(request.experts)[choice];
        reinterpret_cast<int32_t *>(request.slots)[choice] =
            expert < request.expert_count ? experts.places[expert] : -1;
    }
}

/* A warp reads 512 adjacent bytes, which cross the link as full-sized packets. Each goes on to the
 * next expert by itself, so the link never waits for the slowest. */
KERNEL __launch_bounds__(PLN_FETCH_THREADS) copy_experts(ARGUMENTS pln_cuda_fetch_arguments args) {
    begin_kernel();
    const int64_t units = args.expert_units, threads = int64_t{gridDim.x} * PLN_FETCH_THREADS;
    for (uint32_t move = 0, count = args.moves->count; move < count; move++) {
        const uint4 *from =
            reinterpret_cast<const uint4 *>(args.stack) + args.moves->experts[move] * units;
        uint4 *to = reinterpret_cast<uint4 *>(args.slots) + args.moves->slots[move] * units;
        for (int64_t unit = grid_thread(); unit < units; unit += threads)
            to[unit] = __ldcs(from + unit);
    }
}
#endif
