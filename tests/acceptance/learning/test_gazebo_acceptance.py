"""The Gazebo examples, trained in full."""

import statistics

import pytest

from benchmarks import gazebo as benchmark
from sims.gazebo import demo
from tests.client.adapters.gazebo.support import require_gazebo


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    """The last metrics and the checkpoint of a run."""
    require_gazebo()
    run_dir = tmp_path_factory.mktemp("cartpole")
    return demo.train("cartpole", 0, run_dir), run_dir / "checkpoints" / "latest"


def test_the_pusher_succeeds_on_unseen_seeds(tmp_path, report):
    require_gazebo()
    rates, steps = [], []
    for seed in range(3):
        metrics = demo.train("pusher", seed, tmp_path / str(seed))
        assert metrics["stats"]["success"] > 0.5
        steps.append(metrics["env_steps"])
        with demo.serving(tmp_path / str(seed) / "checkpoints" / "latest") as address:
            rates.append(demo.play("pusher", address, 100)["stats"]["success"])
    measured = f"{', '.join(f'{rate:.0%}' for rate in rates)} in {max(steps):,} steps"
    report("Gazebo pusher, seeds 0 to 2", measured, "median 90% in 100,000 steps")
    assert statistics.median(rates) >= 0.9
    assert max(steps) <= 100_000


def test_the_cartpole_balances(cartpole, report):
    metrics, checkpoint = cartpole
    with demo.serving(checkpoint) as address:
        mean = demo.play("cartpole", address, 32, "--copies", "16")["return_mean"]
    report("Gazebo cart-pole", f"return {mean:.0f} after {metrics['env_steps']:,} steps", "475")
    assert mean >= 475


def test_the_bridge_outruns_an_outside_process(cartpole, report):
    rates = benchmark.measure(cartpole[1])
    inside, outside = rates[benchmark.BRIDGE], rates[benchmark.OUTSIDE]
    measured = f"{inside / outside:.1f}x ({inside:,.0f} against {outside:,.0f} steps/s)"
    report("Gazebo cart-pole against WorldControl", measured, f"{benchmark.TARGET}x")
    assert inside >= benchmark.TARGET * outside
