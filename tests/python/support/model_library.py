"""model.h through ctypes: contexts and sequences, for what the command does not reach."""

import ctypes
import functools
import json
from ctypes import byref, c_bool, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
from command import BUILD

EXACT, DECODE = 1, 1


class ModelError(Exception):
    pass


def structure(*fields):
    """The leading fields of an option struct, and zeros enough for the rest."""
    all_fields = [*fields, ("rest", c_uint64 * 32)]
    return type("Options", (ctypes.Structure,), {"_fields_": all_fields})


ContextOptions = structure(
    ("precision", c_int),
    ("no_fusion", c_bool),
    ("chunk", c_int),
    ("context_length", c_int),
    ("memory_limit", c_uint64),
    ("kv_bits", c_int),
)
FeedOptions = structure(("logits", c_void_p), ("all_logits", c_bool), ("phase", c_int))
GenerateOptions = structure(("on_piece", c_void_p), ("user", c_void_p), ("max_tokens", c_size_t))
OnPiece = ctypes.CFUNCTYPE(c_bool, c_void_p, c_void_p)


@functools.cache
def library():
    lm = ctypes.CDLL(str(BUILD / "libplanish-lm.so"))
    lm.pln_last_error.restype = ctypes.c_char_p
    lm.pln_sequence_length.restype = c_size_t
    lm.pln_sequence_tokens.restype = ctypes.POINTER(ctypes.c_int32)
    return lm


def call(name, *arguments):
    if getattr(library(), name)(*arguments):
        raise ModelError(library().pln_last_error().decode())


def made(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def ids(tokens):
    return (ctypes.c_int32 * len(tokens))(*tokens), c_size_t(len(tokens))


class Context:
    """A model in a context, for a with statement, which frees the sequences too."""

    def __init__(self, folder, device, **options):
        self.vocabulary = np.load(folder / "reference.npy").shape[1]
        self.device = made("pln_device_open", device.encode(), None)
        self.model = made("pln_model_load", self.device, bytes(folder), None)
        self.handle = made("pln_context_new", self.model, byref(ContextOptions(**options)))
        self.sequences = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sequence in self.sequences:
            library().pln_sequence_free(sequence.handle)
        library().pln_context_free(self.handle)
        library().pln_model_free(self.model)
        library().pln_device_free(self.device)

    def sequence(self, tokens=()):
        sequence = Sequence(self, made("pln_sequence_new", self.handle))
        call("pln_sequence_feed", sequence.handle, *ids(tokens), None)
        return sequence

    def step(self, sequences, tokens):
        logits = np.empty((len(tokens), self.vocabulary), np.float32)
        handles = (c_void_p * len(sequences))(*(sequence.handle for sequence in sequences))
        call("pln_sequence_step", handles, *ids(tokens), c_void_p(logits.ctypes.data))
        return logits

    def cancel(self):
        library().pln_context_cancel(self.handle, True)

    def encode_chat(self, messages):
        template, tokens, count = (
            made("pln_model_chat_template", self.model),
            c_void_p(),
            c_size_t(),
        )
        text = json.dumps(messages).encode()
        call("pln_chat_encode_json", template, text, None, byref(tokens), byref(count))
        result = ctypes.cast(tokens, ctypes.POINTER(ctypes.c_int32))[: count.value]
        library().pln_free(tokens)
        return result


class Sequence:
    def __init__(self, context, handle):
        self.context, self.handle = context, handle
        context.sequences.append(self)

    @property
    def tokens(self):
        length = library().pln_sequence_length(self.handle)
        return library().pln_sequence_tokens(self.handle)[:length]

    def fork(self):
        return Sequence(self.context, made("pln_sequence_fork", self.handle))

    def rewind(self, length):
        call("pln_sequence_rewind", self.handle, c_size_t(length))

    def feed(self, tokens, phase=0):
        logits = np.empty((len(tokens), self.context.vocabulary), np.float32)
        options = FeedOptions(logits.ctypes.data, True, phase)
        call("pln_sequence_feed", self.handle, *ids(tokens), byref(options))
        return logits

    def set_prompt(self, tokens):
        """Returns how many tokens were reused."""
        reused = c_size_t()
        call("pln_sequence_set_prompt", self.handle, *ids(tokens), None, byref(reused))
        return reused.value

    def generate(self, count, on_piece=lambda: None):
        callback = OnPiece(lambda *_: on_piece() or True)
        options = GenerateOptions(ctypes.cast(callback, c_void_p), None, count)
        call("pln_generate", self.handle, byref(options), None)
