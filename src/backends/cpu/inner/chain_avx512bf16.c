/* Chains, with the instruction that rounds two vectors to bf16 at once. */
#include "backends/cpu/inner/avx512.h"

#include "backends/cpu/inner/chain.h"

void pln_run_chain_avx512bf16(const pln_chain *chain) {
    run_chain(chain);
}
