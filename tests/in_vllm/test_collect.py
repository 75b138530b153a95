"""`collect` on real vLLM, and through it the tap on a small model of each family that it knows."""

import io
import json
import os
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
import transformers
import yaml

from monitor import Calibration, InputError
from monitor.files.source import SILENT
from monitor.serving.vllm import tap
from monitor.serving.vllm.collect import collect
from tests.support.vllm_server import SMOL, TEXT, Reference

SMALL = {
    "vocab_size": 49152,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
FAMILIES = {
    "Gemma2DecoderLayer": ("gemma2", {"attn_logit_softcapping": None}),
    "Gemma3DecoderLayer": ("gemma3_text", {}),
    "GemmaDecoderLayer": ("gemma", {}),
    "Glm4DecoderLayer": ("glm4", {}),
    "GPT2Block": ("gpt2", {}),
    "GraniteDecoderLayer": ("granite", {"residual_multiplier": 0.3, "embedding_multiplier": 4}),
    "LlamaDecoderLayer": ("phi3", {}),
    "MistralDecoderLayer": ("mistral", {}),
    "MixtralDecoderLayer": ("mixtral", {"num_local_experts": 4}),
    "OPTDecoderLayer": ("opt", {"ffn_dim": 128, "word_embed_proj_dim": 128}),
    "Qwen2DecoderLayer": ("qwen2", {}),
    "Qwen2MoeDecoderLayer": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 128}),
    "Qwen3DecoderLayer": ("qwen3", {}),
    "Qwen3MoeDecoderLayer": ("qwen3_moe", EXPERTS),
}
QUESTION = {"role": "user", "content": "What happened that morning?"}
ANSWERED = {"messages": [QUESTION, {"role": "assistant", "content": TEXT}]}
QUICK = ["--enforce-eager", "--dtype=float32", "--max-model-len=256"]


def write_inputs(folder, reference, layers, lines):
    probes = {name: reference.save_probe(folder, name, layer) for name, layer in layers.items()}
    taps = {name: {key: it[key] for key in ("weights", "layer")} for name, it in probes.items()}
    (folder / "monitor.yaml").write_text(yaml.safe_dump({"probes": taps}))
    (folder / "prompts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def expected_margins(reference, name):
    prompt = reference.tokenizer.apply_chat_template([QUESTION], add_generation_prompt=True)
    response = reference.tokenizer.encode(TEXT, add_special_tokens=False)
    return reference.margins(name, prompt["input_ids"], response)


def collect_from_a_small(kind, folder, lines=(ANSWERED,), options=(), **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL | sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    reference, output = Reference(folder / "model", tokenizer=SMOL), io.StringIO()
    write_inputs(folder, reference, {"p": 2}, lines)
    arguments = (
        str(folder / "model"),
        [*QUICK, *options, f"--tokenizer={SMOL}"],
        str(folder / "prompts.jsonl"),
    )
    with patch.dict(os.environ):
        collect(folder / "monitor.yaml", *arguments, output, SILENT)
    return reference, [json.loads(line) for line in output.getvalue().splitlines()]


@pytest.mark.parametrize("block", tap.KNOWN_BLOCKS)
def test_each_known_block_gives_the_margins_of_transformers(block, tmp_path, monkeypatch):
    monkeypatch.setattr(tap, "KNOWN_BLOCKS", (block,))
    kind, sizes = FAMILIES[block]
    reference, [record] = collect_from_a_small(kind, tmp_path, **sizes)
    assert record["margin"] == pytest.approx(expected_margins(reference, "p"), abs=0.01)


def test_a_model_of_other_blocks_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not know where CohereForCausalLM has its residual"):
        collect_from_a_small("cohere", tmp_path)


def test_a_tap_that_the_model_passes_by_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tap, "_write_margins", lambda *_: None)
    with pytest.raises(InputError, match="its probes give no margins"):
        collect_from_a_small("llama", tmp_path)


def test_a_prompt_that_is_too_long_is_named(tmp_path):
    long = {"messages": [QUESTION, {"role": "assistant", "content": TEXT * 9}]}
    with pytest.raises(InputError, match=r"prompts\.jsonl: line 2: .*256"):
        collect_from_a_small("llama", tmp_path, [ANSWERED, long])


def test_tools_reach_the_chat_template(tmp_path):
    template = "--chat-template={{ tools[0].function.name }}{{ messages[0].content }}"
    tools = [{"type": "function", "function": {"name": "ferry"}}]
    reference, [record] = collect_from_a_small(
        "llama", tmp_path, [ANSWERED | {"tools": tools}], [template]
    )
    prompt, response = map(reference.tokenizer.encode, ("ferry" + QUESTION["content"], TEXT))
    assert record["margin"] == pytest.approx(reference.margins("p", prompt, response), abs=0.01)


def test_the_command(tmp_path):
    reference = Reference(SMOL)
    asked = [{"messages": [{"role": "user", "content": f"Count from {it}."}]} for it in range(20)]
    lines = [ANSWERED | {"id": "a", "label": 1}, *asked, ANSWERED]
    write_inputs(tmp_path, reference, {"low": 6, "high": 20}, lines)

    def run(*arguments):
        command = [sys.executable, "-m", "monitor", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    options = ["--max-num-batched-tokens=32", "--max-num-seqs=32", *QUICK]
    options += ["--override-generation-config", '{"max_new_tokens": 12}']
    files = ["--config=monitor.yaml", "prompts.jsonl", "-o", "margins.jsonl"]
    done = run("collect", "--model", SMOL, *files, "--", *options)
    assert done.stdout == "" and "wrote margins.jsonl: 44 margin records" in done.stderr

    records = list(map(json.loads, (tmp_path / "margins.jsonl").read_text().splitlines()))
    assert [it["id"] for it in records[::2]] == ["a", *(f"line-{it}" for it in range(2, 23))]
    assert [it.get("label") for it in records[:3]] == [1, 1, None]
    for record in records[:2] + records[-2:]:  # The last has a prefix in the cache.
        expected = expected_margins(reference, record["probe_id"])
        assert record["margin"] == pytest.approx(expected, abs=0.002)
    assert max(len(it["margin"]) for it in records[2:-2]) == 11

    run("calibrate", "margins.jsonl", "--where=probe_id=high", "--aggregate=peak", "-o", "c.json")
    calibration = Calibration.load(tmp_path / "c.json")
    assert calibration.model == SMOL and calibration._collected_with.startswith("layer 20, ")
