/* Expert linears for a few rows, at the speed that the chosen weights can be read.
 *
 * Each consumer warp has one panel of one choice as its chain. A block takes either a few panels of
 * one choice, or one panel of all the choices that it will then combine. Its producer warp first
 * routes, if the kernel does. */
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/linear/gemv.cuh"

struct Task {
    const pln_cuda_experts &args;
    const pln_cuda_part &part;
    int row, first_choice, first_panel; /* the choice counts within the row */
    int chains;

    DEVICE explicit Task(const pln_cuda_experts &all) : args(all), part(all.gemv.linear.parts[0]) {
        int k = args.routing.k;
        row = args.combines ? blockIdx.y : blockIdx.y / k;
        first_choice = args.combines ? 0 : blockIdx.y % k;
        first_panel = blockIdx.x * part.block_panels;
        chains =
            args.combines ? k : min(part.block_panels, part.panels - first_panel) << is_gated(part);
    }

    DEVICE bool saves_routing() const {
        return first_choice == 0 && first_panel == 0;
    }

    DEVICE int64_t choice_of(int chain) const {
        return int64_t{row} * args.routing.k + (args.combines ? chain : first_choice);
    }

    DEVICE uint64_t panel_of(int chain, int expert) const {
        int index = args.combines ? first_panel : (first_panel << is_gated(part)) + chain;
        return panel_address(part, index) + expert_offset(part, expert);
    }

    DEVICE void prefetch_bias(int chain, int expert) const {
        const float *bias = part.biases[is_gated(part) && chain % 2];
        int panel = first_panel + (args.combines ? 0 : chain >> is_gated(part));
        if (bias && expert >= 0)
            prefetch_line(reinterpret_cast<uint64_t>(bias + int64_t{expert} * part.columns +
                                                     panel * PLN_PANEL_ROWS));
    }

    /* The rows of x that the block keeps in shared memory, unless a norm leaves them all there. */
    DEVICE int x_rows() const {
        return args.combines && args.x_sharing == 1 ? chains : 1;
    }

    DEVICE int x_row_of(int chain) const {
        return args.gemv.norm.op != PLN_OP_NONE ? row : min(chain, x_rows() - 1);
    }
};

/* What the producer tells the consumers of each chain, before the first stage is filled. */
struct Chosen {
    float share;
    int expert;
};

/* The chain's expert. A kernel that routes lets the next one start only when the choices are
 * stored, so the next can read them early, and bring its weights into L2 meanwhile. As nothing
 * promises that, what it reads early is only a hint. */
DEVICE int choose_expert(const Task &task, int chain) {
    const pln_cuda_routing &routing = task.args.routing;
    if (!routing.logits.address) {
        let_next_kernel_start();
        unsigned hint = __ldcg(&routing.experts[task.choice_of(chain)]);
        if (task.args.combines && hint < routing.expert_count && chain == lane_index())
            prefetch_bytes(task.panel_of(chain, hint), task.part.weight.panel_bytes);
        wait_for_inputs();
        return checked_expert(task.args, task.choice_of(chain));
    }
    wait_for_inputs();
    Choice choice = route_row<PLN_GEMV_ROUTED_MOST>(routing, task.row);
    if (task.saves_routing())
        save_choice(routing, task.row, choice);
    return __shfl_sync(ALL_LANES, choice.expert, task.first_choice);
}

DEVICE void produce(const Task &task, Ring ring, Chosen *chosen) {
    const pln_cuda_part &part = task.part;
    int own = min(lane_index(), task.chains - 1), expert = choose_expert(task, own);
    float share = task.args.combines ? task.args.routing.shares[task.choice_of(own)] : 0.0f;
    Chain chain = {task.panel_of(own, max(expert, 0)), own == lane_index() ? part.kblocks : 0};
    for (int done = 0; done < part.kblocks; done += part.stage_kblocks, ring.advance()) {
        ring.wait_until_emptied();
        fetch_stage(part, ring, chain, task.args.routing.rows == 1);
        if (done == 0 && warp_index() == PLN_LINEAR_WARPS)
            chosen[lane_index()] = {share, expert};
        ring.finish_filling();
    }
    task.prefetch_bias(own, expert);
    if (task.args.routing.logits.address) {
        if (task.saves_routing())
            __threadfence();
        let_next_kernel_start();
    }
    if (!HAS_TMA)
        wait_for_all_copies();
}

using PanelSums = float[PLN_LINEAR_WARPS][PLN_PANEL_ROWS];

/* A thread's output, with what it can fetch before the sums are ready. */
struct Output {
    bool exists;
    int64_t row;
    int column;
    uint32_t addend;

    DEVICE explicit Output(const Task &task) {
        int panels = task.args.combines ? 1 : task.chains >> is_gated(task.part);
        exists = threadIdx.x < panels * PLN_PANEL_ROWS;
        row = task.args.combines ? task.row : task.choice_of(0);
        column = task.first_panel * PLN_PANEL_ROWS + threadIdx.x;
        addend = exists ? fetch_addend(task.part, row, column) : 0;
    }

    DEVICE void finish(const Task &task, const Chosen *chosen, const PanelSums &sums) const {
        const pln_cuda_part &part = task.part;
        auto sum_of = [&](int chain) {
            int expert = chosen[chain].expert;
            float sum = expert >= 0 ? sums[chain][threadIdx.x % PLN_PANEL_ROWS] : 0.0f;
            return with_bias(part, is_gated(part) && chain % 2, expert, column, sum);
        };
        float sum = 0.0f, up = 0.0f;
        if (task.args.combines) {
#pragma unroll 4
            for (int chain = 0; chain < task.chains; chain++)
                sum = fmaf(chosen[chain].share, round_to(part.dtype, sum_of(chain)), sum);
        } else {
            int chain = threadIdx.x / PLN_PANEL_ROWS << is_gated(part);
            sum = sum_of(chain), up = sum_of(chain + is_gated(part));
        }
        finish_element(part, sum, up, addend, row, column);
    }
};

template <int FORMAT>
DEVICE void consume(const Task &task, Ring ring, const Chosen *chosen) {
    __shared__ __align__(8) PanelSums whole;
    const pln_cuda_gemv &gemv = task.args.gemv;
    int warp = uniform_warp_index();
    uint8_t *x_rows = ring.memory + ring.stages * ring.stage_bytes;
    uint32_t x =
        shared_address(x_rows) + task.x_row_of(warp) * gemv.x_pitch + lane_index() / 8 * 16;
    stage_codebook<FORMAT>(task.part.weight, CONSUMERS);
    stage_x(gemv, x_rows, task.args.x_sharing == 1 ? task.choice_of(0) : task.row, task.x_rows());
    const Output output(task);
    float sums[4] = {};
    if (warp < task.chains)
        with_gemv_format<FORMAT>(task.part, [&](auto format, const pln_cuda_weight &weight) {
            multiply_chain<decltype(format)>(task.part, weight, ring, task.part.kblocks, x, sums);
        });
    if (fragment_pair() == 0)
        *reinterpret_cast<float2 *>(&whole[warp][2 * fragment_row()]) = {sums[0], sums[2]};
    sync_consumers();
    if (output.exists)
        output.finish(task, chosen, whole);
}

template <int FORMAT>
DEVICE void run_gemv(const pln_cuda_experts &args) {
    extern __shared__ __align__(128) uint8_t shared[];
    __shared__ Barriers barriers;
    __shared__ Chosen chosen[WARP];
    const Task task(args);
    Ring ring = {shared, &barriers, args.gemv.linear.stages, args.gemv.linear.stage_bytes};
    barriers.init(task.chains, PRODUCER_WARPS);
    int warp = uniform_warp_index();
    if (is_producer(warp))
        produce(task, ring, chosen);
    else if (warp < PLN_LINEAR_WARPS)
        consume<FORMAT>(task, ring, chosen);
    __syncthreads(); /* until here any further warps take up registers: see pln_cuda_overlap_bytes
                      */
}

#define GEMV_KERNEL(NAME, FORMAT, ...)                                                             \
    KERNEL __maxnreg__(PLN_OVERLAP_REGISTERS) gemv##NAME(ARGUMENTS pln_cuda_experts args) {        \
        run_gemv<FORMAT>(args);                                                                    \
    }
FOR_EACH_FORMAT(GEMV_KERNEL, )
