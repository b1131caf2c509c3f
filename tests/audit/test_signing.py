"""An archive is authentic only if it matches the expected key or digest."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

from perdure import Altered, verify_audit
from perdure.audit.signing import ArchiveSignature, load_signing_key
from perdure.errors import Invalid
from perdure.storage.home import Home
from support.audit_archives import read_archive, replace_in_archive, write_archive
from support.graphs import agent, chain

UNSIGNED_ARCHIVE = Path(__file__).parent / "archives/format-1.zip"


async def compute_fingerprint(home):
    return ArchiveSignature.sign_digest("", await load_signing_key(home)).fingerprint


async def test_changed_system_prompt_fails_with_the_project_key(run_graph, tmp_path):
    run, _ = await run_graph(chain(agent("Draft", role="Be strict.")))
    exported = await run.audit(tmp_path / "run.zip")
    assert await verify_audit(tmp_path / "run.zip", key=exported.signer) == exported
    original_files = read_archive(tmp_path / "run.zip")
    path = tmp_path / "changed.zip"
    write_archive(replace_in_archive(original_files, b"Be strict.", b"Be gentle."), path)
    files = read_archive(path)
    other_signature = ArchiveSignature.sign_digest(
        sha256(files["manifest.json"]).hexdigest(),
        await load_signing_key(Home(tmp_path / "other", {})),
    )

    for signature_file, expected_error in [
        ({}, "it is not signed"),
        ({"signature.json": original_files["signature.json"]}, "not a valid signature"),
        ({"signature.json": other_signature.encode()}, f"key {other_signature.fingerprint}, not"),
    ]:
        write_archive(files | signature_file, path, update_manifest=False)
        with pytest.raises(Altered, match=expected_error):
            await verify_audit(path, key=exported.signer)


async def test_signing_key_is_persistent_private_and_portable(tmp_path):
    home, key_file = Home(tmp_path / "a", {}), tmp_path / "a/audit-key"
    fingerprint = await compute_fingerprint(home)
    other_home = Home(tmp_path / "b", {"PERDURE_AUDIT_KEY": key_file.read_text()})

    assert await compute_fingerprint(home) == await compute_fingerprint(other_home) == fingerprint
    assert key_file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(Invalid, match="PERDURE_AUDIT_KEY needs at least 32"):
        await load_signing_key(Home(tmp_path / "b", {"PERDURE_AUDIT_KEY": "short"}))


def test_verify_reports_authenticity_only_with_a_key(isolated_project):
    path = UNSIGNED_ARCHIVE.with_name("format-2.zip")
    public_key = json.loads(read_archive(path)["signature.json"])["public_key"]
    fingerprint = sha256(bytes.fromhex(public_key)).hexdigest()

    process = isolated_project.run_command("audit", "verify", str(path))
    assert "is consistent" in process.stderr and "authentic" not in process.stderr
    assert f"Signed by the key {fingerprint}" in process.stderr
    result = isolated_project.run_json_command("audit", "verify", str(path), "--key", fingerprint)
    assert (result["status"], result["authentic"], result["signer"]) == ("valid", True, fingerprint)


async def test_unsigned_archive_is_consistent_but_matches_no_key():
    assert (await verify_audit(UNSIGNED_ARCHIVE)).signer is None
    with pytest.raises(Altered, match="it is not signed"):
        await verify_audit(UNSIGNED_ARCHIVE, key="")
