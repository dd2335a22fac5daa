"""Times an image through a full-size Qwen3-VL tower of random weights, beside transformers.

    PYTHONPATH=build/python python bench/vision_vs_transformers.py [--side 1024] [--profile]

transformers runs its tower alone, in bf16, on patches already on the device. Planish's time is a
whole call of Model.logits: it cuts the patches, sends them, runs the tower, and takes the
result through a thin text model to logits. Those are then checked against transformers' in f32.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import planish
import torch
import transformers

IMAGE_TOKEN = 5
VOCABULARY = 512
TEXT = dict(
    vocab_size=VOCABULARY,
    hidden_size=4096,
    intermediate_size=128,
    num_hidden_layers=3,  # one for each deep-stack feature
    num_attention_heads=1,
    num_key_value_heads=1,
    head_dim=128,
    rope_parameters=dict(rope_type="default", rope_theta=5e6, mrope_section=[24, 20, 20]),
)
PROCESSOR = dict(patch_size=16, merge_size=2, image_mean=[0.5] * 3, image_std=[0.5] * 3)


def make_model(device: str, depth: int) -> Any:
    tower = dict(depth=depth, out_hidden_size=TEXT["hidden_size"])
    config = transformers.AutoConfig.for_model(
        "qwen3_vl", text_config=TEXT, vision_config=tower, image_token_id=IMAGE_TOKEN
    )
    torch.manual_seed(0)
    with torch.device(device):
        build: Any = transformers.AutoModelForImageTextToText.from_config
        return build(config, dtype=torch.bfloat16).eval()


def milliseconds(run: Callable[[int], object], runs: int) -> list[float]:
    """The first entry includes whatever is done only once."""
    times = []
    for index in range(runs + 1):
        start = time.perf_counter()
        run(index)
        times.append(1000 * (time.perf_counter() - start))
    return times


def report(name: str, times: list[float]) -> float:
    median = statistics.median(times[1:])
    print(f"{name:24} median {median:8.2f} ms, best {min(times):8.2f}, first {times[0]:8.2f}")
    return median


def print_kernels(run: Callable[[int], object]) -> None:
    """PyTorch's profiler sees every CUDA kernel of the process."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run(0)
        run(1)
    print(profile.key_averages().table(sort_by="device_time_total", row_limit=20))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--side", type=int, default=1024, help="a multiple of 32, from 256 to 1440")
    parser.add_argument("--depth", type=int, default=27, help="blocks in the tower")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--profile", action="store_true", help="list the kernels of two images")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    model = make_model(arguments.device, arguments.depth)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = planish.load(folder, device=arguments.device)

    # Two images take turns, since Planish would reuse the features of one.
    shape = (2, arguments.side, arguments.side, 3)
    pictures = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    images = [planish.Image(picture) for picture in pictures]
    processor = transformers.Qwen2VLImageProcessor(do_resize=False, **PROCESSOR)
    inputs = processor(pictures[0], return_tensors="pt").to(arguments.device)
    patches = inputs["pixel_values"].bfloat16()

    def theirs(_: int) -> None:
        model.model.visual(patches, inputs["image_grid_thw"])
        if patches.is_cuda:
            torch.cuda.synchronize()

    def ours(index: int) -> Any:
        return loaded.logits([IMAGE_TOKEN], images=[images[index % 2]], last_only=True)

    attention = model.config.vision_config._attn_implementation
    their_time = report(f"transformers bf16, {attention}", milliseconds(theirs, arguments.runs))
    our_time = report("planish", milliseconds(ours, arguments.runs))
    print(f"Planish is {their_time / our_time:.2f} times as fast")
    if arguments.profile:
        print_kernels(theirs)
        print_kernels(ours)

    ids = torch.full((1, len(patches) // 4), IMAGE_TOKEN, device=arguments.device)
    inputs.update(input_ids=ids, mm_token_type_ids=torch.ones_like(ids))
    rounded = model(**inputs).logits[0, -1].float().cpu().numpy()
    exact = model.float()(**inputs).logits[0, -1].cpu().numpy()
    for name, row in [("transformers bf16", rounded), ("planish", ours(0))]:
        error = np.linalg.norm(row - exact) / np.linalg.norm(exact)
        print(f"{name:24} last logits differ from f32 by {error:.1e}")


if __name__ == "__main__":
    main()
