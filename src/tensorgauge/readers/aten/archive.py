"""The JSON inside a .pt2 archive. Its tensors and pickles are never opened."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from tensorgauge.errors import InputError, LimitError

SCHEMA_MAJOR = 8  # of torch._export.serde.schema; minor versions only add fields

MAX_JSON_BYTES = 1 << 30
# PyTorch stores entries as they are. Zipped again, its JSON shrinks less than a hundredfold.
MAX_INFLATION = 200
_ALWAYS_ALLOWED_BYTES = 8 << 20

_PROGRAM = re.compile(r"(?P<root>(?:[^/]*/)?)models/(?P<name>[^/]+)\.json")
_OLD_PROGRAM = "serialized_exported_program.json"  # up to PyTorch 2.7


class Archive(NamedTuple):
    program: dict[str, Any]
    payloads: dict[str, Any]  # by a weight's or constant's name: the entry that holds it
    notes: list[str]


def read_archive(path: Path) -> Archive:
    try:
        with zipfile.ZipFile(path) as archive:
            return _contents(archive)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"is not a whole .pt2 archive; it may be cut off or damaged ({error})"
        ) from None


def _contents(archive: zipfile.ZipFile) -> Archive:
    names = archive.namelist()
    if _OLD_PROGRAM in names:
        return Archive(_checked(_json(archive, _OLD_PROGRAM)), {}, [])
    programs = [match for name in names if (match := _PROGRAM.fullmatch(name))]
    if not programs:
        raise InputError(_what_it_is(names))
    chosen = next((match for match in programs if match["name"] == "model"), programs[0])
    notes = []
    if len(programs) > 1:
        listed = ", ".join(match["name"] for match in programs)
        notes.append(f"The archive holds several programs ({listed}); this is {chosen['name']}.")
    payloads: dict[str, Any] = {}
    for kind in ("weights", "constants"):
        entry = f"{chosen['root']}data/{kind}/{chosen['name']}_{kind}_config.json"
        if entry in names:
            config = _json(archive, entry).get("config")
            if not isinstance(config, dict):
                raise InputError(f"{entry} is not a list of tensors")
            payloads |= config
    return Archive(_checked(_json(archive, chosen[0])), payloads, notes)


def _what_it_is(names: list[str]) -> str:
    advice = "save the program with torch.export.save"
    if any("/aotinductor/" in name for name in names):
        return f"is a compiled AOTInductor package, which holds no graph; {advice}"
    if any(name.endswith("data.pkl") for name in names):
        return f"is a pickled checkpoint or TorchScript file, not an exported program; {advice}"
    return f"is a zip archive with no exported program (models/*.json) in it; {advice}"


def _json(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{name} is compressed in a way that PyTorch does not use")
    allowed = min(max(entry.compress_size * MAX_INFLATION, _ALWAYS_ALLOWED_BYTES), MAX_JSON_BYTES)
    if entry.file_size > allowed:
        raise LimitError(
            f"{name} would unpack from {entry.compress_size:,} to {entry.file_size:,} bytes, "
            f"past the limit of {allowed:,}"
        )
    with archive.open(entry) as file:
        text = file.read(entry.file_size + 1)  # bounded, even where the stated size is a lie
    try:
        data = json.loads(text)
    except RecursionError:
        raise LimitError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{name} is not a JSON object")
    return data


def _checked(program: dict[str, Any]) -> dict[str, Any]:
    version = program.get("schema_version")
    major = version.get("major") if isinstance(version, dict) else version
    if not isinstance(major, int):
        raise InputError("the program has no schema version")
    if major != SCHEMA_MAJOR:
        advice = "upgrade tensorgauge" if major > SCHEMA_MAJOR else "export it with a newer PyTorch"
        raise InputError(
            f"has export schema {major}, and this release reads schema {SCHEMA_MAJOR}; {advice}"
        )
    return program
