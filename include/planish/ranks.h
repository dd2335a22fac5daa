/* One model on several devices, each of which is a rank. Rank 0 leads: its model is used as any
 * other is, and has the bits that one device of its kind would give. The others follow it. */
#ifndef PLANISH_RANKS_H
#define PLANISH_RANKS_H

#include <planish/group.h>
#include <planish/model.h>

typedef enum pln_split {
    PLN_SPLIT_AUTO = 0,    /* by tensors among equal devices, and otherwise by layers */
    PLN_SPLIT_TENSORS = 1, /* each rank has some of every layer's heads, rows and experts */
    PLN_SPLIT_LAYERS = 2,  /* each has some whole layers: more, if it has more memory */
} pln_split;

/* Set either the devices or the group. */
typedef struct pln_ranks {
    /* All the ranks are in this process. The model starts a thread for each device after the first.
     * A CPU handle runs one program at a time, so two split models that share handles must not run
     * at once: each could hold one that the other waits for, until the timeout. */
    pln_device *const *devices;
    size_t device_count;
    double timeout_seconds; /* for those, as in pln_group_options */

    /* Or this is one rank of a group, which must outlive the model and serve nothing else. Every
     * rank makes the same call, and all but rank 0 go on to pln_model_follow. */
    pln_group *group;

    pln_split split;
    uint64_t reserved[6];
} pln_ranks;

/* As pln_model_load, but each rank reads only its own share. A failure on one rank is every rank's,
 * and so is another checkpoint or adapter. With devices, the callbacks report on rank 0's share. */
PLN_API pln_status pln_model_load_split(const pln_ranks *ranks, const char *path,
                                        const pln_model_options *options, pln_model **model);

/* Does this rank's part of whatever rank 0 runs. It returns once rank 0 has freed its model, or
 * with an error if a rank has died or stalled. Free the model afterwards. */
PLN_API pln_status pln_model_follow(pln_model *model);

/* Fails, saying why, once a rank has been lost; the model can then only be freed. Any thread may
 * call this, for any model, and it does not wait. */
PLN_API pln_status pln_model_check_ranks(const pln_model *model);

/* As pln_model_estimate, for each of `ranks->devices`. `split` gets the one that would be used. */
PLN_API pln_status pln_model_estimate_split(const pln_ranks *ranks,
                                            const pln_checkpoint *checkpoint,
                                            const pln_context_options *options,
                                            pln_memory_estimate *estimates, pln_split *split);

#endif
