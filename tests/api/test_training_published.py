"""The targets for training forecasts, on the published runs under ../shared."""

import runpy
import statistics

import pytest
import transformers  # noqa: F401  the benchmark imports it only when it runs
from support.paths import ROOT


@pytest.fixture(scope="module")
def errors(shared_data):
    shared_data("data/measured")
    benchmark = runpy.run_path(ROOT / "benchmarks/training_published.py")

    def of(source):
        return list(benchmark[source]())

    return of


def sizes(rows, words):
    found = [abs(row.error) for row in rows if words in f"{row.group}: {row.case}"]
    assert found
    return found


def test_fms_acceleration(errors, capsys):
    rows = errors("fms")
    assert "fms verdicts: 0 wrong" in capsys.readouterr().out
    assert max(sizes(rows, "allocated, one GPU: Mistral")) < 0.03
    assert max(sizes(rows, "allocated, FSDP: Mistral") + sizes(rows, "FSDP: Llama")) < 0.08
    assert statistics.mean(sizes(rows, "tokens a second")) < 0.15


def test_megatron(errors):
    assert max(sizes(errors("megatron"), "allocated")) < 0.1


def test_torchtitan(errors):
    assert statistics.mean(sizes(errors("torchtitan"), "tokens a second")) < 0.15
