"""Language models."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _batch, _c, _constraints, _messages, _options, _scoring, _structs
from ._arrays import Tokens
from ._context import Context
from ._conversation import Conversation
from ._device import Device, DeviceLike
from ._engine import Engine
from ._errors import ArgumentError
from ._ffi import choose, decode, encode, positive
from ._generator import Generator
from ._group import Group
from ._handle import Handle, made_by
from ._hub import Source, existing, resolve
from ._image import Image, Images, as_images
from ._job import Job, interruptibly
from ._loading import Progress, load_interruptibly
from ._messages import Message, Messages
from ._options import ChatOptions, GenerateOptions
from ._ranks import Ranks, Split
from ._recorder import PRECISIONS, Precision
from ._reply import Reply
from ._request import Request
from ._scoring import Score
from ._sequence import Sequence, SharedContext, step_all
from ._stream import Stream
from ._tokenizer import Part, Tokenizer

if TYPE_CHECKING:
    from typing_extensions import Unpack

Prompt = str | Tokens


class Model(Generator):
    """A language model, with its tokenizer and chat template.

    Any number of threads may use it at once, and each call then gets a cache of its own. A call
    skips the start of its prompt if the call before had the same, which changes no result.
    """

    _device: Device | None
    _info: _structs.pln_model_info
    _end_tokens: tuple[int, ...]
    _adapters: tuple[str, ...]
    _context_options: _structs.pln_context_options
    _text_parts: tuple[Part, Part] | None
    _sequences: SharedContext | None = None

    def __init__(self) -> None:
        raise made_by(Model, "planish.load")

    @staticmethod
    def _around(
        handle: Handle, ranks: Ranks, options: _structs.pln_context_options, draft: Model | None
    ) -> Model:
        self = Model.__new__(Model)
        self._device, self._context_options = ranks.devices[0], options
        self._info = info = _structs.pln_model_info()
        _c.model_describe(handle, info)
        self._end_tokens = tuple(info.end_tokens[: info.end_token_count])
        self._adapters = tuple(decode(info.adapters[i]) for i in range(info.adapter_count))
        self._text_parts = (
            Part(Handle(None, handle), _c.model_tokenizer, handle),
            Part(Handle(None, handle), _c.model_chat_template, handle),
        )
        new_draft_context = draft._use_pool().new_context if draft else None
        agree = all(device.info().phases_agree for device in ranks.devices)
        new_context = functools.partial(Context, handle, options, agree, new_draft_context)
        self._open(handle, None if ranks.follows else new_context)
        return self

    def close(self) -> None:
        """Frees it, with its streams, conversations, engines, sequences and tokenizer.

        A call that another thread is waiting for ends first. Any later use raises ArgumentError.
        """
        self._device = self._text_parts = None
        self._close_dependants()
        self._sequences = None

    def follow(self) -> None:
        """On a rank of a Group other than 0, does its part until rank 0 has closed its model."""
        _c.model_follow(self._use())

    @property
    def device(self) -> Device:
        """Where it runs; of several, this process's first."""
        if device := self._device:
            return device
        raise ArgumentError("the model is closed")

    @property
    def tokenizer(self) -> Tokenizer:
        """Its tokenizer, which closes with it. If the checkpoint has none, this raises why."""
        if not (parts := self._text_parts):
            raise ArgumentError("the model is closed")
        tokenizer = Tokenizer._around(parts[0].use(), parts[1])
        self._adopt(tokenizer)
        return tokenizer

    @property
    def family(self) -> str:
        """Such as "llama" or "qwen3"."""
        return decode(self._info.family)

    @property
    def parameter_count(self) -> int:
        """How many numbers its weights hold."""
        return int(self._info.parameters)

    @property
    def weight_bytes(self) -> int:
        """The device memory that its weights take."""
        return int(self._info.weight_bytes)

    @property
    def host_bytes(self) -> int:
        """The host memory that its experts take, if they did not fit the device."""
        return int(self._info.host_bytes)

    @property
    def vocab_size(self) -> int:
        """How many logits a token has."""
        return int(self._info.vocabulary)

    @property
    def context_length(self) -> int:
        """The most tokens in a prompt and its reply."""
        return int(self._context_options.context_length or self._info.context_length)

    @property
    def eos_token_ids(self) -> tuple[int, ...]:
        """The ids that end a reply."""
        return self._end_tokens

    @property
    def adapters(self) -> tuple[str, ...]:
        """The names that a call's `adapter` may have."""
        return self._adapters

    @property
    def has_draft_head(self) -> bool:
        """Whether it guesses tokens ahead with the checkpoint's own multi-token head."""
        return bool(self._info.has_draft_head)

    def _tokens_of(self, prompt: Prompt) -> NDArray[np.int32]:
        if _messages.are_messages(prompt):
            raise TypeError("a prompt is text or token ids: Model.chat takes messages")
        tokens = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        return _arrays.token_array(tokens)

    def _chat_prompt(
        self, messages: Messages, images: Images, options: Mapping[str, Any]
    ) -> tuple[NDArray[np.int32], list[Image]]:
        whole = _messages.with_images(messages, images)
        shown = _messages.images_in(whole)
        if shown and self._info.image_token < 0:
            self._explain_no_images(shown[0])
        names = ("tools", "thinking", "variables", "continue_final_message")
        template: dict[str, Any] = {name: options.get(name) for name in names}
        ids = self.tokenizer.encode_chat(whole, fit_tools=True, **template)
        return _arrays.token_array(ids), shown

    def _request(self, prompt: Prompt, images: Images, options: Mapping[str, Any]) -> Request:
        _options.check_names(options, GenerateOptions)
        tokens, constraint = self._tokens_of(prompt), None
        if grammar := _constraints.grammar_of(options):
            constraint = _constraints.text_constraint(grammar, self.tokenizer._use(), self._info)
        return Request(tokens, as_images(images), options, self._info, constraint)

    def _chat_request(
        self, messages: Messages, images: Images, options: Mapping[str, Any]
    ) -> Request:
        _options.check_names(options, ChatOptions)
        tokens, shown = self._chat_prompt(messages, images, options)
        rules = _constraints.chat_rules(self.tokenizer._use_template(), tokens, self._info, options)
        request = Request(tokens, shown, options, self._info, *rules)
        request.options.keep_control = False
        return request

    def _explain_no_images(self, image: Image) -> None:
        """The library knows why, where the template would only trip over content in parts."""
        context = self._use_pool().new_context()
        _c.context_image_tokens(context.handle, image._handle, ctypes.c_size_t())

    def generate(
        self,
        prompt: Prompt,
        /,
        *,
        images: Images = None,
        **options: Unpack[GenerateOptions],
    ) -> Reply:
        """Continues a text, or token ids, with no chat template.

        Each of `images` takes the next image token in the prompt.
        """
        return self._reply(self._request(prompt, images, options))

    def stream_generate(
        self,
        prompt: Prompt,
        /,
        *,
        images: Images = None,
        **options: Unpack[GenerateOptions],
    ) -> Stream:
        """`generate`, a piece at a time."""
        return self._stream(self._request(prompt, images, options))

    def generate_batch(
        self,
        prompts: Iterable[Prompt],
        /,
        *,
        each: Iterable[Mapping[str, Any]] | None = None,
        return_exceptions: bool = False,
        **options: Unpack[GenerateOptions],
    ) -> list[Reply]:
        """Continues any number of prompts together. Each gets the reply that it would get alone.

        Args:
            each: For each prompt, its `images` and options that replace the shared ones.
            return_exceptions: A prompt that fails gets its exception in place of a reply, and the
                others go on. By default the first failure is raised.
        """
        make = self._request
        return _batch.replies(self._use_pool(), make, prompts, each, options, return_exceptions)

    def chat(
        self,
        messages: Messages,
        /,
        *,
        images: Images = None,
        **options: Unpack[ChatOptions],
    ) -> Reply:
        """Replies to the user's text, or to messages as transformers takes them.

        A message's content may be in parts, with `{"type": "image", "image": ...}` among them.
        `images` fill the parts that name none, or else go before the user's last text. An image is
        an `Image`, or anything that one is made from.
        """
        return self._reply(self._chat_request(messages, images, options))

    def stream_chat(
        self,
        messages: Messages,
        /,
        *,
        images: Images = None,
        **options: Unpack[ChatOptions],
    ) -> Stream:
        """`chat`, a piece at a time."""
        return self._stream(self._chat_request(messages, images, options))

    def chat_batch(
        self,
        chats: Iterable[Messages],
        /,
        *,
        each: Iterable[Mapping[str, Any]] | None = None,
        return_exceptions: bool = False,
        **options: Unpack[ChatOptions],
    ) -> list[Reply]:
        """`chat` for any number of chats together, as `generate_batch` is for prompts."""
        make = self._chat_request
        return _batch.replies(self._use_pool(), make, chats, each, options, return_exceptions)

    def engine(
        self,
        *,
        max_running: int | None = None,
        pass_tokens: int | None = None,
        prefix_cache: bool = True,
        warm_up: bool = False,
    ) -> Engine:
        """Starts an engine, which serves requests together as they arrive.

        Its cache grows up to the model's `memory_limit`, or else into the device's free memory.

        Args:
            max_running: Requests served at once, while others wait; 256 on a GPU, 16 on a CPU.
            pass_tokens: The most tokens in a pass that holds both prompts and replies, which bounds
                the time between two tokens of a reply; `chunk` by default.
            prefix_cache: False keeps nothing for other requests.
            warm_up: Compiles every program now, so that no request waits for one.
        """
        options = _structs.pln_scheduler_options(
            max_running=positive("max_running", max_running),
            pass_tokens=positive("pass_tokens", pass_tokens),
            no_prefix_cache=not prefix_cache,
        )
        return Engine._start(self, self._use_pool().new_context(), options, warm_up)

    def conversation(
        self,
        messages: Iterable[Message] = (),
        /,
        *,
        system: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> Conversation:
        """Starts a chat that remembers its turns, from a system message and any earlier ones.

        `options` are the defaults of each turn.
        """
        first = [] if system is None else [{"role": "system", "content": system}]
        return Conversation._start(self, first + _messages.with_images(messages, ()), options)

    def logits(
        self,
        prompt: Prompt,
        /,
        *,
        images: Images = None,
        last_only: bool = False,
        adapter: str | None = None,
    ) -> NDArray[np.float32]:
        """The logits after each token, as [tokens, vocab_size]. An image counts for all its tokens.

        With `last_only` they are the last token's, as [vocab_size].
        """
        tokens, shown, pool = self._tokens_of(prompt), as_images(images), self._use_pool()

        def work(job: Job[NDArray[np.float32]]) -> NDArray[np.float32]:
            with pool.lease(job) as context:
                return context.logits(tokens, shown, not last_only, _options.adapter_name(adapter))

        return interruptibly(work)

    def score(
        self,
        prompt: Prompt | Iterable[Message],
        continuations: Iterable[Prompt],
        /,
        *,
        images: Images = None,
        adapter: str | None = None,
    ) -> list[Score]:
        """How likely each continuation is after a text, after token ids, or as a reply to messages.

        A text and its continuation are encoded together. If a token then spans the two, it is
        scored as part of the continuation.
        """
        pool = self._use_pool()
        if isinstance(continuations, str):
            raise TypeError("continuations must be a list of texts, or of lists of ids")
        given: Any = prompt
        if _messages.are_messages(prompt):
            start, shown = self._chat_prompt(given, images, {})
        else:
            start, shown = self._tokens_of(given), as_images(images)
        wholes = [self._continued(given, start, ending) for ending in continuations]
        return _scoring.scores(pool, self._info, start, wholes, shown, adapter)

    def _continued(
        self, prompt: Any, start: NDArray[np.int32], ending: Prompt
    ) -> NDArray[np.int32]:
        if isinstance(prompt, str) and isinstance(ending, str):
            return self._tokens_of(prompt + ending)
        if isinstance(ending, str):
            ending = self.tokenizer.encode(ending, add_special_tokens=False)
        return np.concatenate([start, _arrays.token_array(ending)])

    def sequence(self, *, adapter: str | None = None) -> Sequence:
        """An empty sequence, to feed and step yourself, perhaps under one of the `adapters`."""
        with self._lock:
            pool = self._use_pool()
            shared = self._sequences = self._sequences or SharedContext(pool.new_context())
        sequence = Sequence._new(self, shared)
        with sequence._turn() as handle:
            _c.sequence_set_adapter(handle, _options.adapter_name(adapter))
        return sequence

    def step(self, sequences: Iterable[Sequence], tokens: Tokens, /) -> NDArray[np.float32]:
        """Appends one token to each of up to 1,024 sequences, in one pass over the weights.

        It gives the logits as [sequences, vocab_size], each row with the bits that it has alone.
        """
        self._use()
        return step_all(self, sequences, tokens)

    def __repr__(self) -> str:
        return (
            f"<planish.Model {self.family}, {f'on {self._device}' if self._device else 'closed'}>"
        )


def load(
    source: Source,
    /,
    *,
    device: DeviceLike | list[DeviceLike] | Group = "auto",
    split: Split | None = None,
    rank_timeout: float | None = None,
    threads: int | None = None,
    precision: Precision = "fast",
    fusion: bool = True,
    context_length: int | None = None,
    chunk: int | None = None,
    kv_bits: Literal[4, 8, 16] = 16,
    memory_limit: int | None = None,
    snapshots: int | None = None,
    adapter: Source | None = None,
    adapters: Mapping[str, Source] | None = None,
    vision: bool = True,
    image_tokens: int | None = None,
    draft: Model | None = None,
    draft_head: bool = True,
    on_progress: Progress | None = None,
) -> Model:
    """Loads a language model.

    Args:
        source: A folder, a GGUF file, or a hub name as `download` takes it.
        device: A name as `Device` takes it, or a Device. Several, as a list or as "cuda:0,cuda:1",
            share the model. So do the processes of a Group: see `Model.follow`.
        split: By default "tensors" among equal devices, and otherwise "layers".
        rank_timeout: The seconds that one of a list of devices waits for another; 60 by default.
        threads: Host threads; by default the cores that the process may use.
        precision: "fast", or "exact" to compute in float32.
        fusion: False gives one kernel an op: slower, with the same bits.
        context_length: By default the model's, or with LongRoPE its original one. What is unused
            costs nothing.
        chunk: Prompt tokens a run; by default 2,048 on a GPU and 256 on a CPU.
        kv_bits: 8 or 4 quantises the cached keys and values.
        memory_limit: Device bytes for each cache and its programs.
        snapshots: Earlier states kept of recurrent and sliding layers; 4 by default.
        adapter: The folder of a LoRA adapter to apply, from PEFT or mlx-lm.
        adapters: More such folders, by the names with which a call's `adapter` chooses one.
        vision: False leaves out the vision tower.
        image_tokens: The most that one image takes, by shrinking it; 2,048, or Gemma's 280.
        draft: A smaller model with the same tokenizer, whose guesses this one checks. That changes
            how soon a reply comes, and never what it is.
        draft_head: False leaves out a checkpoint's multi-token head, as a `draft` does.
        on_progress: Gets the bytes of weights loaded and their total, perhaps on another thread.
            An exception from it ends the load.
    """
    if draft is not None and not isinstance(draft, Model):
        raise TypeError("draft must be a Model, from planish.load")
    options = _structs.pln_context_options(
        precision=choose("precision", precision, PRECISIONS),
        no_fusion=not fusion,
        context_length=positive("context_length", context_length),
        chunk=positive("chunk", chunk),
        kv_bits=choose("kv_bits", kv_bits, {4: 4, 8: 8, 16: 16}),
        memory_limit=positive("memory_limit", memory_limit),
        snapshots=-1 if snapshots == 0 else positive("snapshots", snapshots),
        image_tokens=positive("image_tokens", image_tokens),
    )
    folder = None if adapter is None else existing(adapter)
    named = [
        _structs.pln_named_adapter(encode(k), existing(x)) for k, x in (adapters or {}).items()
    ]
    ranks = Ranks(device, threads, split, rank_timeout)
    path = resolve(source, "--if-supported", *(["--images"] if vision else []))
    handle = Handle(_c.model_free, *ranks.handles)

    def load_model(report: Any, warn: Any) -> None:
        wishes = _structs.pln_model_options(
            on_progress=report,
            on_warning=warn,
            no_images=not vision,
            adapter=folder,
            adapters=(_structs.pln_named_adapter * len(named))(*named),
            adapter_count=len(named),
            no_draft_head=draft is not None or not draft_head,
            context=ctypes.pointer(options),
        )
        _c.model_load_split(ranks.struct, path, wishes, ctypes.byref(handle))

    load_interruptibly(load_model, on_progress)
    return Model._around(handle, ranks, options, draft)
