"""A task names its numbers, and a policy refuses a task that has changed."""

import threading

from bridge_client import cli
from bridge_client.tasks.signals import declarable
from bridge_client.wire.signals import MAX_LENGTH, Signal
from bridge_server.rllib.export.exporter import export_checkpoint
from tests.support.harness import bench
from tests.support.wire import in_thread

X, TIME = "{variable: x, scale: 2}", "{variable: time, encode: sin_cos}"


def test_a_name_spells_out_its_number(plant_env):
    terms = ["{variable: x, from: [1, -2], scale: 0.1}", "{variable: push, from: goal}", TIME]
    env = plant_env(observe=f"[{', '.join(terms)}]", act="[u, gear]", set_point="{goal: 1}")
    assert env.declared["observation_signals"] == [
        ("0.1 * (x[0] - 1)", "m"),
        ("0.1 * (x[1] + 2)", "m"),
        ("push - goal", ""),
        ("sin(time)", ""),
        ("cos(time)", ""),
    ]
    commanded = {"continuous": [("u[0]", ""), ("u[1]", "")], "discrete": [("gear", "")]}
    assert (env.declared["action_signals"], env.declared["period_s"]) == (commanded, 0.5)


def test_any_name_of_a_model_can_be_declared_and_stays_distinct():
    long = "plant." * MAX_LENGTH
    one, other, odd = declarable([Signal(f"{long}a"), Signal(f"{long}b"), Signal("a\tb", "°C")])
    assert one != other
    assert len(one.name) == MAX_LENGTH
    assert odd == (r"a\tb", "°C")


def test_swapped_lines_and_another_step_are_refused_by_name(plant, task_file, tmp_path, capsys):
    def play(*words, observe=(X, TIME), **changes):
        task = task_file(observe=f"[{', '.join(observe)}]", **changes)
        return cli.main(["fmu", str(plant), "--task", str(task), "--episodes", "1", *words])

    with bench("PPO") as run:
        over = threading.Event()
        served = in_thread(lambda: run.trainer.algorithm.env_runner.sampler.run(over.is_set))
        assert play("--address", run.trainer.address) == 0
        over.set()
        served.result()
        run.trainer.save(tmp_path / "checkpoint")
    (tmp_path / "policy.onnx").write_bytes(export_checkpoint(tmp_path / "checkpoint"))
    policy = "--policy", str(tmp_path / "policy.onnx")
    assert play(*policy) == 0
    assert play(*policy, observe=(TIME, X)) == 1
    assert 'observation[0]: expected "2 * x[0]" in m, got "sin(time)"' in capsys.readouterr().err
    assert play(*policy, step="0.25") == 1
    assert "period: expected 0.5 s (2 Hz), got 0.25 s (4 Hz)" in capsys.readouterr().err
