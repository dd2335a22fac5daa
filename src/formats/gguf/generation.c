/* Makes a generation config from a GGUF file's keys. */
#include "formats/gguf/config.h"

static const char *const TURN_ENDS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};

/* Keys under "general.sampling". */
static const pln_renaming SAMPLING[] = {
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
    {0},
};

pln_status pln_gguf_make_generation_config(pln_checkpoint *checkpoint) {
    pln_json *generation = checkpoint->generation = pln_json_new_object();
    if (!generation)
        return pln_out_of_memory();
    pln_json *ends = pln_json_new_array();
    pln_status status = pln_json_set(generation, "eos_token_id", ends);
    for (size_t i = 0; status == PLN_OK && i < sizeof TURN_ENDS / sizeof *TURN_ENDS; i++) {
        int64_t id;
        if (pln_gguf_integer(pln_gguf_key_under(checkpoint, "tokenizer.ggml", TURN_ENDS[i]), 0,
                             &id))
            status = pln_json_push(ends, pln_json_new_integer(id));
    }
    if (status == PLN_OK)
        status = pln_gguf_copy_numbers(checkpoint, "general.sampling", SAMPLING, generation);
    if (status == PLN_OK && pln_json_member_count(generation) > 1)
        status = pln_set_flag(generation, "do_sample", true);
    return status;
}
