"""The families of family_models.py, from each kind of file, against transformers."""

import json

import numpy as np
import pytest
from c_api import Error
from command import logits, mean_kl, planish, refusal, worst_row_error
from family_folders import altered, model, reference
from family_recipes import RECIPES
from model_library import DECODE, EXACT, FAST, Context, logits_on, steady_logits
from tiny_models import TOKENS, WINDOW, judge_logits, load_judge

TOLERANCE = 2e-4
FAST_KL = 5e-3
MIXED = dict(prefill=100, chunk=37)
ONE_OF_EACH = ["gemma3", "qwen3-moe-mlx4", "qwen3-vl", "qwen3.5-gguf", "qwen3.5-moe", "lfm2-gguf"]
ONE_OF_EACH += ["nemotron-h-moe", "gemma4-edge", "gemma4-moe-gguf", "gpt-oss-mxfp4", "deepseek3"]


@pytest.mark.parametrize("name", RECIPES)
def test_exact_logits_match_transformers(device, name):
    for options in [{}, MIXED]:
        actual = logits_on(device, model(name), TOKENS, precision=EXACT, **options)
        assert worst_row_error(actual, reference(name)) <= TOLERANCE, options


@pytest.mark.parametrize("name", RECIPES)
def test_fast_logits_are_close_and_keep_their_bits(device, name):
    assert mean_kl(steady_logits(device, model(name), TOKENS, **MIXED), reference(name)) <= FAST_KL


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_exact_logits_keep_their_bits(device, name):
    steady_logits(device, model(name), TOKENS, precision=EXACT, **MIXED)


@pytest.mark.parametrize("name", RECIPES)
def test_no_weight_is_reported_as_unused(name, tmp_path):
    assert planish("logits", model(name), "--tokens", 1, "-o", tmp_path / "l.npy").stderr == ""


@pytest.mark.parametrize("prompt", [WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW + 3])
def test_prompts_around_gemmas_window(device, prompt):
    for chunk in (5, WINDOW, 64):
        options = dict(precision=EXACT, prefill=prompt, chunk=chunk)
        actual = logits_on(device, model("gemma3"), TOKENS[: prompt + 3], **options)
        assert worst_row_error(actual, reference("gemma3")[: prompt + 3]) <= TOLERANCE, chunk


@pytest.mark.parametrize("precision", [FAST, EXACT], ids=["fast", "exact"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_batch_gives_each_row_the_bits_it_has_alone(device, name, precision):
    lengths = [0, 1, 30, 63, 64, 65, 100, 127, 130]
    with Context(model(name), device, precision=precision) as context:
        batch = [context.sequence(TOKENS[:length]) for length in lengths]
        alone = [sequence.fork() for sequence in batch]
        for step in range(3):
            tokens = [TOKENS[length + step] for length in lengths]
            rows = [context.step([s], [token]) for s, token in zip(alone, tokens, strict=True)]
            assert context.step(batch, tokens).tobytes() == np.concatenate(rows).tobytes()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_forks_rewinds_and_cancelled_replies_match_transformers(device, name):
    def check(sequence, start, phase=0):
        sequence.rewind(start)
        actual = sequence.feed(TOKENS[start : start + 4], phase)
        assert worst_row_error(actual, reference(name)[start : start + 4]) <= TOLERANCE, start

    with Context(model(name), device, precision=EXACT, chunk=50) as context:
        source = context.sequence(TOKENS[:70])
        source.feed(TOKENS[70:135], DECODE)
        source.feed(TOKENS[::-1][:100])
        fork = source.fork()
        for start in (135, 71, 70, 69, 3, 0):
            check(fork, start, start % 2)
        check(source, 130)
        with pytest.raises(Error, match="cancelled"):
            source.generate(9, context.cancel)
        check(source, 134)


def test_turn_ten_of_a_chat_runs_only_the_last_reply_and_the_new_message(device):
    end_of_turn, messages, previous = 256, [], []
    with Context(model("qwen3.5-chat"), device, precision=EXACT) as context:
        chat = context.sequence()
        for turn in range(10):
            messages.append(dict(role="user", content=f"What of {turn}?"))
            prompt = context.encode_chat(messages)
            reused = chat.set_prompt(prompt)
            if turn:
                assert prompt[: len(previous)] != previous, "the template rewrites the last turn"
                assert prompt[reused - 1] == end_of_turn
                assert prompt[reused:].count(end_of_turn) == 2
            latest = chat.fork()
            chat.generate(20)
            messages.append(dict(role="assistant", content=f"Hmm.\n</think>\n\nIt is {turn}."))
            previous = prompt
        fresh = context.sequence(prompt)
        assert worst_row_error(latest.feed(TOKENS[:9]), fresh.feed(TOKENS[:9])) <= TOLERANCE


@pytest.mark.parametrize(
    "name, changes",
    [
        ("gemma3-multimodal", dict(vocab_size=None)),
        ("gemma3-mlx4", dict(vocab_size=200)),
        ("qwen3.5-moe", dict(intermediate_size=0)),
        ("nemotron-h", dict(time_step_min=0.5, time_step_max=0.6)),
        ("nemotron-h", dict(tie_word_embeddings=True)),  # its head differs, and so wins
        ("deepseek3-unusual", dict(rope_interleave=None, norm_topk_prob=None)),
    ],
)
def test_sizes_as_published_configs_give_them(tmp_path, name, changes):
    actual = logits(altered(name, tmp_path, **changes), TOKENS[:9], "--precision", "exact")
    assert worst_row_error(actual, reference(name)[:9]) <= TOLERANCE


@pytest.mark.parametrize("limits", [[0.5, float("inf")], [0.2, 0.9]])
def test_mambas_step_keeps_to_its_limits(tmp_path, limits):
    folder = altered("nemotron-h", tmp_path, time_step_limit=limits)
    expected = judge_logits(load_judge(folder), TOKENS[:20])
    assert worst_row_error(expected, reference("nemotron-h")[:20]) > 0.01
    assert (
        worst_row_error(logits(folder, TOKENS[:20], "--precision", "exact"), expected) <= TOLERANCE
    )


@pytest.mark.parametrize(
    "name, end", [("gemma3", "<end_of_turn>"), ("gemma4-dense", "<turn|>"), ("gpt-oss", "<|call|>")]
)
def test_a_turns_end_ends_a_reply_though_no_file_says_so(tmp_path, name, end):
    folder = altered(name, tmp_path, eos_token_id=None)
    (folder / "generation_config.json").unlink()
    vocabulary = {"a": 0, end: 5} | {f"t{i}": i for i in range(1, 5)}
    tokenizer = dict(model=dict(type="BPE", vocab=vocabulary, merges=[]))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    options = ("--raw", "--ids", "--temp", 100, "--top-k", 0, "--seed")
    replies = [json.loads(planish("run", folder, "a", *options, i).stdout) for i in range(4)]
    assert any(5 in reply for reply in replies)
    assert not any(5 in reply[:-1] for reply in replies)


@pytest.mark.parametrize("name", ["gemma3", "qwen3.5", "gemma4-dense", "gpt-oss", "glm-flash"])
def test_a_quantised_cache_is_close_and_keeps_its_bits(device, name):
    def run(**options):
        with Context(model(name), device, precision=EXACT, **options) as context:
            sequence = context.sequence()
            return np.concatenate(
                [sequence.feed(TOKENS[:100]), sequence.feed(TOKENS[100:], DECODE)]
            )

    eight, four = (mean_kl(run(kv_bits=bits), reference(name)) for bits in (8, 4))
    assert 0 < eight <= FAST_KL / 10 and eight < four <= 10 * FAST_KL
    assert run(kv_bits=4, no_fusion=True).tobytes() == run(kv_bits=4).tobytes()


@pytest.mark.parametrize("name", ["phi-long", "phi-long-gguf"])
def test_a_context_keeps_to_one_set_of_longropes_factors(device, name):
    short = judge_logits(load_judge(model("phi-long")), TOKENS[:64])  # both have these weights
    with Context(model(name), device, precision=EXACT, context_length=65) as context:
        long = context.sequence().feed(TOKENS[:64])
        assert worst_row_error(long, reference(name)[:64]) <= TOLERANCE
    with Context(model(name), device, precision=EXACT) as context:
        sequence = context.sequence()
        usual = sequence.feed(TOKENS[:64])
        assert worst_row_error(usual, short) <= TOLERANCE
        with pytest.raises(Error, match="context of 64"):
            sequence.feed(TOKENS[64:65])


def test_the_estimate_of_a_sliding_cache_stops_growing(tmp_path):
    sliding = ["sliding_attention"] * 3
    folder = altered("gemma3", tmp_path, max_position_embeddings=1 << 20, layer_types=sliding)
    reports = (planish("inspect", folder, "--json", "--context", n) for n in (4096, 1 << 20))
    short, long = (json.loads(report.stdout)["memory"]["cache_bytes"] for report in reports)
    assert short == long


@pytest.mark.parametrize(
    "name, changes, cause",
    [
        ("gemma3", dict(hidden_activation="silu"), "hidden_activation"),
        ("gemma3", dict(use_bidirectional_attention=True), "use_bidirectional_attention"),
        ("gemma3", dict(rope_parameters=dict(sliding_attention=dict(rope_type="x"))), "RoPE type"),
        ("gemma3", dict(vocab_size=9999), "embed_tokens.weight has shape"),
        ("qwen3-moe", dict(num_experts=7), "mlp.gate.weight has shape"),
        ("qwen3-moe", dict(num_experts_per_tok=7), "of only 6 experts"),
        ("qwen3-moe", dict(moe_intermediate_size=24), "multiples of 16"),
        ("qwen3-moe", dict(mlp_only_layers=[1]), "mlp.gate_proj.weight is missing"),
        ("phi4-mini", dict(partial_rotary_factor=0.5), "short_factor must hold 8 positive"),
        ("phi3", dict(intermediate_size=96), "gate_up_proj.weight has shape [384, 128]"),
        ("ministral3", dict(rope_parameters=None), "rope_parameters is missing"),
        ("ministral3", dict(model_type="mistral4"), 'type "mistral4" is not supported'),
        ("nemotron-h", dict(hybrid_override_pattern="M*xM"), "hybrid_override_pattern must name"),
        ("nemotron-h", dict(n_groups=4), "n_groups (4) does not divide"),
        ("nemotron-h", dict(time_step_limit=[1, 0]), "time_step_limit must be two numbers"),
        ("gpt-oss", dict(swiglu_alpha=1.0), "swiglu_alpha"),
        ("nemotron-h-moe", dict(n_group=4), "n_group (4) must divide the 6 experts"),
        ("gemma4-edge", dict(use_bidirectional_attention="all"), "use_bidirectional_attention"),
        ("gemma4-edge", dict(num_kv_shared_layers=4), "layer 2 no earlier one of its type"),
        ("gemma4-edge", dict(per_layer_config={"1": dict(head_dim=64)}), "per_layer_config"),
        ("gemma4-edge", dict(per_layer_config={"2": dict(sliding_window=9)}), "per_layer_config"),
        ("gemma4-moe", dict(top_k_experts=7), "top_k_experts is 7, of only 6"),
        ("gpt-oss", dict(rope_parameters=None), "rope_parameters is missing"),
        ("gpt-oss-mxfp4", dict(rope_local_base_freq=9.0), "rope_local_base_freq"),
        ("deepseek3", dict(model_type="deepseek_v32"), 'type "deepseek_v32" is not supported'),
        ("deepseek3", dict(scoring_func="softmax"), "scoring_func"),
        ("deepseek3", dict(topk_method="greedy"), "topk_method"),
        ("deepseek3", dict(n_group=6, topk_group=1), "hold at least the 3 that are used"),
        ("deepseek3", dict(kv_lora_rank=1024), "kv_lora_rank"),
        ("deepseek3", dict(qk_nope_head_dim=200), "kv_b_proj.weight does not divide"),
        ("glm-flash", dict(mlp_layer_types=["dense"]), "mlp_layer_types[1]"),
        ("lfm2", dict(conv_L_cache=1), "conv_L_cache must be at least 2"),
        ("qwen3.5", dict(linear_num_key_heads=4), "does not divide"),
        ("qwen3.5", dict(layer_types=["mamba"] * 3), "nor linear_attention"),
        ("qwen3.5", dict(rope_parameters=dict(mrope_section=[1])), "mrope_section"),
        ("qwen3.5", dict(rope_parameters=dict(partial_rotary_factor=0.05)), "partial_rotary"),
    ],
)
def test_a_wrong_config_is_refused_by_its_cause(tmp_path, name, changes, cause):
    folder = altered(name, tmp_path, **changes)
    assert cause in refusal("logits", folder, "--tokens", 1, "-o", tmp_path / "l.npy")


def test_a_missing_expert_is_refused(tmp_path):
    folder = altered("qwen3-moe", tmp_path)
    stored = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(stored.replace(b"experts.4.up", b"experts.9.up"))
    message = refusal("logits", folder, "--tokens", 1, "-o", tmp_path / "l.npy")
    assert "up_proj.weight has shape [4, 64, 128], but the config implies [6, 64, 128]" in message
