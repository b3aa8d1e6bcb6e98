"""Compares what the simulators of a chaos run made with what its learners got."""

import itertools
import math
import re
from collections import Counter

from tests.support.chaos.chaos import number, read_lines

# A killed client takes with it the step that it had just made, and an end that awaited that step.
_UNSENT = 2


def audit(chaos, batch):
    """Checks every transition, and returns how many met each fate."""
    journals = [read_lines(path) for path in chaos.journals]
    made = Counter(step for journal in journals for _, step in journal)
    batches = [read_lines(life.witness) for life in chaos.lives]
    trained = Counter(step for life in batches for one in life for step in one)
    assert max(made.values()) == 1, "The simulators' steps cannot be told apart."
    assert not trained.keys() - made.keys(), "Invented transitions."
    assert max(trained.values()) == 1, "Duplicated transitions."

    unsent, lost = 0, [0] * len(chaos.deaths)
    for journal in journals:
        for first, last in _gaps(journal, trained):
            if last == len(journal) - 1 and last - first < _UNSENT:
                unsent += last - first + 1
            else:
                lost[_cause(journal, last, chaos.deaths)] += last - first + 1
    fates = Counter({"made": len(made), "trained": len(trained), "unsent": unsent})
    in_flight = _UNSENT * len(chaos.clients)
    for death, count in zip(chaos.deaths, lost, strict=True):
        if death.kind == "runner":
            most = death.dropped + death.unreported + in_flight
            assert death.dropped - in_flight <= count <= most, (death, count)
        else:
            assert count <= 2 * batch + in_flight, (death, count)
        fates[f"lost with a {death.kind}"] += count
    for life, own in zip(chaos.lives, batches, strict=True):
        _check_books(life, own)
    for former, life in itertools.pairwise(chaos.lives):
        _check_restart(former, life, batch)
    return fates


def _gaps(journal, trained):
    for missing, run in itertools.groupby(
        range(len(journal)), lambda index: journal[index][1] not in trained
    ):
        if missing:
            indices = list(run)
            yield indices[0], indices[-1]


def _cause(journal, last, deaths):
    """A gap ends with the step that was under way when a runner or a server died."""
    before = journal[last - 1][0] if last else -math.inf
    after = journal[last + 1][0] if last + 1 < len(journal) else math.inf
    for index, death in enumerate(deaths):
        if before <= death.ended and after >= death.began:
            return index
    raise AssertionError(f"Nothing died when {journal[last]} went missing.")


def _resumed_at(life):
    found = re.search(r"at iteration ([\d,]+) and ([\d,]+) step", life.server.output)
    return (0, 0) if found is None else tuple(map(number, found.groups()))


def _check_books(life, batches):
    """The server's own accounts balance, and say of the learner what the witness says."""
    iteration, _ = _resumed_at(life)
    books = [line["steps"] for line in life.metrics if line["iteration"] > iteration]
    assert books
    for own in books:
        spent = own["trained"] + own["queued"] + own["evaluation"] + sum(own["dropped"].values())
        assert own["received"] == spent, own
    news = [after["trained"] - before["trained"] for before, after in itertools.pairwise(books)]
    assert news == [len(one) for one in batches[1 : len(books)]]


def _check_restart(former, life, batch):
    """The log counts what came after the checkpoint, as far as the killed server knew of it."""
    logged = number(re.search(r"Lost since that checkpoint: ([\d,]+)", life.server.output)[1])
    least = former.metrics[-1]["env_steps"] - _resumed_at(life)[1]
    assert least <= logged <= max(least, 0) + 3 * batch
