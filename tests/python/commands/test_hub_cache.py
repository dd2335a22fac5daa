"""A cache that other programs and versions share, and what is refused before it downloads."""

import json
import os
import shutil

import encoded_models
import huggingface_hub
import pytest
from command import kept_model, planish
from hub_user import WEIGHTS, User
from mock_hub import REPO, MockHub, git_name
from raw_files import gguf_bytes, zeros_safetensors

RUN = "run --device cpu -n 1"
EMBED = "embed --device cpu"
OFFLINE = dict(HF_HUB_OFFLINE="1")
# What transformers fetches of a model, and one that it looks for in vain.
BY_TRANSFORMERS = ["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]
PROBED = "added_tokens.json"


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.fixture
def hub(parrot):
    with MockHub(files_in(parrot)) as server:
        yield server


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def cache_with_huggingface_hub(user, names):
    for name in names:
        try:
            huggingface_hub.hf_hub_download(
                REPO, name, cache_dir=user.cache, endpoint=user.hub.url, token=False
            )
        except huggingface_hub.errors.EntryNotFoundError:
            assert name not in user.hub.files
    user.hub.requests.clear()


def cache_as_the_first_release_did(user):
    """1.0.0 left the same, but for noting what is absent."""
    user.succeeds(command="download")
    shutil.rmtree(user.repo / ".no_exist")
    user.hub.requests.clear()


@pytest.mark.parametrize("probed", [[], [PROBED]])
def test_an_embedder_gets_the_pooling_that_transformers_left_out(hub, user, real_encoder, probed):
    hub.files = files_in(real_encoder)
    right = planish(*EMBED.split(), real_encoder, input="aba").stdout
    cache_with_huggingface_hub(user, BY_TRANSFORMERS + probed)
    message = user.fails(command=EMBED, **OFFLINE)
    assert "without modules.json" in message and str(user.snapshot) in message

    hub.push({WEIGHTS: b"of a later commit"})
    assert user.succeeds(command=EMBED) == right
    assert "modules.json" in hub.fetched() and not hub.fetched() & set(BY_TRANSFORMERS)
    hub.requests.clear()
    assert user.succeeds(command=EMBED) == right and not hub.requests


def test_a_vital_file_that_cannot_be_had_is_an_error(hub, user):
    hub.files["generation_config.json"] = b"{}"
    cache_with_huggingface_hub(user, [*BY_TRANSFORMERS, PROBED])
    assert "without generation_config.json" in user.fails(command=RUN, **OFFLINE)
    hub.faults["generation_config.json"] = [lambda r: r.reply(403)]
    assert "HTTP 403" in user.fails(command=RUN)
    user.succeeds(command=RUN)


def test_what_transformers_cached_for_generation_runs_offline(user):
    cache_with_huggingface_hub(user, [*BY_TRANSFORMERS, PROBED, "generation_config.json"])
    user.succeeds(command=RUN, **OFFLINE)


def test_huggingface_hubs_listing_says_what_is_absent(hub, user):
    hub.files["chat_template.jinja"] = b"the template"
    options = dict(cache_dir=user.cache, endpoint=hub.url, token=False)
    huggingface_hub.snapshot_download(REPO, ignore_patterns="*.jinja", **options)
    assert "without chat_template.jinja" in user.fails(command=RUN, **OFFLINE)
    huggingface_hub.snapshot_download(REPO, **options)
    hub.requests.clear()
    user.succeeds(command=RUN)
    assert not hub.requests


def test_the_first_releases_cache_opens_with_or_without_a_hub(hub, user):
    cache_as_the_first_release_did(user)
    reply = user.succeeds(command=RUN, **OFFLINE)
    hub.faults[f"/api/models/{REPO}/tree/{hub.commit}?recursive=true"] = [lambda r: r.reply(503)]
    assert user.succeeds(command=RUN) == user.succeeds(command=RUN) == reply
    assert not hub.fetched()
    hub.requests.clear()
    assert user.succeeds(command=RUN) == reply and not hub.requests


def test_the_first_releases_encoder_without_pooling_opens_offline(hub, user, real_encoder):
    hub.files = {name: (real_encoder / name).read_bytes() for name in BY_TRANSFORMERS}
    cache_as_the_first_release_did(user)
    assert json.loads(user.succeeds(command=EMBED, **OFFLINE))


def test_a_small_file_that_comes_damaged_is_not_kept(hub, user):
    data = hub.files["tokenizer_config.json"]
    hub.faults["tokenizer_config.json"] = [lambda r: r.reply(200, data.replace(b"role", b"rule"))]
    assert "tokenizer_config.json came damaged" in user.fails(command="download")
    assert not list(user.repo.glob(f"blobs/{git_name(data)}*"))

    partial = user.repo / f"blobs/{git_name(data)}.incomplete"
    partial.write_bytes(data[:9].ljust(len(data) - 1, b"\0"))
    user.succeeds(command="download")
    assert (user.snapshot / "tokenizer_config.json").read_bytes() == data


def test_completing_a_snapshot_mends_damage_and_loses_no_edit(hub, user):
    cache_as_the_first_release_did(user)
    damaged = hub.files["tokenizer_config.json"].replace(b"role", b"rule")
    edited = hub.files["config.json"] + b"\n"
    (user.snapshot / "tokenizer_config.json").write_bytes(damaged)
    (user.snapshot / "config.json").write_bytes(edited)
    user.succeeds(command=RUN)
    assert files_in(user.snapshot) == hub.files | {"config.json": edited}
    assert [path.read_bytes() for path in user.repo.glob("blobs/*.altered")] == [damaged]


def path_of(user, selector="", **settings):
    return user.succeeds(REPO + selector, command="download", **settings).strip()


@pytest.mark.parametrize("fetcher", ["planish", "huggingface_hub"])
def test_a_later_commits_gguf_file_hides_no_other(hub, user, fetcher):
    hub.files = {"m-Q4_K_M.gguf": b"four", "m-Q8_0.gguf": b"eight"}
    first = path_of(user)
    hub.push({"m-Q4_K_M.gguf": b"new four", "m-Q8_0.gguf": b"new eight"})
    if fetcher == "planish":
        path_of(user, ":Q8_0")
    else:
        cache_with_huggingface_hub(user, ["m-Q8_0.gguf"])
    assert path_of(user, **OFFLINE) == path_of(user, ":Q4_K_M", **OFFLINE) == first
    assert path_of(user, ":Q8_0", **OFFLINE).endswith(f"{hub.commit}/m-Q8_0.gguf")

    cache_with_huggingface_hub(user, ["m-Q4_K_M.gguf"])  # the way to update one
    assert path_of(user, **OFFLINE).endswith(f"{hub.commit}/m-Q4_K_M.gguf")


def test_a_gguf_file_hides_no_safetensors(hub, user):
    first = path_of(user)
    hub.push(hub.files | {"m-Q8_0.gguf": b"eight"})
    eight = path_of(user, ":Q8_0")
    assert (path_of(user, **OFFLINE), path_of(user, ":Q8_0", **OFFLINE)) == (first, eight)


def test_another_branchs_gguf_file_is_not_the_models(hub, user):
    hub.files = {"m-Q8_0.gguf": b"eight"}
    path_of(user)
    (user.repo / "refs/experiment").write_text("e" * 40)
    (user.repo / "snapshots" / ("e" * 40)).mkdir()
    (user.repo / "snapshots" / ("e" * 40) / "m-Q4_K_M.gguf").write_text("four")
    assert path_of(user).endswith("m-Q8_0.gguf")


def change_json(hub, name, **changes):
    hub.files[name] = json.dumps(json.loads(hub.files[name]) | changes).encode()


REFUSED = {
    "family": ("config.json", dict(model_type="abacus"), '"abacus"'),
    "weights": ("config.json", dict(num_hidden_layers=2), "model.layers.1."),
    "end": ("config.json", dict(eos_token_id="x"), "eos_token_id"),
    "tokenizer": ("tokenizer.json", dict(normalizer=dict(type="Abacus")), "Abacus"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_model_is_refused_before_its_weights_come(hub, user, case):
    name, changes, cause = REFUSED[case]
    change_json(hub, name, **changes)
    temporary = dict(TMPDIR=str(user.folder))
    message = user.fails(command=RUN, **temporary)
    assert cause in message and REPO in message and "planish-" not in message
    assert not user.has_weights() and not list(user.folder.glob("planish-*"))

    report = json.loads(user.succeeds(command="inspect --json", **temporary))
    assert report["memory"] is None and cause in report["cannot_run"]
    user.succeeds(command="download")  # for whatever else can use it
    assert cause in user.succeeds(command="inspect").split("cannot run")[1]


def test_settings_are_refused_before_the_weights_come(hub, user):
    (user.folder / "dora").mkdir()
    (user.folder / "dora/adapter_config.json").write_text('{"use_dora": true}')
    (user.folder / "dora/adapter_model.safetensors").write_bytes(zeros_safetensors({}))
    assert "use_dora" in user.fails(command=f"{RUN} --adapter dora")
    assert "context" in user.fails(command=f"{RUN} --context 999999999")
    assert not user.has_weights()


def test_download_can_refuse_what_is_unsupported(hub, user):
    config = hub.files["config.json"]
    change_json(hub, "config.json", quantization_config=dict(quant_method="abacus"))
    assert "abacus" in user.fails(command="download --if-supported") and not user.has_weights()
    hub.push(hub.files | {"config.json": config})
    user.succeeds(command="download --if-supported")
    assert list(user.repo.rglob(WEIGHTS))


def test_each_command_checks_for_its_own_use(hub, user):
    change_json(hub, "tokenizer_config.json", chat_template=None)
    assert "template" in user.fails(command=RUN)
    assert "template" in json.loads(user.succeeds(command="inspect --json"))["no_chat"]
    assert "not downloaded" in user.fails(command=f"{EMBED} --max-tokens 9999999")
    assert not user.has_weights()
    user.succeeds(command=f"{RUN} --raw")

    hub.push({"m-Q8_0.gguf": gguf_bytes({"general.architecture": "llama"})})
    assert "not downloaded" in user.fails(f"{REPO}:Q8_0", command="quantize -o out")
    assert not list(user.repo.rglob("*.gguf"))


def test_a_download_needs_no_temporary_folder(user):
    user.succeeds(command=RUN, TMPDIR="/absent")


@pytest.fixture(scope="module")
def llama3_gguf():
    return kept_model(encoded_models, "gguf-mixed") / "m.gguf"


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_gguf_files_rope_table_is_previewed(hub, user, llama3_gguf, knows_ranges):
    data = llama3_gguf.read_bytes()
    assert b"rope_freqs.weight" in data
    hub.files = {"m.gguf": data}
    hub.faults["m.gguf"] = [] if knows_ranges else [lambda r: r.reply(200, data)] * 2
    assert json.loads(user.succeeds(command="inspect --json"))["memory"]
    user.succeeds(command="logits --tokens 1 -o out.npy")


def test_list_shows_each_cached_model_by_a_name_that_finds_it(hub, user):
    assert user.succeeds(None, command="list") == ""
    user.succeeds(command="download --no-weights")
    assert user.succeeds(None, command="list --json") == ""

    user.succeeds(command="download")
    size = sum(map(len, hub.files.values()))
    parts = {f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf": bytes([part]) * 5 for part in (1, 2)}
    hub.push(parts | {"mtp-m.gguf": b"head"})
    path_of(user, ":Q8_0"), path_of(user, ":mtp-m.gguf")
    os.mkdir(user.cache / "models--\x1b[2J--x")
    hub.requests.clear()
    rows = [json.loads(line) for line in user.succeeds(None, command="list --json").splitlines()]
    assert [(row["model"], row["format"], row["family"], row["bytes"]) for row in rows] == [
        (REPO, "safetensors", "llama", size),
        (f"{REPO}:Q8_0/m-Q8_0-00001-of-00002.gguf", None, None, 10),
    ]
    for row in rows:
        assert user.succeeds(row["model"], command="download") == f"{row['path']}\n"
    table = user.succeeds(None, command="list").splitlines()
    assert [line.split()[-1] for line in table] == ["model", *(row["model"] for row in rows)]
    assert not hub.requests
