"""The functions and constants of the public headers, without their pln_ and PLN_.

A handle or an array is a c_void_p. tests/python/package/test_package_bindings.py compares this file and
_structs.py with the headers.
"""

from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)

from . import _structs as s
from ._ffi import Function, Status

# base.h
ERROR_CANCELLED = 8
F32 = 1
F16 = 2
BF16 = 3
I32 = 4
PACKED = 5
MAX_RANK = 8
version = Function("version", c_char_p)
free = Function("free", None, c_void_p)
convert = Function("convert", Status, c_int, c_void_p, c_int, c_void_p, c_size_t)

# device.h
DEVICE_CPU = 1
DEVICE_CUDA = 2
DEVICE_REFERENCE = 4
device_open = Function("device_open", Status, c_char_p, POINTER(s.pln_device_options), c_void_p)
device_free = Function("device_free", None, c_void_p)
device_describe = Function("device_describe", Status, c_void_p, POINTER(s.pln_device_info))
device_list = Function(
    "device_list", Status, POINTER(s.pln_device_info), c_size_t, POINTER(c_size_t)
)
device_wait = Function("device_wait", Status, c_void_p)
device_after_stream = Function("device_after_stream", Status, c_void_p, c_void_p)
device_before_stream = Function("device_before_stream", Status, c_void_p, c_void_p)

# tensor.h
tensor_new = Function("tensor_new", Status, c_void_p, c_int, s.pln_shape, c_void_p, c_void_p)
tensor_wrap = Function("tensor_wrap", Status, c_void_p, c_int, s.pln_shape, c_void_p, c_void_p)
tensor_view = Function("tensor_view", Status, c_void_p, c_size_t, c_int, s.pln_shape, c_void_p)
tensor_free = Function("tensor_free", None, c_void_p)
tensor_dtype = Function("tensor_dtype", c_int, c_void_p)
tensor_shape = Function("tensor_shape", s.pln_shape, c_void_p)
tensor_bytes = Function("tensor_bytes", c_size_t, c_void_p)
tensor_memory = Function("tensor_memory", Status, c_void_p, c_void_p)
tensor_write = Function("tensor_write", Status, c_void_p, c_void_p, c_size_t)
tensor_read = Function("tensor_read", Status, c_void_p, c_void_p, c_size_t)
tensor_copy = Function("tensor_copy", Status, c_void_p, c_size_t, c_void_p, c_size_t, c_size_t)

# graph.h
graph_new = Function("graph_new", c_void_p, c_void_p)
graph_free = Function("graph_free", None, c_void_p)
graph_status = Function("graph_status", Status, c_void_p)
input = Function("input", s.pln_value, c_void_p, c_void_p)
constant = Function("constant", s.pln_value, c_void_p, c_int, s.pln_shape, c_void_p)
output = Function("output", None, c_void_p, c_void_p, s.pln_value)
value_dtype = Function("value_dtype", c_int, c_void_p, s.pln_value)
value_shape = Function("value_shape", s.pln_shape, c_void_p, s.pln_value)

# program.h
FAST = 0
EXACT = 1
PREFILL = 0
DECODE = 1
compile = Function("compile", Status, c_void_p, POINTER(s.pln_compile_options), c_void_p)
program_free = Function("program_free", None, c_void_p)
run = Function("run", Status, c_void_p)
submit = Function("submit", Status, c_void_p, c_void_p)
wait = Function("wait", Status, c_void_p, c_uint64)
eval = Function("eval", Status, c_void_p, s.pln_value, POINTER(s.pln_compile_options), c_void_p)

# explain.h
EXPLAIN_TEXT = 0
EXPLAIN_DOT = 1
EXPLAIN_PERFETTO = 2
program_describe = Function("program_describe", Status, c_void_p, POINTER(s.pln_program_info))
program_kernel = Function("program_kernel", Status, c_void_p, c_size_t, POINTER(s.pln_kernel_info))
program_profile = Function("program_profile", Status, c_void_p, c_int)
program_explain = Function("program_explain", Status, c_void_p, c_int, POINTER(c_char_p))

# weight.h
CODE_INTEGER = 0
CODE_TABLE = 1
CODE_E4M3 = 2
SCALE_F32 = 0
SCALE_F16 = 1
SCALE_BF16 = 2
SCALE_E8M0 = 3
SCALE_E4M3 = 4
SCALE_TWO_LEVEL = 5
BLOCK_COLUMNS = 256
weight_new = Function(
    "weight_new",
    Status,
    c_void_p,
    POINTER(s.pln_encoding),
    s.pln_shape,
    s.pln_row_source,
    c_void_p,
    c_void_p,
)

# cache.h
PAGE_TOKENS = 64
cache_new = Function("cache_new", Status, c_void_p, POINTER(s.pln_cache_layout), c_void_p)
cache_new_recurrent = Function(
    "cache_new_recurrent", Status, c_void_p, POINTER(s.pln_recurrent_layout), c_void_p
)
cache_free = Function("cache_free", None, c_void_p)
cache_reserve = Function("cache_reserve", Status, c_void_p, c_int64)
cache_pages = Function("cache_pages", c_int64, c_void_p)
cache_page_bytes = Function("cache_page_bytes", c_size_t, c_void_p)
cache_copy_page = Function("cache_copy_page", Status, c_void_p, c_int64, c_int64)

# custom.h
MAX_CUSTOM_INTEGERS = 4
custom_register = Function(
    "custom_register", Status, c_void_p, c_char_p, POINTER(s.pln_custom_kernel)
)
custom = Function(
    "custom",
    s.pln_value,
    c_void_p,
    c_char_p,
    POINTER(s.pln_value),
    c_size_t,
    c_int,
    s.pln_shape,
    POINTER(s.pln_custom_options),
)

# ops.h
add = Function("add", s.pln_value, c_void_p, s.pln_value, s.pln_value)
mul = Function("mul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
scale = Function("scale", s.pln_value, c_void_p, s.pln_value, c_float)
cast = Function("cast", s.pln_value, c_void_p, s.pln_value, c_int)
silu = Function("silu", s.pln_value, c_void_p, s.pln_value)
sigmoid = Function("sigmoid", s.pln_value, c_void_p, s.pln_value)
gelu = Function("gelu", s.pln_value, c_void_p, s.pln_value)
gelu_tanh = Function("gelu_tanh", s.pln_value, c_void_p, s.pln_value)
softplus = Function("softplus", s.pln_value, c_void_p, s.pln_value)
exp = Function("exp", s.pln_value, c_void_p, s.pln_value)
log = Function("log", s.pln_value, c_void_p, s.pln_value)
soft_cap = Function("soft_cap", s.pln_value, c_void_p, s.pln_value, c_float)
silu_mul = Function("silu_mul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
sigmoid_mul = Function("sigmoid_mul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
gelu_mul = Function("gelu_mul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
gelu_tanh_mul = Function("gelu_tanh_mul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
l2_norm = Function("l2_norm", s.pln_value, c_void_p, s.pln_value, c_float)
rms_norm = Function(
    "rms_norm",
    s.pln_value,
    c_void_p,
    s.pln_value,
    s.pln_value,
    c_float,
    POINTER(s.pln_norm_options),
)
gated_rms_norm = Function(
    "gated_rms_norm", s.pln_value, c_void_p, s.pln_value, s.pln_value, s.pln_value, c_float
)
layer_norm = Function(
    "layer_norm", s.pln_value, c_void_p, s.pln_value, s.pln_value, s.pln_value, c_float
)
softmax = Function("softmax", s.pln_value, c_void_p, s.pln_value, s.pln_value, c_float)
embed = Function("embed", s.pln_value, c_void_p, s.pln_value, s.pln_value)
linear = Function("linear", s.pln_value, c_void_p, s.pln_value, s.pln_value)
matmul = Function("matmul", s.pln_value, c_void_p, s.pln_value, s.pln_value)
rope = Function(
    "rope",
    s.pln_value,
    c_void_p,
    s.pln_value,
    s.pln_value,
    s.pln_value,
    POINTER(s.pln_rope_options),
)
attention = Function(
    "attention",
    s.pln_value,
    c_void_p,
    s.pln_value,
    s.pln_value,
    s.pln_value,
    POINTER(s.pln_attention_options),
)
cache_write = Function(
    "cache_write", None, c_void_p, c_void_p, c_int, s.pln_rows, s.pln_value, s.pln_value
)
cache_attention = Function(
    "cache_attention",
    s.pln_value,
    c_void_p,
    c_void_p,
    c_int,
    s.pln_rows,
    s.pln_value,
    POINTER(s.pln_attention_options),
)
causal_conv = Function(
    "causal_conv", s.pln_value, c_void_p, c_void_p, c_int, s.pln_slot_rows, s.pln_value, s.pln_value
)
gated_delta = Function(
    "gated_delta",
    s.pln_value,
    c_void_p,
    c_void_p,
    c_int,
    s.pln_slot_rows,
    s.pln_value,
    s.pln_value,
    s.pln_value,
    s.pln_value,
    s.pln_value,
    POINTER(s.pln_delta_options),
)
route = Function(
    "route",
    s.pln_value,
    c_void_p,
    s.pln_value,
    c_int,
    POINTER(s.pln_value),
    POINTER(s.pln_route_options),
)
expert_linear = Function(
    "expert_linear", s.pln_value, c_void_p, s.pln_value, s.pln_value, s.pln_value
)
expert_combine = Function("expert_combine", s.pln_value, c_void_p, s.pln_value, s.pln_value)
reshape = Function("reshape", s.pln_value, c_void_p, s.pln_value, s.pln_shape)
permute = Function("permute", s.pln_value, c_void_p, s.pln_value, s.pln_shape)
slice = Function("slice", s.pln_value, c_void_p, s.pln_value, c_int, c_int64, c_int64)
repeat = Function("repeat", s.pln_value, c_void_p, s.pln_value, c_int, c_int64)
concat = Function("concat", s.pln_value, c_void_p, s.pln_value, s.pln_value, c_int)
gather_rows = Function("gather_rows", s.pln_value, c_void_p, s.pln_value, s.pln_value)
scatter_rows = Function(
    "scatter_rows", s.pln_value, c_void_p, s.pln_value, s.pln_value, s.pln_value
)
sum = Function("sum", s.pln_value, c_void_p, s.pln_value, c_int)
mean = Function("mean", s.pln_value, c_void_p, s.pln_value, c_int)
cumsum = Function("cumsum", s.pln_value, c_void_p, s.pln_value, c_int)
argmax = Function("argmax", s.pln_value, c_void_p, s.pln_value)
top_k = Function("top_k", s.pln_value, c_void_p, s.pln_value, c_int, POINTER(s.pln_value))
penalize = Function("penalize", s.pln_value, c_void_p, s.pln_value, s.pln_value, s.pln_value)
sample = Function("sample", s.pln_value, c_void_p, s.pln_value, s.pln_value)
hadamard = Function("hadamard", s.pln_value, c_void_p, s.pln_value)
resize_bilinear = Function(
    "resize_bilinear",
    s.pln_value,
    c_void_p,
    s.pln_value,
    c_int64,
    c_int64,
    POINTER(s.pln_resize_options),
)

# checkpoint.h
checkpoint_open = Function(
    "checkpoint_open", Status, c_char_p, POINTER(s.pln_checkpoint_options), c_void_p
)
checkpoint_free = Function("checkpoint_free", None, c_void_p)
checkpoint_format = Function("checkpoint_format", c_char_p, c_void_p)
checkpoint_config = Function("checkpoint_config", c_char_p, c_void_p)
checkpoint_metadata_count = Function("checkpoint_metadata_count", c_size_t, c_void_p)
checkpoint_metadata_key = Function("checkpoint_metadata_key", c_char_p, c_void_p, c_size_t)
checkpoint_metadata_value = Function("checkpoint_metadata_value", c_char_p, c_void_p, c_size_t)
checkpoint_tensor_count = Function("checkpoint_tensor_count", c_size_t, c_void_p)
checkpoint_tensor = Function("checkpoint_tensor", POINTER(s.pln_tensor_info), c_void_p, c_size_t)
checkpoint_load_weight = Function(
    "checkpoint_load_weight",
    Status,
    c_void_p,
    c_char_p,
    c_void_p,
    POINTER(s.pln_load_options),
    c_void_p,
)
checkpoint_load_tensor = Function(
    "checkpoint_load_tensor", Status, c_void_p, c_char_p, c_void_p, c_int, c_void_p
)

# tokenizer.h
tokenizer_load = Function("tokenizer_load", Status, c_void_p, c_void_p)
tokenizer_free = Function("tokenizer_free", None, c_void_p)
tokenizer_size = Function("tokenizer_size", c_int32, c_void_p)
tokenizer_find = Function("tokenizer_find", c_int32, c_void_p, c_char_p)
tokenizer_encode = Function(
    "tokenizer_encode",
    Status,
    c_void_p,
    c_char_p,
    c_size_t,
    POINTER(s.pln_encode_options),
    c_void_p,
    POINTER(c_size_t),
)
tokenizer_decode = Function(
    "tokenizer_decode",
    Status,
    c_void_p,
    c_void_p,
    c_size_t,
    POINTER(s.pln_decode_options),
    c_void_p,
    POINTER(c_size_t),
)

# chat.h
THINKING_DEFAULT = 0
THINKING_ON = 1
THINKING_OFF = 2
chat_template_load = Function("chat_template_load", Status, c_void_p, c_void_p, c_void_p)
chat_template_new = Function("chat_template_new", Status, c_char_p, c_void_p, c_void_p)
chat_template_free = Function("chat_template_free", None, c_void_p)
chat_render_json = Function(
    "chat_render_json",
    Status,
    c_void_p,
    c_char_p,
    POINTER(s.pln_chat_options),
    c_void_p,
    POINTER(c_size_t),
)
chat_encode_json = Function(
    "chat_encode_json",
    Status,
    c_void_p,
    c_char_p,
    POINTER(s.pln_chat_options),
    c_void_p,
    POINTER(c_size_t),
)

# image.h
image_load = Function("image_load", Status, c_char_p, POINTER(s.pln_image_options), c_void_p)
image_decode = Function(
    "image_decode", Status, c_void_p, c_size_t, POINTER(s.pln_image_options), c_void_p
)
image_new = Function("image_new", Status, c_void_p, c_int, c_int, c_int, c_size_t, c_void_p)
image_free = Function("image_free", None, c_void_p)
image_width = Function("image_width", c_int, c_void_p)
image_height = Function("image_height", c_int, c_void_p)
image_pixels = Function("image_pixels", c_void_p, c_void_p)

# embedder.h
POOLING_DEFAULT = 0
POOLING_MEAN = 1
POOLING_FIRST = 2
POOLING_LAST = 3
POOLING_MAX = 4
POOLING_WEIGHTED_MEAN = 5
POOLING_SQRT_MEAN = 6
NORMALIZATION_DEFAULT = 0
NORMALIZATION_ON = 1
NORMALIZATION_OFF = 2
embedder_load = Function(
    "embedder_load", Status, c_void_p, c_char_p, POINTER(s.pln_embedder_options), c_void_p
)
embedder_free = Function("embedder_free", None, c_void_p)
embedder_describe = Function("embedder_describe", Status, c_void_p, POINTER(s.pln_embedder_info))
embedder_embed = Function(
    "embedder_embed",
    Status,
    c_void_p,
    POINTER(c_char_p),
    c_size_t,
    POINTER(s.pln_embedding_options),
    c_void_p,
)
embedder_embed_tokens = Function(
    "embedder_embed_tokens", Status, c_void_p, c_void_p, POINTER(c_size_t), c_size_t, c_void_p
)

# model.h
MAX_BATCH = 1024
FINISH_END_TOKEN = 1
FINISH_STOP_STRING = 2
FINISH_MAX_TOKENS = 3
FINISH_CONTEXT_FULL = 4
model_load = Function(
    "model_load", Status, c_void_p, c_char_p, POINTER(s.pln_model_options), c_void_p
)
model_free = Function("model_free", None, c_void_p)
model_tokenizer = Function("model_tokenizer", Status, c_void_p, c_void_p)
model_chat_template = Function("model_chat_template", Status, c_void_p, c_void_p)
model_describe = Function("model_describe", Status, c_void_p, POINTER(s.pln_model_info))
context_new = Function("context_new", Status, c_void_p, POINTER(s.pln_context_options), c_void_p)
context_free = Function("context_free", None, c_void_p)
context_image_tokens = Function(
    "context_image_tokens", Status, c_void_p, c_void_p, POINTER(c_size_t)
)
context_cancel = Function("context_cancel", None, c_void_p, c_bool)
sequence_new = Function("sequence_new", Status, c_void_p, c_void_p)
sequence_free = Function("sequence_free", None, c_void_p)
sequence_length = Function("sequence_length", c_size_t, c_void_p)
sequence_tokens = Function("sequence_tokens", c_void_p, c_void_p)
sequence_rewind = Function("sequence_rewind", Status, c_void_p, c_size_t)
sequence_feed = Function(
    "sequence_feed", Status, c_void_p, c_void_p, c_size_t, POINTER(s.pln_feed_options)
)
sequence_set_prompt = Function(
    "sequence_set_prompt",
    Status,
    c_void_p,
    c_void_p,
    c_size_t,
    POINTER(s.pln_prompt_options),
    POINTER(c_size_t),
)
generate_batch = Function(
    "generate_batch",
    Status,
    c_void_p,
    c_size_t,
    POINTER(s.pln_generate_options),
    POINTER(s.pln_generation),
)
