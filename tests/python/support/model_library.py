"""model.h's contexts and sequences, in this process.

A process takes about a second to open a GPU, and processes that do so wait for each other. So tests
that run on every device take their logits from here, and not from the command.
"""

import ctypes
import functools
import json

import numpy as np
from c_api import c, handles, ids, ids_from, made, structs

FAST, EXACT, DECODE = c.FAST, c.EXACT, c.DECODE


@functools.cache
def open_device(name, threads=0, rank=0):
    """It stays open, with the kernels that it has loaded. Each rank has a handle of its own."""
    return made("device", "open", name, structs.pln_device_options(threads=threads))


def ranks_on(device, count, split):
    """A pln_ranks of threads that share one device."""
    devices = handles([open_device(device, 1, rank) for rank in range(count)])
    return structs.pln_ranks(devices=devices, device_count=count, split=split)


def phases_agree(device):
    info = structs.pln_device_info()
    c.device_describe(open_device(device), info)
    return info.phases_agree


def logits_on(device, folder, tokens, prefill=None, images=(), **options):
    """Every token's logits: the first `prefill` as a prompt, and the rest as steps.

    The images go with the prompt, unless it is empty.
    """
    prefill = len(tokens) if prefill is None else prefill
    early, late = (images, ()) if prefill else ((), images)
    with Context(folder, device, room=len(tokens), **options) as context:
        sequence = context.sequence()
        prompt = sequence.feed(tokens[:prefill], images=early)
        return np.concatenate([prompt, sequence.feed(tokens[prefill:], DECODE, late)])


def steady_logits(device, folder, tokens, **options):
    """As logits_on, with a check that no other way of running the tokens changes their bits."""
    first = logits_on(device, folder, tokens, threads=1, **options)
    one_prompt = [dict(prefill=None, chunk=0)] if phases_agree(device) else []
    for change in [dict(threads=3), dict(no_fusion=True), *one_prompt]:
        again = logits_on(device, folder, tokens, **options | change)
        assert again.tobytes() == first.tobytes(), change
    return first


class Context:
    """A model in a context, for a with statement, which frees the sequences too."""

    def __init__(
        self, folder, device, threads=0, adapter=None, named=(), room=0, ranks=None, **options
    ):
        """The context is as long as the model's default, unless `room` tokens would not fit.

        The `named` adapters go by their folders' names.
        """
        loading = structs.pln_model_options(adapter=adapter and bytes(adapter))
        pairs = [structs.pln_named_adapter(x.name.encode(), bytes(x)) for x in named]
        loading.adapters = (structs.pln_named_adapter * len(pairs))(*pairs)
        loading.adapter_count = len(pairs)
        verb, place = ("load_split", ranks) if ranks else ("load", open_device(device, threads))
        self.model = made("model", verb, place, bytes(folder), loading)
        info = structs.pln_model_info()
        c.model_describe(self.model, info)
        if room > info.context_length:
            options["context_length"] = room
        self.handle = made("context", "new", self.model, structs.pln_context_options(**options))
        self.vocabulary, self.sequences = info.vocabulary, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for handle in [*(x.handle for x in self.sequences), self.handle, self.model]:
            handle.free()

    def sequence(self, tokens=()):
        sequence = Sequence(self, made("sequence", "new", self.handle))
        c.sequence_feed(sequence.handle, *ids(tokens), None)
        return sequence

    def step(self, sequences, tokens):
        logits = np.empty((len(tokens), self.vocabulary), np.float32)
        c.sequence_step(handles([x.handle for x in sequences]), *ids(tokens), logits)
        return logits

    def cancel(self):
        c.context_cancel(self.handle, True)

    def encode_chat(self, messages):
        template = ctypes.c_void_p()
        c.model_chat_template(self.model, template)
        return ids_from(c.chat_encode_json, template, json.dumps(messages), None)


class Sequence:
    def __init__(self, context, handle):
        self.context, self.handle = context, handle
        context.sequences.append(self)

    @property
    def tokens(self):
        return c.sequence_tokens(self.handle)[: c.sequence_length(self.handle)]

    def fork(self):
        return Sequence(self.context, made("sequence", "fork", self.handle))

    def rewind(self, length):
        c.sequence_rewind(self.handle, length)

    def feed(self, tokens, phase=c.PREFILL, images=()):
        logits = np.empty((len(tokens), self.context.vocabulary), np.float32)
        options = structs.pln_feed_options(logits=logits, all_logits=True, phase=phase)
        pictures = [made("image", "load", bytes(path), None) for path in images]
        options.images, options.image_count = handles(pictures), len(pictures)
        c.sequence_feed(self.handle, *ids(tokens), options)
        return logits

    def set_prompt(self, tokens):
        """Returns how many tokens were reused."""
        reused = ctypes.c_size_t()
        c.sequence_set_prompt(self.handle, *ids(tokens), None, reused)
        return reused.value

    def generate(self, count, on_piece=lambda: None):
        callback = structs.pln_generate_options_on_piece(lambda *_: on_piece() or True)
        options = structs.pln_generate_options(on_piece=callback, max_tokens=count)
        c.generate(self.handle, options, None)
