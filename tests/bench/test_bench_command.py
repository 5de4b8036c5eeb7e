import json

import pytest

from sffl_snn.bench import suite, training
from sffl_snn.cli import main


def test_every_part_reports_on_a_run(tiny_workload, capsys, monkeypatch):
    monkeypatch.setattr(training, "MEMORY_STEPS", (4, 64))
    without = set(suite.CONTESTANTS) - {"fused", "fused, 1 thread", "snnTorch"}
    arguments = ["bench", f"--run={tiny_workload.run}", "--seconds=0", "--cpu-time", "--json"]
    arguments += [f"--part={part}" for part in set(suite.PARTS) - {"converted", "tutorial"}]
    with pytest.raises(SystemExit) as exit_:
        main(arguments + [f"--without={name}" for name in without])
    printed = capsys.readouterr()
    assert exit_.value.code == 0
    assert "not measured" not in printed.err
    (results,) = json.loads(printed.out)["networks"].values()
    assert results["channels"] == [8, 16]
    windows = {label: figures["window"] for label, figures in results["training"].items()}
    assert windows == {
        "our rule, fused, 1 step": 1,
        "BPTT, snnTorch, 1 step": 1,
        "our rule, fused, 4 steps": 4,
        "BPTT, snnTorch, 4 steps": 4,
    }
    assert len(results["inference"]) == 3 and len(results["predict"]) == 2
    for figures in results["inference"].values():
        events = figures["events_per_second"] / figures["images_per_second"]
        assert events == pytest.approx(results["events_per_image"])
    peaks = {label: figures["peak_bytes"] for label, figures in results["memory"].items()}
    assert peaks["BPTT, snnTorch, 64 steps"] > peaks["BPTT, snnTorch, 4 steps"]
    assert results["scaling"]["10× steps"]["steps"] == 40
    assert len(results["ratios"]) == 8
    assert all(name in printed.err for name in results["ratios"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size=huge"], "'huge' is no size"),
        (["--part=speed"], "'speed' is no part"),
        (["--without=Brian"], "'Brian' is no contestant"),
        (["--run=absent"], "no run in absent"),
        (["--run=absent", "--size=quick"], "not both"),
        (["--device=tpu"], "no device 'tpu'"),
    ],
)
def test_a_mistake_is_named(arguments, message, capsys):
    with pytest.raises(SystemExit) as exit_:
        main(["bench", *arguments])
    assert exit_.value.code == 2
    assert message in capsys.readouterr().err
