"""The structs and callback types of the public headers."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int8,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)

from ._ffi import Struct

pln_warning_callback = CFUNCTYPE(None, c_void_p, c_char_p)
pln_progress_callback = CFUNCTYPE(c_bool, c_void_p, c_uint64, c_uint64)


class pln_shape(Struct):
    _fields_ = [("rank", c_int), ("dims", c_int64 * 8)]


class pln_device_options(Struct):
    _fields_ = [("threads", c_int), ("reserved", c_uint64 * 7)]


class pln_device_info(Struct):
    _fields_ = [
        ("name", c_char * 32),
        ("description", c_char * 128),
        ("total_bytes", c_uint64),
        ("free_bytes", c_uint64),
        ("used_bytes", c_uint64),
        ("peak_bytes", c_uint64),
        ("threads", c_int),
        ("kind", c_int),
        ("index", c_int),
        ("reserved", c_uint64 * 7),
    ]


class pln_value(Struct):
    _fields_ = [("graph", c_uint32), ("index", c_uint32)]


class pln_compile_options(Struct):
    _fields_ = [
        ("precision", c_int),
        ("phase", c_int),
        ("no_fusion", c_bool),
        ("poison", c_bool),
        ("reserved", c_uint64 * 6),
    ]


class pln_program_info(Struct):
    _fields_ = [
        ("kernels", c_size_t),
        ("ops", c_size_t),
        ("missed_fusions", c_size_t),
        ("arena_bytes", c_size_t),
        ("intermediate_bytes", c_size_t),
        ("reserved", c_uint64 * 8),
    ]


class pln_kernel_info(Struct):
    _fields_ = [
        ("ops", c_char * 256),
        ("op_count", c_int),
        ("bytes", c_uint64),
        ("seconds", c_double),
        ("reserved", c_uint64 * 8),
    ]


class pln_encoding(Struct):
    _fields_ = [
        ("dense", c_int),
        ("bits", c_int),
        ("group", c_int),
        ("code", c_int),
        ("zero_point", c_int),
        ("table", c_int8 * 16),
        ("scale_type", c_int),
        ("has_bias", c_bool),
        ("multiplier", c_float),
        ("reserved", c_uint64 * 4),
    ]


class pln_weight_rows(Struct):
    _fields_ = [
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("biases", c_void_p),
        ("block_scales", c_void_p),
        ("block_biases", c_void_p),
        ("reserved", c_uint64 * 3),
    ]


pln_row_source = CFUNCTYPE(c_int, c_void_p, c_int64, c_int64, POINTER(pln_weight_rows))


class pln_cache_layout(Struct):
    _fields_ = [
        ("layers", c_int),
        ("heads", c_int),
        ("head_size", c_int),
        ("dtype", c_int),
        ("bits", c_int),
        ("reserved", c_uint64 * 5),
    ]


class pln_recurrent_layout(Struct):
    _fields_ = [
        ("layers", c_int),
        ("channels", c_int),
        ("taps", c_int),
        ("heads", c_int),
        ("key_size", c_int),
        ("value_size", c_int),
        ("reserved", c_uint64 * 5),
    ]


class pln_custom_kernel(Struct):
    _fields_ = [
        ("function", c_void_p),
        ("user", c_void_p),
        ("cuda_source", c_char_p),
        ("ptx", c_char_p),
        ("spirv", c_void_p),
        ("spirv_bytes", c_size_t),
        ("reserved", c_uint64 * 10),
    ]


class pln_custom_launch(Struct):
    _fields_ = [
        ("blocks", c_int32 * 3),
        ("threads", c_int32 * 3),
        ("shared_bytes", c_int64),
        ("integers", c_int64 * 4),
    ]


class pln_custom_options(Struct):
    _fields_ = [("tasks", c_int64), ("launch", pln_custom_launch), ("reserved", c_uint64 * 7)]


class pln_norm_options(Struct):
    _fields_ = [("one_plus_weight", c_bool), ("reserved", c_uint64 * 3)]


class pln_rope_options(Struct):
    _fields_ = [
        ("interleaved", c_bool),
        ("amplitude", c_float),
        ("axes", pln_value),
        ("reserved", c_uint64 * 4),
    ]


class pln_attention_options(Struct):
    _fields_ = [
        ("scale", c_float),
        ("soft_cap", c_float),
        ("window", c_int),
        ("full", c_bool),
        ("segments", pln_value),
        ("reserved", c_uint64 * 4),
    ]


class pln_rows(Struct):
    _fields_ = [
        ("sequences", pln_value),
        ("positions", pln_value),
        ("page_tables", pln_value),
        ("reserved", c_uint64 * 3),
    ]


class pln_slot_rows(Struct):
    _fields_ = [("slot_ids", pln_value), ("positions", pln_value), ("reserved", c_uint64 * 2)]


class pln_delta_options(Struct):
    _fields_ = [("tiled_heads", c_bool), ("reserved", c_uint64 * 3)]


class pln_route_options(Struct):
    _fields_ = [("renormalize", c_bool), ("reserved", c_uint64 * 3)]


class pln_resize_options(Struct):
    _fields_ = [("align_corners", c_bool), ("reserved", c_uint64 * 3)]


class pln_checkpoint_options(Struct):
    _fields_ = [
        ("on_warning", pln_warning_callback),
        ("user", c_void_p),
        ("no_weights", c_bool),
        ("reserved", c_uint64 * 6),
    ]


class pln_tensor_info(Struct):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_char_p),
        ("shape", pln_shape),
        ("encoding", pln_encoding),
        ("file_bytes", c_uint64),
        ("reserved", c_uint64 * 4),
    ]


class pln_load_options(Struct):
    _fields_ = [
        ("transposed", c_bool),
        ("first_row", c_int64),
        ("row_count", c_int64),
        ("reserved", c_uint64 * 5),
    ]


class pln_encode_options(Struct):
    _fields_ = [("bare", c_bool), ("control_as_text", c_bool), ("reserved", c_uint64 * 4)]


class pln_decode_options(Struct):
    _fields_ = [("skip_control", c_bool), ("continuation", c_bool), ("reserved", c_uint64 * 4)]


class pln_chat_options(Struct):
    _fields_ = [
        ("tools", c_char_p),
        ("variables", c_char_p),
        ("thinking", c_int),
        ("no_generation_prompt", c_bool),
        ("allow_control_tokens", c_bool),
        ("reserved", c_uint64 * 6),
    ]


class pln_image_options(Struct):
    _fields_ = [("max_pixels", c_int64), ("reserved", c_uint64 * 5)]


class pln_embedder_options(Struct):
    _fields_ = [
        ("precision", c_int),
        ("no_fusion", c_bool),
        ("pooling", c_int),
        ("normalization", c_int),
        ("max_tokens", c_int),
        ("on_progress", pln_progress_callback),
        ("on_warning", pln_warning_callback),
        ("user", c_void_p),
        ("reserved", c_uint64 * 8),
    ]


class pln_embedder_info(Struct):
    _fields_ = [
        ("dimensions", c_int),
        ("max_tokens", c_int),
        ("pooling", c_int),
        ("normalized", c_bool),
        ("weight_bytes", c_uint64),
        ("reserved", c_uint64 * 6),
    ]


class pln_embedding_options(Struct):
    _fields_ = [("token_counts", c_void_p), ("reserved", c_uint64 * 7)]


class pln_model_options(Struct):
    _fields_ = [
        ("on_progress", pln_progress_callback),
        ("on_warning", pln_warning_callback),
        ("user", c_void_p),
        ("no_text", c_bool),
        ("no_images", c_bool),
        ("reserved", c_uint64 * 6),
    ]


class pln_sampling(Struct):
    _fields_ = [
        ("temperature", c_float),
        ("top_k", c_int),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repeat_penalty", c_float),
        ("reserved", c_uint64 * 9),
    ]


class pln_model_info(Struct):
    _fields_ = [
        ("family", c_char * 32),
        ("layers", c_int),
        ("vocabulary", c_int),
        ("context_length", c_int),
        ("parameters", c_uint64),
        ("weight_bytes", c_uint64),
        ("step_bytes", c_uint64),
        ("sampling", pln_sampling),
        ("image_token", c_int32),
        ("end_tokens", c_void_p),
        ("end_token_count", c_size_t),
        ("reserved", c_uint64 * 12),
    ]


class pln_context_options(Struct):
    _fields_ = [
        ("precision", c_int),
        ("no_fusion", c_bool),
        ("chunk", c_int),
        ("context_length", c_int),
        ("memory_limit", c_uint64),
        ("kv_bits", c_int),
        ("image_tokens", c_int),
        ("snapshots", c_int),
        ("reserved", c_uint64 * 6),
    ]


class pln_feed_options(Struct):
    _fields_ = [
        ("logits", c_void_p),
        ("all_logits", c_bool),
        ("phase", c_int),
        ("images", POINTER(c_void_p)),
        ("image_count", c_size_t),
        ("reserved", c_uint64 * 4),
    ]


class pln_prompt_options(Struct):
    _fields_ = [
        ("images", POINTER(c_void_p)),
        ("image_count", c_size_t),
        ("reserved", c_uint64 * 6),
    ]


class pln_piece(Struct):
    _fields_ = [
        ("token", c_int32),
        ("text", c_void_p),
        ("length", c_size_t),
        ("reserved", c_uint64 * 5),
    ]


pln_piece_callback = CFUNCTYPE(c_bool, c_void_p, POINTER(pln_piece))


class pln_generate_options(Struct):
    _fields_ = [
        ("on_piece", pln_piece_callback),
        ("user", c_void_p),
        ("max_tokens", c_size_t),
        ("sampling", POINTER(pln_sampling)),
        ("seed", c_uint64),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("ignore_end", c_bool),
        ("reserved", c_uint64 * 16),
    ]


class pln_generation(Struct):
    _fields_ = [("finish", c_int), ("tokens", c_size_t), ("reserved", c_uint64 * 4)]
