"""The whole of `evaluate`: on a task whose true mean is known, and as its page shows it."""

import re
import shutil

from tests.support.evaluations import evaluate_on, gym, holding
from tests.support.processes import ROOT, run

TRIALS = 200
# The lottery's returns have a standard deviation of 1, and a mean that is the action.
TRUTH = 0.02


def test_intervals_cover_the_truth_and_a_small_paired_difference_is_found(report):
    policies = [holding([0.0]), holding([TRUTH])]
    means = differences = found = 0
    for seed in range(TRIALS):
        result = evaluate_on(gym("Lottery", 30), policies, episodes=30, seed=seed)
        low, high = result["policies"][1]["return_ci95"]
        means += low <= TRUTH <= high
        low, high = result["differences"][0]["ci95"]
        differences += low <= TRUTH <= high
        found += low > 0
    counts = f"{means} and {differences} of {TRIALS}"
    report("evaluate: intervals that cover a mean, and a difference", counts, "183 to 197")
    report("evaluate: a fiftieth of the spread is found", f"{found} of {TRIALS}", "190")
    assert 183 <= means <= 197
    assert 183 <= differences <= 197
    assert found >= 190


def test_the_tanks_policy_is_compared_with_a_pi_controller(tmp_path, report):
    shutil.copytree(ROOT / "sims/fmu", tmp_path / "sims/fmu")
    commands = re.search(r"```\n(.*?)```", (ROOT / "docs/evaluation.md").read_text(), re.DOTALL)[1]
    commands = re.sub(r"(?m)^bridge-server( evaluate)?", r"\g<0> --listen 127.0.0.1:0", commands)
    output = run("bash", "-ec", commands, cwd=tmp_path, timeout_s=1000)
    (verdict,) = re.findall(r"runs/tanks is better than .* differs by (.*), which", output)
    report("evaluate: the tanks' policy, less the PI controller", verdict, "beyond chance")
    assert ">pump" in (tmp_path / "runs/tanks/evaluation/report.html").read_text()
