"""Registration of approvers."""

import pytest

from perdure.errors import Invalid
from perdure.storage.home import Home
from perdure.storage.people import PersonRegistry


async def test_a_new_token_keeps_the_groups_unless_others_are_given(tmp_path):
    people = PersonRegistry(Home(tmp_path, {}).store.blobs)
    old_token = await people.add("counsel", ("legal",))
    assert (await people.authenticate_token(await people.add("counsel"))).groups == ("legal",)
    assert (await people.authenticate_token(await people.add("counsel", ()))).groups == ()
    with pytest.raises(Invalid, match="revoked"):
        await people.authenticate_token(old_token)
