"""Decides which entries of `approvers` the people who have approved cover. Each covers one."""

from collections.abc import Collection, Sequence

type Memberships = Sequence[Collection[str]]
"""For each person, the entries that they can cover."""


def count_covered_entries(memberships: Memberships) -> int:
    """Return the size of a maximum matching between people and entries."""
    person_by_entry: dict[str, int] = {}

    def assign_person(person_index: int, visited_entries: set[str]) -> bool:
        for entry in memberships[person_index]:
            if entry not in visited_entries:
                visited_entries.add(entry)
                holder_index = person_by_entry.get(entry)
                if holder_index is None or assign_person(holder_index, visited_entries):
                    person_by_entry[entry] = person_index
                    return True
        return False

    return sum(assign_person(index, set()) for index in range(len(memberships)))


def list_missing_entries(
    approvers: Sequence[str], quorum: int, memberships: Memberships
) -> tuple[str, ...]:
    """Return the entries whose approval would cover one more, or () if enough are covered."""
    entries, covered_count = dict.fromkeys(approvers), count_covered_entries(memberships)
    if covered_count >= min(quorum, len(entries)):
        return ()
    return tuple(
        entry for entry in entries if count_covered_entries([*memberships, [entry]]) > covered_count
    )
