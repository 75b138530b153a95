"""`segment_field` chooses a calibration alike in the daemon and in `Scorer`."""

import json

import numpy as np
import pytest
import yaml

from monitor import Calibration, InputError, Scorer
from monitor.config.reload import ConfigurationFile
from monitor.daemon.jobs.score import ScoreJob
from monitor.records.batch import Batch

NEGATIVES = np.random.default_rng(0).normal(size=500)
SEGMENTS = {"acme": 1, "7": 2, "true": 3}
IDS = {name: Calibration.fit(NEGATIVES + it).calibration_id for name, it in SEGMENTS.items()}


def deploy(folder, path="metadata.tenant", others=None, **top):
    for name, shift in {"default": 0, **SEGMENTS}.items():
        Calibration.fit(NEGATIVES + shift).save(folder / f"{name}.json")
    probe = {"calibration": "default.json", "target_fprs": [0.1]}
    probe["segments"] = {name: f"{name}.json" for name in SEGMENTS}
    probes = {"p": probe | {"segment_field": path}}
    probes |= {name: probe | keys for name, keys in (others or {}).items()}
    config = {"kafka": {"bootstrap_servers": "127.0.0.1:9"}, "probes": probes} | top
    (folder / "monitor.yaml").write_text(yaml.safe_dump(config))
    return folder / "monitor.yaml"


def claims_for(config, *records):
    scorer = ScoreJob(ConfigurationFile(config).current)._scorer
    values = [json.dumps(each).encode() for each in records]
    scored = scorer.score(Batch(values, ["m:0:0"] * len(values)))
    assert not scored.rejects
    return list(map(json.loads, scored.claims))


@pytest.mark.parametrize("others", [None, {"q": {}}])
@pytest.mark.parametrize(
    ("metadata", "segment"),
    [
        ({"tenant": "acme", "other": 1.5}, "acme"),
        ({"tenant": 7}, "7"),
        ({"tenant": 7.0}, "7"),
        ({"tenant": True}, "true"),
        ({"tenant": "unlisted"}, "unlisted"),
        ({"tenant": None}, None),
        ({"tenant": ["acme"]}, None),
        ({}, None),
        (None, None),
    ],
)
def test_they_choose_alike(tmp_path, others, metadata, segment):
    config = deploy(tmp_path, others=others)
    fields = {"id": "r", "segment": "7", "metadata": metadata} | (
        {"probe_id": "p"} if others else {}
    )
    [claim] = claims_for(config, {"margin": 2.5} | fields)
    inline = Scorer.from_config(config).claim(2.5, **fields).model_dump()
    assert claim | {"origin": ""} == inline | {"origin": ""}
    assert (claim.get("segment"), claim.get("metadata")) == (segment, metadata)
    assert (claim["calibration_id"] in IDS.values()) == (segment in IDS)
    assert IDS.get(segment, claim["calibration_id"]) == claim["calibration_id"]


def test_each_probe_of_a_message_has_its_own_field(tmp_path):
    others = {"q": {"margin_field": "q"}, "r": {"margin_field": "r", "segment_field": "user.plan"}}
    config = deploy(tmp_path, others=others, fields={"metadata": "context"})
    record = {"margin": 1, "q": 1, "r": 1, "segment": "7", "user": {"plan": True}}
    claims = claims_for(config, record | {"context": {"tenant": "acme"}})
    found = {claim["probe_id"]: claim["calibration_id"] for claim in claims}
    assert found == {"p": IDS["acme"], "q": IDS["7"], "r": IDS["true"]}


@pytest.mark.parametrize("path", ["header:tenant", "key:", "user.plan"])
def test_scorer_refuses_a_path_that_only_the_daemon_can_see(tmp_path, path):
    with pytest.raises(InputError, match=r"probes\.p\.segment_field: .* a path under metadata"):
        Scorer.from_config(deploy(tmp_path, path))
