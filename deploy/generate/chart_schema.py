"""The chart's values.schema.json.

Of `config` it knows the keys, and only the types that the templates rely on: the settings'
validators take more spellings than their annotations show, so values are left to the daemons.
"""

from typing import Any, TypeAlias

from monitor.config.settings import Settings
from monitor.records.models import MarginRecord

Schema: TypeAlias = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NAME: Schema = _TEXT | {"minLength": 1}
_FLAG: Schema = {"type": "boolean"}
_OBJECT: Schema = {"type": "object"}
_TEXT_BY_NAME: Schema = _OBJECT | {"additionalProperties": _TEXT}
# Null is how a later file of values takes something away.
_OR_NULL: Schema = {"type": ["object", "null"]}


def _section(*any_value: str, **typed: Schema) -> Schema:
    properties: Schema = {key: {} for key in any_value} | typed
    return _OBJECT | {"additionalProperties": False, "properties": properties}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _keys_alone(schema: Schema, models: dict[str, Schema]) -> Schema:
    if "$ref" in schema:
        return _keys_alone(models[schema["$ref"].rpartition("/")[2]], models)
    if "anyOf" in schema:
        return next(filter(None, (_keys_alone(each, models) for each in schema["anyOf"])), {})
    if "properties" in schema:
        keys = {key: _keys_alone(each, models) for key, each in schema["properties"].items()}
        return _section(**keys) | _OR_NULL
    if schema.get("type") == "object":
        values = _keys_alone(schema.get("additionalProperties", {}), models)
        return _OR_NULL | {"additionalProperties": values}
    return {}


def _config() -> Schema:
    settings = Settings.model_json_schema()
    keys = _keys_alone(settings, settings["$defs"])["properties"]
    del keys["http"], keys["drift"]  # The chart sets them.
    keys["kafka"] |= _OBJECT | {"required": ["bootstrap_servers"]}
    fields = dict.fromkeys([*MarginRecord.model_fields, "probe"], _TEXT)
    keys["fields"] = _section(**fields) | _OR_NULL

    probe = keys["probes"]["additionalProperties"]
    probe |= _OBJECT | {"required": ["calibration", "target_fprs"]}
    # Helm reads an unquoted `no` as false.
    probe["properties"]["slices"] = {"type": ["array", "string", "null"], "items": _NAME}
    model = probe["properties"]["models"]["additionalProperties"]
    model |= {"type": ["object", "string", "null"], "minLength": 1, "required": ["calibration"]}
    for owner in (probe["properties"], model["properties"]):
        owner["calibration"] = _NAME
        owner["segments"]["additionalProperties"] = {"type": ["string", "null"]}
    return _section(**keys) | {"required": ["kafka"]}


def values_schema() -> Schema:
    secret = _section(name=_NAME, key=_NAME) | {"dependencies": {"name": ["key"], "key": ["name"]}}
    secrets = ("password", "clientSecret", "token", "registryPassword", "registryCa")
    resources = _section("requests", "limits", "claims")
    pull_policy = {"enum": ["Always", "IfNotPresent", "Never"]}
    # At most a minute: the alerts look at 5-minute windows.
    interval = _TEXT | {"pattern": "^(([1-9]|[1-5][0-9]|60)s|1m)$"}
    values = _section(
        # As a subchart, it gets these two from its parent.
        **{"global": _OBJECT, "enabled": _FLAG},
        image=_section(repository=_NAME, tag=_TEXT, pullPolicy=pull_policy)
        | {"required": ["repository"]},
        imagePullSecrets=_list(_section("name")),
        fullnameOverride=_TEXT,
        config=_config(),
        exactNames=_list(_TEXT),
        checkReleaseSize=_FLAG,
        calibrations=_section(
            files=_TEXT_BY_NAME | {"propertyNames": {"pattern": "^[A-Za-z0-9._-]+$"}},
            existingConfigMap=_TEXT,
            volume=_OBJECT | {"maxProperties": 1},
        ),
        secrets=_section(**dict.fromkeys([*secrets, "ca", "cert", "key"], secret)),
        scorer=_section(replicas={"type": "integer", "minimum": 0}, resources=resources)
        | {"required": ["replicas"]},
        watch=_section(enabled=_FLAG, resources=resources),
        env=_list(_section("name", "value", "valueFrom")),
        podAnnotations=_TEXT_BY_NAME,
        podLabels=_TEXT_BY_NAME,
        nodeSelector=_TEXT_BY_NAME,
        tolerations=_list(_section("key", "operator", "value", "effect", "tolerationSeconds")),
        affinity=_section("nodeAffinity", "podAffinity", "podAntiAffinity"),
        priorityClassName=_TEXT,
        serviceAccountName=_TEXT,
        # Kubernetes keeps adding keys to these four, so only the cluster knows them all.
        podSecurityContext=_OBJECT,
        securityContext=_OBJECT,
        extraVolumes=_list(_OBJECT | {"required": ["name"]}),
        extraVolumeMounts=_list(_OBJECT | {"required": ["name", "mountPath"]}),
        serviceMonitor=_section(enabled=_FLAG, labels=_TEXT_BY_NAME, interval=interval),
        prometheusRule=_section(
            enabled=_FLAG, labels=_TEXT_BY_NAME, runbookUrl=_NAME, disabledAlerts=_list(_TEXT)
        ),
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated from deploy/generate/ by `make deploy-files`. Do not edit.",
        **values,
    }
