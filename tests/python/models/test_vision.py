"""Models that take images: logits against transformers', preprocessing, and reuse by content."""

import ctypes
import json
import shutil
import threading

import numpy as np
import pytest
import vision_models
from c_api import Error, c, handles, ids, made, structs
from command import kept_model, logits, mean_kl, models_root, planish, refusal, worst_row_error
from image_library import new_image
from model_library import EXACT, FAST, logits_on, open_device, steady_logits
from pictures import picture
from PIL import Image
from vision_models import IMAGE, RECIPES, VISION_END, VISION_START, pictures_of

# A tenth of what is promised: both sides see the same bytes, so nothing calls for more.
TOLERANCE = 5e-4
FAST_KL = 5e-3
# Tokens 6 to 65 are the first image, and 75 to 84 the second. Chunks of 26 end inside both.
MIXED = dict(prefill=90, chunk=26)
SHOWN = [VISION_START, IMAGE, VISION_END]


@pytest.fixture(scope="module")
def vision_model():
    def find(name):
        if "mlx" in name and not (models_root(vision_models) / f"images-{name}").exists():
            pytest.importorskip("mlx")
        return kept_model(vision_models, name)

    return find


@pytest.fixture
def dense(vision_model):
    return vision_model("qwen3-vl")


@pytest.fixture
def copy(dense, tmp_path):
    return shutil.copytree(dense, tmp_path / "model", copy_function=shutil.copyfile)


def showing(paths):
    return [part for path in paths for part in ("--image", path)]


def prompt_logits(folder, *options):
    return logits(folder, np.load(folder / "tokens.npy"), *showing(pictures_of(folder)), *options)


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def open_context(folder, device="cpu", **options):
    model = made("model", "load", open_device(device), bytes(folder), None)
    return made("context", "new", model, structs.pln_context_options(precision=EXACT, **options))


def set_prompt(sequence, tokens, pictures):
    """Returns how many tokens were reused. Only the sequence keeps the images afterwards."""
    images, reused = list(map(new_image, pictures)), ctypes.c_size_t()
    options = structs.pln_prompt_options(images=handles(images), image_count=len(images))
    c.sequence_set_prompt(sequence, *ids(tokens), options, reused)
    return reused.value


def step(*sequences):
    rows = np.empty((len(sequences), vision_models.TEXT["vocab_size"]), np.float32)
    c.sequence_step(handles(sequences), *ids([9] * len(rows)), rows)
    return rows


@pytest.mark.parametrize("name", RECIPES)
def test_exact_logits_match_transformers(vision_model, device, name):
    folder = vision_model(name)
    tokens, images = np.load(folder / "tokens.npy"), pictures_of(folder)
    for options in [{}, MIXED, dict(prefill=0)]:
        actual = logits_on(device, folder, tokens, images=images, precision=EXACT, **options)
        assert worst_row_error(actual, np.load(folder / "reference.npy")) <= TOLERANCE, options


def test_the_command_ends_a_prompt_after_the_image_that_it_would_cut(dense):
    actual = prompt_logits(dense, "--precision", "exact", "--prefill", 30)
    assert worst_row_error(actual, np.load(dense / "reference.npy")) <= TOLERANCE


@pytest.mark.parametrize("precision", [FAST, EXACT], ids=["fast", "exact"])
@pytest.mark.parametrize("name", RECIPES)
def test_logits_are_close_and_keep_their_bits(vision_model, device, name, precision):
    folder = vision_model(name)
    tokens, images = np.load(folder / "tokens.npy"), pictures_of(folder)
    actual = steady_logits(device, folder, tokens, images=images, precision=precision, **MIXED)
    assert mean_kl(actual, np.load(folder / "reference.npy")) <= FAST_KL


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3-vl-moe", "qwen3.5-vl"])
def test_a_prefix_is_reused_by_its_pixels(vision_model, device, name):
    context = open_context(vision_model(name), device, chunk=7)
    wide, tall = picture(128, 64), picture(64, 128)  # eight tokens each
    retouched = tall.copy()
    retouched[-1, -1] ^= 128
    question = [1, 2, *SHOWN, 3, *SHOWN, 4]
    turns = [
        (question, [wide, tall], 0),
        ([*question, 9, 5, 6], [wide, tall], 25),
        (question, [wide, retouched], 14),
        (question, [wide, wide], 14),
        (question, [tall, wide], 3),
        (question[:6], [tall], 13),
        ([1, 2, VISION_START, *[IMAGE] * 8, 7], [], 3),
    ]
    sequence = made("sequence", "new", context)
    for turn, (tokens, pictures, common) in enumerate(turns):
        reused = set_prompt(sequence, tokens, pictures)
        # Recurrent layers can go back only as far as a snapshot.
        assert reused <= common if "3.5" in name and turn > 1 else reused == common, turn
        fresh = made("sequence", "new", context)
        set_prompt(fresh, tokens, pictures)
        assert worst_row_error(step(sequence), step(fresh)) <= TOLERANCE, turn


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3.5-vl"])
def test_forks_rewinds_and_batches_keep_their_images(vision_model, device, name):
    context = open_context(vision_model(name), device)
    tokens, pictures = [1, *SHOWN, 2, 3], [picture(160, 64)]
    original, text = (made("sequence", "new", context) for _ in range(2))
    set_prompt(original, tokens, pictures)
    set_prompt(text, [1, 2, 3], [])
    forks = [made("sequence", "fork", original) for _ in range(3)]
    expected = step(original)
    del original
    assert step(text, forks[0])[1].tobytes() == expected.tobytes()

    step(forks[1])
    c.sequence_rewind(forks[1], 15)
    assert worst_row_error(step(forks[1]), expected) <= TOLERANCE
    c.sequence_rewind(forks[2], 6)
    assert set_prompt(forks[2], tokens, pictures) <= 6
    assert worst_row_error(step(forks[2]), expected) <= TOLERANCE


def test_a_cpu_runs_the_tower_in_parts_with_the_same_bits(dense):
    whole = prompt_logits(dense, "--device", "cpu").tobytes()
    for chunk in (7, 30):  # one block a program for the first image, and then two
        assert prompt_logits(dense, "--device", "cpu", "--chunk", chunk).tobytes() == whole


def test_an_image_that_was_cancelled_at_any_moment_runs_again(dense):
    context, shown = open_context(dense, chunk=16), [picture(256, 256)]
    sequence, rows = made("sequence", "new", context), set()
    for seconds in (0, 0.001, 0.002, 0.004, 0.008, 60):
        set_prompt(sequence, SHOWN, [picture(256, 256, seed=1)])
        timer = threading.Timer(seconds, c.context_cancel, (context, True))
        timer.start()
        try:
            set_prompt(sequence, SHOWN, shown)
        except Error as error:
            assert str(error) == "cancelled"
        timer.cancel()
        timer.join()
        c.context_cancel(context, False)
        set_prompt(sequence, SHOWN, shown)
        rows.add(step(sequence).tobytes())
    assert len(rows) == 1


def test_a_checkpoint_that_was_saved_nested_three_times(vision_model, tmp_path):
    from safetensors.torch import load_file, save_file

    source = vision_model("qwen3.5-vl")
    folder = shutil.copytree(source, tmp_path / "model", copy_function=shutil.copyfile)
    tensors = {
        name.replace("language_model.", "language_model." * 3).replace(
            "visual.", "language_model.visual."
        ): values
        for name, values in load_file(source / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    assert prompt_logits(folder).tobytes() == prompt_logits(source).tobytes()


def test_the_memory_limit_covers_the_tower(dense):
    sequence = made("sequence", "new", open_context(dense, memory_limit=1 << 20, chunk=8))
    with pytest.raises(Error, match="memory limit"):
        set_prompt(sequence, SHOWN, [picture(256, 256)])
    with pytest.raises(Error, match="memory limit"):
        set_prompt(sequence, SHOWN * 2, [picture(256, 256), picture(64, 64)])
    set_prompt(sequence, SHOWN, [picture(64, 64)])
    assert c.sequence_length(sequence) == 6


def test_idle_programs_make_room_for_the_tower(dense):
    def fits(limit, earlier_prompts):
        sequence = made("sequence", "new", open_context(dense, memory_limit=limit, chunk=64))
        try:
            for length in earlier_prompts:
                set_prompt(sequence, [length] * length, [])
            set_prompt(sequence, SHOWN, [picture(256, 224)])
        except Error:
            return False
        return True

    least = next(limit for limit in range(1 << 20, 1 << 23, 1 << 17) if fits(limit, []))
    assert fits(least, [64, 60, 56])


def test_token_counts_equal_the_processors(dense):
    processor, context, count = (
        vision_models.make_processor(),
        open_context(dense),
        ctypes.c_size_t(),
    )
    sides = [3, 15, 16, 17, 48, 80, 112, 255, 272, 600, 720]
    for width, height in [(w, h) for w in sides for h in sides if max(w, h) <= 200 * min(w, h)]:
        image = new_image(np.zeros((height, width, 1), np.uint8))
        c.context_image_tokens(context, image, count)
        assert 4 * count.value == processor.get_number_of_image_patches(height, width, {})


@pytest.mark.parametrize(
    "size", [(431, 250), (80, 170), (13, 9), (1000, 1001), (2900, 17), (17, 2900)]
)
def test_resizing_gives_the_processors_bytes(dense, tmp_path, size):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    height, width = smart_resize(size[1], size[0], 32, *vision_models.PROCESSOR["size"].values())
    image = Image.fromarray(picture(*size))
    image.save(tmp_path / "whole.png", compress_level=0)
    image.resize((width, height), Image.Resampling.BICUBIC).save(tmp_path / "fitted.png")
    count = width * height // 32**2
    whole = logits(dense, [IMAGE] * count, "--image", tmp_path / "whole.png")
    fitted = logits(
        dense, [IMAGE] * count, "--image", tmp_path / "fitted.png", "--image-tokens", count
    )
    assert whole.tobytes() == fitted.tobytes()


def test_a_large_photo_fits_the_budget(copy, tmp_path):
    photo = Image.fromarray(picture(60, 40)).resize((6000, 4000), Image.Resampling.NEAREST)
    photo.save(tmp_path / "photo.jpg")
    (copy / "preprocessor_config.json").unlink()
    shown = ("--image", tmp_path / "photo.jpg")
    assert np.isfinite(logits(copy, [IMAGE] * 96, *shown, "--image-tokens", 100)).all()
    message = refusal("logits", copy, "--tokens", f"{IMAGE},{IMAGE}", *shown, "-o", tmp_path / "a")
    assert "takes 1980 tokens within a budget of 2048, but its run has 2" in message


def test_each_spelling_of_the_processors_settings(copy):
    expected, path = prompt_logits(copy).tobytes(), copy / "preprocessor_config.json"
    areas = dict(min_pixels=64 * 64, max_pixels=256 * 256)
    for change in (dict(size=areas), areas | dict(size=dict(shortest_edge=1, longest_edge=2))):
        edit(path, lambda settings, change=change: settings | change)
        assert prompt_logits(copy).tobytes() == expected
    (copy / "processor_config.json").write_text(f'{{"image_processor": {path.read_text()}}}')
    path.write_text("{}")
    assert prompt_logits(copy).tobytes() == expected


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3.5-vl"])
def test_run_replies_as_transformers_does(vision_model, device, name):
    from transformers import PreTrainedTokenizerFast

    folder, question = vision_model(name), "Which is wider?"
    content = [dict(type="image"), dict(type="image"), dict(type="text", text=question)]
    tokens = PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(
        [dict(role="user", content=content)]
    )["input_ids"]
    size = dict(shortest_edge=64 * 64, longest_edge=20 * 32 * 32)
    inputs = vision_models.judge_inputs(tokens, pictures_of(folder), size=size)
    whole = vision_models.load_judge(folder).generate(**inputs, max_new_tokens=8, do_sample=False)
    options = ("--device", device, "--precision", "exact", "-n", 8, "--image-tokens", 20, "--ids")
    reply = planish("run", folder, question, *showing(pictures_of(folder)), *options)
    assert json.loads(reply.stdout) == whole[0, -8:].tolist()


def test_chat_shows_an_image_with_the_next_message(dense):
    wide, tall = pictures_of(dense)
    script = f"/image {wide}\nWhat?\nWhy?\n/image {wide}\n/clear\n/image {tall}\nWho?\n"
    printed = planish("chat", dense, "-n", 12, input=script).stdout
    assert printed.startswith(planish("run", dense, "What?", "--image", wide, "-n", 12).stdout)
    assert printed.endswith(planish("run", dense, "Who?", "--image", tall, "-n", 12).stdout)
    assert "absent.png" in refusal("chat", dense, input="/image absent.png\n")


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("config.json", dict(depth=4), "blocks.3.norm1.weight is missing"),
        ("config.json", dict(out_hidden_size=96), "out_hidden_size is 96"),
        ("config.json", dict(num_position_embeddings=50), "must be a square"),
        ("config.json", dict(temporal_patch_size=1), "temporal_patch_size must be the"),
        ("config.json", dict(deepstack_visual_indexes=[1, 0]), "rising block numbers"),
        ("preprocessor_config.json", dict(patch_size=14), "must be the vision_config's"),
        ("preprocessor_config.json", dict(do_resize=False), "do_resize must be true"),
        ("preprocessor_config.json", dict(image_processor_type="CLIPImageProcessor"), "CLIPImage"),
        ("preprocessor_config.json", dict(image_std=[1, 0, 1]), "image_std must be positive"),
    ],
)
def test_a_broken_tower_stops_images_but_not_text(copy, name, change, message):
    def broken(settings):
        settings.get("vision_config", settings).update(change)
        return settings

    edit(copy / name, broken)
    assert message in refusal("run", copy, "a", "--image", pictures_of(copy)[0])
    assert planish("chat", copy, "-n", 2, input="a\n").stdout


def test_settings_that_agree_with_each_other_but_not_with_the_weights(copy):
    change = dict(temporal_patch_size=1)
    edit(copy / "config.json", lambda c: c | dict(vision_config=c["vision_config"] | change))
    edit(copy / "preprocessor_config.json", lambda settings: settings | change)
    message = refusal("run", copy, "a", "--image", pictures_of(copy)[0])
    assert "patch_embed.proj.weight lacks the shape" in message
    assert planish("chat", copy, "-n", 2, input="a\n").stdout


def test_a_copy_without_its_tower_says_so(copy):
    edit(copy / "config.json", lambda config: config | dict(vision_config=None))
    assert "has no vision_config" in refusal("run", copy, "a", "--image", pictures_of(copy)[0])


def test_other_refusals(dense, tiny_model, tmp_path):
    shown = ("--image", pictures_of(dense)[0])
    output = ("-o", tmp_path / "logits.npy")
    assert "takes no images" in refusal(
        "logits", tiny_model("llama"), "--tokens", 1, *shown, *output
    )
    assert "each image needs a run" in refusal("logits", dense, "--tokens", 1, *shown, *output)
    assert "each image needs a run" in refusal("run", dense, "a", "--raw", *shown)
    assert "config.json: this is not a JPEG" in refusal(
        "run", dense, "a", "--image", dense / "config.json"
    )
    assert "at least 1" in refusal("run", dense, "a", "--image-tokens", 0, status=2)
    assert "16, 8 or 4" in refusal("run", dense, "a", "--kv-bits", 5, status=2)
    # A message that spells the image token stays text, so it cannot take an image's place.
    assert planish("run", dense, "<|image_pad|>", *shown, "-n", 1).stdout
