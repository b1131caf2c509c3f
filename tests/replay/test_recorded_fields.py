"""Every stored field of format 1 occurs in some recording, so that the replay tests read it.

To cover a field, add a scenario to `support/field_scenarios.py`.
"""

import gzip
import json
from pathlib import Path

import pytest

from support.recorded_fields import UNTYPED_ROOTS, FieldCollector, list_reachable_fields
from support.stored_schema import load_snapshot

pytestmark = pytest.mark.slow

RECORDINGS_DIRECTORY = Path(__file__).with_name("recordings") / "format-1"

# The schema snapshot covers these too.
UNRECORDED_FIELDS = {
    # Temporal does not store the arguments of a local activity.
    "activity perdure.call_quick_tools:2.items",
    "activity perdure.verify_answer:2.answer",
    "activity perdure.verify_answer:2.request",
    "activity perdure.verify_answer:2.signal_run",
    # Defaults are omitted, and these always have theirs when they are written.
    "site.format",
    "carried.state.desk.answers",
    "carried.state.graph.ready",
    # Set only on an external cluster.
    "setup.code_queue",
    # Stored only if continue-as-new wins a race, which no scenario has reproduced.
    "carried.state.replies",
    "carried.state.links.dropped",
    "carried.state.links.ending",
    "carried.state.graph.frames.release",
}


def test_every_stored_field_occurs_in_a_recording():
    snapshot = load_snapshot()
    collector = FieldCollector(snapshot)
    for path in RECORDINGS_DIRECTORY.glob("*.json.gz"):
        collector.add_recording(json.loads(gzip.decompress(path.read_bytes())))

    # The other roots are outside a run's history and blobs: queries, archives, project files.
    recorded_roots = [
        types
        for label, types in snapshot["roots"].items()
        if (label.startswith(("workflow ", "activity ")) and " query " not in label)
        or label in (*UNTYPED_ROOTS, "answer signal", "resume signal", "state part", "run memo")
    ]
    stored_fields = list_reachable_fields(snapshot, recorded_roots)
    assert stored_fields - collector.fields == UNRECORDED_FIELDS
