"""Rewrite the generated files: `make deploy-files`."""

import json
import math
from pathlib import Path
from typing import Any

import yaml

from deploy.generate import rule_files
from deploy.generate.chart_schema import values_schema
from deploy.generate.dashboard import dashboard

DEPLOY = Path(__file__).parents[1]
HEADER = "# Generated from deploy/generate/ by `make deploy-files`. Do not edit.\n"


class _Dumper(yaml.SafeDumper):
    """Writes a query of several lines as a block."""


_Dumper.add_representer(
    rule_files.OnOneLine,
    lambda dumper, it: dumper.represent_mapping("tag:yaml.org,2002:map", it, flow_style=True),
)
_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, style="|" if "\n" in text else None
    ),
)


def _as_yaml(document: dict[str, Any]) -> str:
    return HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=math.inf)


def _as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"


def generated_files() -> dict[Path, str]:
    rules = _as_yaml(rule_files.for_prometheus())
    return {
        DEPLOY / "prometheus/rules.yml": rules,
        # A chart can read only its own files.
        DEPLOY / "helm/probe-monitor/files/rules.yml": rules,
        DEPLOY / "helm/probe-monitor/values.schema.json": _as_json(values_schema()),
        DEPLOY / "grafana/provisioning/alerting/probe-monitor.yml": _as_yaml(
            rule_files.for_grafana()
        ),
        DEPLOY / "grafana/dashboards/probe-monitor.json": _as_json(dashboard()),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
