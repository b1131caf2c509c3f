from hypothesis import given
from hypothesis import strategies as st

from perdure.activities.memory.scoring import compute_common_subsequence_length


@given(st.text("abc", max_size=9), st.text("abc", max_size=9))
def test_common_subsequence_length_matches_the_reference_algorithm(first, second):
    row = [0] * (len(second) + 1)
    for first_character in first:
        previous_row, row = row, [0]
        for index, second_character in enumerate(second):
            row.append(
                previous_row[index] + 1
                if first_character == second_character
                else max(row[-1], previous_row[index + 1])
            )
    assert compute_common_subsequence_length(first, second) == row[-1]
