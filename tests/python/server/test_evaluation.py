"""lm-eval's API model, the load client and the manual's samples, each against a real server."""

import json
import re
import subprocess
import sys

import pytest
from command import BUILD, ROOT
from manual import PAGES, samples_of
from serving import Server

QUESTIONS = [
    dict(text="Bread rises because of", choices=["yeast.", "the moon, naïvely 🍮."], label=0),
    dict(text="The capital of France is", choices=["Rome", "Paris"], label=1),
]


def test_lm_eval_gets_the_log_likelihoods_of_transformers(real_model, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    import datasets
    import lm_eval
    import torch
    import transformers
    from lm_eval.models.openai_completions import LocalCompletionsAPI
    from lm_eval.tasks import TaskManager

    task = dict(task="local", output_type="multiple_choice", test_split="test")
    task |= dict(doc_to_text="text", doc_to_choice="choices", doc_to_target="label")
    task["custom_dataset"] = lambda **_: {"test": datasets.Dataset.from_list(QUESTIONS)}
    task["metric_list"] = [dict(metric="acc", aggregation="mean", higher_is_better=True)]
    with Server(real_model, "--precision", "exact") as server:
        url = f"{server.url}/v1/completions"
        model = LocalCompletionsAPI(url, "huggingface", model=str(real_model), batch_size=2)
        manager = TaskManager(include_defaults=False)
        found = lm_eval.simple_evaluate(
            model, tasks=[task], task_manager=manager, bootstrap_iters=0
        )
    assert found["results"]["local"]["acc,none"] == 1

    judge = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    samples = found["samples"]["local"]
    pairs = [x for s in samples for x in zip(s["arguments"], s["filtered_resps"], strict=True)]
    assert len(pairs) == 4
    for (text, ending), (likelihood, is_greedy) in pairs:
        ids, start = model.tok_encode(text + ending), len(model.tok_encode(text))
        with torch.no_grad():
            rows = judge(torch.tensor([ids])).logits[0, start - 1 : -1].log_softmax(-1)
        wanted = torch.tensor(ids[start:])
        assert likelihood == pytest.approx(rows.gather(1, wanted[:, None]).sum().item(), abs=1e-3)
        assert is_greedy == bool((rows.argmax(1) == wanted).all())


@pytest.mark.parametrize("options", [[], ["--chat"]])
def test_the_load_client(actor, options):
    command = [
        sys.executable,
        "-I",
        "-S",
        ROOT / "bench/serve_load.py",
        "--streams",
        "4",
        "-n",
        "50",
    ]
    server = [BUILD / "planish", "serve", actor, "--device", "cpu", "--threads", "1"]
    result = json.loads(subprocess.check_output([*command, *options, "--", *server], timeout=120))
    assert result["tokens"] == 200 and min(result["tok_s"], result["first_answer_s"]) > 0


SAMPLES = [
    sample
    for page in PAGES
    for sample in samples_of(page)
    if sample.marks.get("tested by", "").endswith("test_evaluation.py")
]


def test_the_manuals_clients(server):
    """They are given this test's port, since the usual one may be someone else's."""
    assert len(SAMPLES) >= 3
    for sample in SAMPLES:
        code = re.sub(r"(?m)^planish serve .*\n", "", sample.code)
        code = code.replace("127.0.0.1:8080", f"127.0.0.1:{server.port}")
        before = server.metric("replies_finished_total")
        runner = [sys.executable] if sample.language == "python" else ["bash", "-e"]
        settings = dict(PATH="/usr/bin:/bin", no_proxy="127.0.0.1")
        subprocess.run([*runner, "-c", code], check=True, env=settings, timeout=300)
        assert server.metric("replies_finished_total") > before, sample
