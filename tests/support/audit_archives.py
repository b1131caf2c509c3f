"""Read and modify audit archives."""

import json
from base64 import b64decode, b64encode
from hashlib import sha256
from zipfile import ZipFile


def read_archive(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def parse_jsonl(files, name):
    return [json.loads(line) for line in files[name].splitlines()]


def write_archive(files, path, update_manifest=True):
    """Write `files` to `path`. With `update_manifest`, recompute digests and omit the signature."""
    files = dict(files)
    if update_manifest:
        files.pop("signature.json", None)
        manifest = json.loads(files.pop("manifest.json"))
        manifest["files"] = {name: sha256(data).hexdigest() for name, data in files.items()}
        manifest["histories"] = {
            name: execution for name, execution in manifest["histories"].items() if name in files
        }
        files["manifest.json"] = json.dumps(manifest).encode()
    with ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def replace_in_history(data, old, new):
    def replace_in_payload(value):
        if isinstance(value.get("data"), str):
            value["data"] = b64encode(b64decode(value["data"]).replace(old, new)).decode()
        return value

    return json.dumps(json.loads(data, object_hook=replace_in_payload)).encode()


def replace_in_archive(files, old, new):
    """Replace `old` with `new`, rename each changed blob and update the references to it."""
    changed, renamed = {}, []
    for name, data in files.items():
        is_history = name.startswith("histories/")
        after = replace_in_history(data, old, new) if is_history else data.replace(old, new)
        if name.startswith("content/") and after != data:
            renamed.append((name[8:].encode(), sha256(after).hexdigest().encode()))
            name = f"content/{sha256(after).hexdigest()}"
        changed[name] = after
    while renamed:
        before, after = renamed.pop()
        current = set(changed)
        changed = replace_in_archive(changed, before, after)
        assert len(current) == len(changed)
    return changed
