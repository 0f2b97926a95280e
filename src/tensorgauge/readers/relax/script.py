"""TVMScript source. Parsing it executes Python, so the user has to ask for that."""

from __future__ import annotations

import contextlib
import runpy
import sys
from pathlib import Path
from typing import Any

from tensorgauge.errors import InputError, require_extra
from tensorgauge.ir import Graph
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.relax.module import read_module


def read(path: Path, options: ReadOptions) -> Graph:
    if not options.run_script:
        raise InputError(
            "is Python, and reading it as TVMScript executes it. If you trust it, add --run-script "
            "(run_script=True in Python); tvm.ir.save_json writes a format that needs no trust"
        )
    require_extra("tvm", "tvm")
    from tensorgauge.readers.relax.live import wrap

    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the result
            names = runpy.run_path(str(path), _implied_imports(), "tvmscript")
    except (Exception, SystemExit) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"failed as TVMScript: {type(error).__name__}: {cause}") from None
    return read_module(wrap(_last_module(names)), path.stem, options)


def _implied_imports() -> dict[str, Any]:
    """What `IRModule.script()` uses but prints only as comments."""
    from typing import TypeVar

    import tvm
    from tvm.script import ir, relax, tirx

    return {"tvm": tvm, "I": ir, "R": relax, "T": tirx, "TypeVar": TypeVar}


def _last_module(names: dict[str, Any]) -> Any:
    import tvm

    modules = [item for item in names.values() if isinstance(item, tvm.IRModule)]
    functions = {name: item for name, item in names.items() if isinstance(item, tvm.relax.Function)}
    if not modules and not functions:
        raise InputError("defines no IRModule and no Relax function at its top level")
    return modules[-1] if modules else tvm.IRModule(functions)
