"""Finds the stored fields that occur in a recording. It reads only JSON, and no model."""

import json
from base64 import b64decode
from contextlib import suppress

from temporalio.api.common.v1 import Payload

# Stored as blobs, or inside untyped values (step results, metadata), so recognised by their keys.
UNTYPED_ROOTS = (
    "bundle",
    "journal",
    "toolbox",
    "reusable replies",
    "change set",
    "person",
    "memory item",
    "package list",
    "turn metadata",
    "step time",
    "step pause",
)
_SCALAR_TYPES = {
    "none": type(None),
    "bool": bool,
    "int": int,
    "float": int | float,
    "str": str,
    "datetime": str,
}


class FieldCollector:
    """`fields` holds `label.name` for each field of the snapshot that a recording contains."""

    def __init__(self, snapshot):
        self.fields = set()
        self._roots, self._models = snapshot["roots"], snapshot["models"]
        self._blobs = {}

    def add_recording(self, recording):
        self._blobs = {name: b64decode(data) for name, data in recording["blobs"].items()}
        for data in self._blobs.values():
            for line in data.splitlines():
                with suppress(json.JSONDecodeError, UnicodeDecodeError):  # texts and files
                    self.fields |= self._match_value(json.loads(line), "any")
        for _, history in recording["histories"]:
            for types, payloads in self._list_payloads(history["events"]):
                for value_type, payload in zip(types, payloads, strict=False):
                    self._add_payload(payload, value_type)

    def _add_payload(self, payload, value_type):
        value = json.loads(b64decode(payload.get("data", "")) or "null")
        if "externalPayloads" in payload:
            digest = value["claimData"]["sha256"]
            stored = Payload.FromString(self._blobs[f"content/{digest[:2]}/{digest[2:]}"])
            value = json.loads(stored.data)
        fields = self._match_value(value, value_type)
        assert fields is not None, f"the payload {value} is not of the type {value_type}"
        self.fields |= fields

    def _list_payloads(self, events):
        """Yields the types and the payloads of each event that has any."""
        roots, activity_types = self._roots, {}
        started = events[0]["workflowExecutionStartedEventAttributes"]
        workflow = f"workflow {started['workflowType']['name']}"
        *argument_types, result_type = roots[workflow]
        yield argument_types + roots["state part"] * 100, _get_payloads(started, "input")
        for event in events:
            match event:
                case {"workflowExecutionCompletedEventAttributes": attributes}:
                    yield [result_type], _get_payloads(attributes, "result")
                case {"activityTaskScheduledEventAttributes": attributes}:
                    types = roots[f"activity {attributes['activityType']['name']}"]
                    activity_types[event["eventId"]] = types
                    yield types, _get_payloads(attributes, "input")
                case {"activityTaskCompletedEventAttributes": attributes}:
                    types = activity_types[attributes["scheduledEventId"]]
                    yield types[-1:], _get_payloads(attributes, "result")
                case {"markerRecordedEventAttributes": {"details": {"result": _} as details}}:
                    marker = json.loads(b64decode(_get_payloads(details, "data")[0]["data"]))
                    types = roots[f"activity {marker['activity_type']}"]
                    yield types[-1:], _get_payloads(details, "result")
                case {"workflowExecutionSignaledEventAttributes": attributes}:
                    name = attributes["signalName"]
                    types = roots[f"{workflow} signal {name}"] or roots[f"{name} signal"]
                    yield types, _get_payloads(attributes, "input")
                case {"workflowExecutionUpdateAcceptedEventAttributes": attributes}:
                    update = attributes["acceptedRequest"]["input"]
                    update_types = roots[f"{workflow} update {update['name']}"]
                    yield update_types, _get_payloads(update, "args")
                case {"workflowExecutionUpdateCompletedEventAttributes": {"outcome": outcome}}:
                    yield update_types[-1:], _get_payloads(outcome, "success")
                case {"workflowPropertiesModifiedEventAttributes": {"upsertedMemo": memo}}:
                    yield roots["run memo"], [memo["fields"]["perdure"]]

    def _match_value(self, value, value_type):
        """Returns the fields in `value`, or None if it is not of `value_type`."""
        match value_type, value:
            case "any", _:
                candidates = (self._match_value(value, *self._roots[r]) for r in UNTYPED_ROOTS)
                return set().union(*filter(None, candidates))
            case str(), _:
                return set() if isinstance(value, _SCALAR_TYPES[value_type.split()[0]]) else None
            case {"literal": values}, _ if value in values:
                return set()
            case {"union": members}, _:
                candidates = (self._match_value(value, member) for member in members)
                return next((fields for fields in candidates if fields is not None), None)
            case {"array": item_type}, list():
                return self._match_all((item, item_type) for item in value)
            case {"tuple": item_types}, list():
                return self._match_all(zip(value, item_types, strict=True))
            case {"map": [_, item_type]}, dict():
                # A message's metadata is a map, and may be one of the untyped roots.
                fields = self._match_all((item, item_type) for item in value.values())
                return fields | self._match_value(value, "any") if item_type == "any" else fields
            case {"model": label}, dict():
                return self._match_model(value, label)
        return None

    def _match_model(self, value, label):
        model = self._models[label]
        required = {name for name, field in model.items() if "default" not in field}
        if not required <= value.keys() <= model.keys():
            return None
        types = {name: model[name]["type"] for name in value}
        if "by_type" in types.get("config", ()):
            type_name = value.get("type", model["type"].get("default"))
            types["config"] = types["config"]["by_type"].get(type_name, "any")  # or an extension's
        fields = self._match_all((value[name], types[name]) for name in value)
        return None if fields is None else fields | {f"{label}.{name}" for name in value}

    def _match_all(self, pairs):
        matches = [self._match_value(value, value_type) for value, value_type in pairs]
        return None if None in matches else set().union(*matches)


def _get_payloads(attributes, key):
    return attributes.get(key, {}).get("payloads", [])


def list_reachable_fields(snapshot, types):
    """`label.name` for each field that a value of one of `types` can contain."""
    fields, pending = set(), list(types)
    while pending:
        match pending.pop():
            case {"model": label}:
                for name, field in snapshot["models"][label].items():
                    if not field.get("excluded") and f"{label}.{name}" not in fields:
                        fields.add(f"{label}.{name}")
                        pending.append(field["type"])
            case dict(members):
                pending += members.values()
            case list(members):
                pending += members
    return fields
