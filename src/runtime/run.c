/* Submitting programs and waiting for them. Nothing here allocates. */
#include <inttypes.h>
#include <stdio.h>

#include "core/registry.h"
#include "runtime/program.h"

static pln_status fail_with_fault(const pln_device *device, const pln_fault *fault) {
    static const char *const subjects[] = {
        [PLN_FAULT_EMBED_ID] = "embed: id",
        [PLN_FAULT_GATHER_INDEX] = "gather_rows: index",
        [PLN_FAULT_SCATTER_INDEX] = "scatter_rows: index",
        [PLN_FAULT_ROPE_AXIS] = "rope: axis",
        [PLN_FAULT_SEQUENCE] = "cache: sequence",
        [PLN_FAULT_POSITION] = "cache: position",
        [PLN_FAULT_PAGE] = "cache: page",
        [PLN_FAULT_SLOT] = "cache: slot",
        [PLN_FAULT_EXPERT] = "expert_linear: expert",
    };
    if (fault->kind == PLN_FAULT_LOGITS)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "sample: row %" PRId32
                        " of the logits has NaN, infinity or no finite value",
                        fault->value);
    if (fault->kind == PLN_FAULT_LIST)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "sample: list %" PRId64 " of row %" PRId32 " is outside its array",
                        fault->limit, fault->value);
    if (fault->kind == PLN_FAULT_CUSTOM)
        return pln_fail(PLN_ERROR_ARGUMENT, "custom: kernel \"%s\" returned %" PRId32,
                        pln_registry_name(device, fault->limit), fault->value);
    if ((size_t)fault->kind >= sizeof subjects / sizeof subjects[0])
        return pln_fail(PLN_ERROR_DEVICE, "run: the device reported an unknown fault");
    return pln_fail(PLN_ERROR_ARGUMENT,
                    "%s %" PRId32 " is out of range, expected at least 0 and below %" PRId64,
                    subjects[fault->kind], fault->value, fault->limit);
}

void pln_program_finish(pln_program *program, pln_ticket ticket) {
    for (; program->finished < ticket; program->finished++) {
        int slot = (int)(program->finished % PLN_QUEUE_DEPTH);
        pln_fault fault = {0};
        pln_status status = program->ir.device->backend->wait(program->plan, slot, &fault);
        /* This comes first, since a failed collective leaves zeros that may cause a fault. */
        for (int i = 0; i < program->ir.team_count && status == PLN_OK; i++)
            status = pln_group_status(program->ir.teams[i]);
        if (status == PLN_OK && fault.kind != PLN_FAULT_NONE)
            status = fail_with_fault(program->ir.device, &fault);
        if (status != PLN_OK && program->failure == PLN_OK) {
            program->failure = status;
            snprintf(program->message, sizeof program->message, "%s", pln_last_error());
        }
    }
}

pln_status pln_program_poison(pln_program *program) {
    const pln_ir *ir = &program->ir;
    if (!ir->options.poison || ir->arena_bytes == 0)
        return PLN_OK;
    /* All ones is NaN in every float dtype. */
    return ir->device->backend->fill(ir->device, &program->arena->memory, 0, 0xff, ir->arena_bytes);
}

static pln_status check_read(const char *call, const pln_program *program, const pln_read *read) {
    if (!read->tensor || !read->data)
        return pln_fail_null(call, read->tensor ? "data" : "tensor");
    if (read->tensor->device != program->ir.device)
        return PLN_REFUSE("%s: tensor belongs to another device", call);
    return pln_tensor_check_range(call, "tensor", read->tensor, read->offset, read->size);
}

static pln_status submit(const char *call, pln_program *program, const pln_read *reads,
                         size_t count, pln_ticket *ticket) {
    if (ticket)
        *ticket = 0;
    if (!program || (count > 0 && !reads))
        return pln_fail_null(call, program ? "reads" : "program");
    for (size_t i = 0; i < count; i++) {
        if (check_read(call, program, &reads[i]) != PLN_OK)
            return PLN_ERROR_ARGUMENT;
    }
    if (program->submitted - program->finished == PLN_QUEUE_DEPTH)
        pln_program_finish(program, program->finished + 1);
    int slot = (int)(program->submitted % PLN_QUEUE_DEPTH);
    pln_status status = pln_program_poison(program);
    if (status == PLN_OK)
        status = program->ir.device->backend->submit(program->plan, slot, reads, count);
    if (status != PLN_OK)
        return status;
    program->submitted++;
    if (ticket)
        *ticket = program->submitted;
    return PLN_OK;
}

pln_status pln_submit(pln_program *program, pln_ticket *ticket) {
    return submit("submit", program, NULL, 0, ticket);
}

pln_status pln_submit_with_reads(pln_program *program, const pln_read *reads, size_t count,
                                 pln_ticket *ticket) {
    return submit("submit_with_reads", program, reads, count, ticket);
}

pln_status pln_submit_and_read(pln_program *program, const pln_tensor *tensor, void *data,
                               size_t size, pln_ticket *ticket) {
    if (size <= PLN_MAX_SUBMIT_READ)
        return submit("submit_and_read", program, &(pln_read){tensor, 0, size, data}, 1, ticket);
    if (ticket)
        *ticket = 0;
    return PLN_REFUSE("submit_and_read: size is %zu, expected at most %d", size,
                      PLN_MAX_SUBMIT_READ);
}

pln_status pln_wait(pln_program *program, pln_ticket ticket) {
    if (!program)
        return pln_fail(PLN_ERROR_ARGUMENT, "wait: program is NULL");
    if (ticket > program->submitted)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "wait: ticket is %" PRIu64 ", but the latest is %" PRIu64, ticket,
                        program->submitted);
    pln_program_finish(program, ticket ? ticket : program->submitted);
    pln_status failure = program->failure;
    program->failure = PLN_OK;
    return failure == PLN_OK ? PLN_OK : pln_fail(failure, "%s", program->message);
}

pln_status pln_run(pln_program *program) {
    pln_status status = pln_submit(program, NULL);
    return status == PLN_OK ? pln_wait(program, 0) : status;
}
