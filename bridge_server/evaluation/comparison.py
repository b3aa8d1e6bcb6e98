"""An evaluation from start to end, for the command and for Python."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bridge_client.transport.channel import FilePath
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_server import process
from bridge_server.config.options import EPISODES, EVALUATION_SEED
from bridge_server.errors import ConfigError
from bridge_server.evaluation import files, seeds
from bridge_server.evaluation.dispatcher import Dispatcher, Job, Opposition
from bridge_server.evaluation.match import Game, Match
from bridge_server.evaluation.policies import load_candidates, shared_options, shared_teams
from bridge_server.evaluation.results import Results
from bridge_server.policy.observations import has_images
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

# The first seed's episodes are traced for the report, and others to see if seeds are followed.
_TRACED_ROWS = 10_000
_COMPARED_STARTS = 100
_REPLAYS, _REPLAYED_ROWS = 8, 200
_SILENT_S = 5.0
_LOG_EVERY_S = 5.0


class Comparison:
    """It loads the policies at once, so that a wrong one is refused before a simulator starts."""

    def __init__(
        self,
        policies: Any,
        episodes: int,
        seed: int,
        options: Mapping[str, Any],
        sample: bool,
        config: Any,
        opponent: Any = None,
        team_of: Mapping[str, str] | None = None,
    ) -> None:
        self._seeds = seeds.episode_seeds(EVALUATION_SEED.check(seed), EPISODES.check(episodes))
        self._everyone = self._candidates = load_candidates(policies, opponent, sample, config)
        self._options, self._sample = shared_options(self._everyone, options), sample
        self._opposition = None
        if opponent is not None:
            *self._candidates, last = self._everyone
            self._opposition = Opposition(last, team_of or shared_teams(self._everyone))
        elif team_of:
            raise ConfigError("team_of: teams count only against an --opponent.")
        self._by_seed = [
            [Job(candidate, seed, _traced_rows(index)) for candidate in self._candidates]
            for index, seed in enumerate(self._seeds)
        ]
        self._replays: list[Job] = []
        self._listener: Listener | None = None

    def play(self, listener: Listener, show: Callable[[str], None]) -> None:
        """`show` gets the progress in words, several times a second."""
        self._listener, hub = listener, listener.hub
        trained = [each.trained for each in self._everyone if each.trained is not None]
        if trained:  # For a client that declares none.
            listener.control.spaces = lambda: hub.declaration or trained[0].declaration
        dispatcher = Dispatcher(hub, self._everyone, self._options, self._opposition)
        total = len(self._seeds) * len(self._candidates)

        def show_progress() -> None:
            done = total if self._replays else total - dispatcher.left
            if self._opposition is not None and not self._opposition.seats:
                done = 0
            words = f"Played {done:,} of {total:,} episodes, {dispatcher.steps:,} steps."
            show(words + _activity(listener, bool(self._replays)))

        with contextlib.ExitStack() as stack:
            if any(each.needs_torch for each in self._everyone):
                stack.enter_context(process.tuned(has_images(trained[0].declaration)))
            if self._opposition is not None:  # A simulator names its agents only as they join.
                dispatcher.play([first := Job(self._candidates[0], self._seeds[0])], show_progress)
                self._opposition.seats = sorted(first.seats)
            dispatcher.play(itertools.chain(*self._by_seed), show_progress)
            if self._needs_replays():
                firsts = [jobs[0] for jobs in self._by_seed[:_REPLAYS]]
                self._replays = [Job(job.candidate, job.seed, _REPLAYED_ROWS) for job in firsts]
                dispatcher.play(self._replays, show_progress)

    def results(self) -> Results | None:
        """After a `play` that was cut short, of the seeds before the first that is unfinished.

        Later seeds that happen to be finished would be those with short episodes.
        """
        done = [*itertools.takewhile(lambda jobs: all(job.outcome for job in jobs), self._by_seed)]
        if not (done and self._listener and self._listener.hub.declaration):
            return None
        return Results(
            names=[candidate.name for candidate in self._candidates],
            seeds=self._seeds[: len(done)],
            outcomes=[[j.outcome for j in own if j.outcome] for own in zip(*done, strict=True)],
            traces=[job.trace for job in done[0]],
            declaration=self._listener.hub.declaration,
            options=self._options,
            sample=self._sample and any(each.trained for each in self._everyone),
            paired=self._follows_seeds(done),
            asked=len(self._seeds),
            breaks=sum(job.breaks for jobs in done for job in jobs),
            match=self._match(done),
        )

    def _match(self, done: Sequence[Sequence[Job]]) -> Match | None:
        if (opposition := self._opposition) is None:
            return None
        seats = opposition.seats
        games = [
            [Game(seats[opposition.seat_on(job.seed)], job.result) for job in own]
            for own in zip(*done, strict=True)
        ]
        return Match(opposition.opponent.name, seats, games)

    def _needs_replays(self) -> bool:
        """Whether the episodes that were asked for leave a doubt that seeds are followed."""
        if len(self._seeds) < 2 or (verdict := _judge_starts(self._by_seed)) is False:
            return False
        firsts = [jobs[0] for jobs in self._by_seed[:_COMPARED_STARTS]]
        returns = [job.outcome.total_reward for job in firsts if job.outcome]
        is_open = verdict is None and len(self._candidates) > 1
        return is_open or seeds.has_duplicates([job.trace for job in firsts], returns)

    def _follows_seeds(self, done: Sequence[Sequence[Job]]) -> bool:
        if _judge_starts(done) is False:
            return False
        return all(
            seeds.repeats(
                first.trace, again.trace, (first.outcome.total_reward, again.outcome.total_reward)
            )
            for (first, *_), again in zip(done, self._replays, strict=False)
            if first.outcome and again.outcome
        )


def evaluate(
    policies: Any,
    *,
    sim: str | Sequence[str] | None = None,
    episodes: int = EPISODES.default,
    seed: int = EVALUATION_SEED.default,
    options: Mapping[str, Any] | None = None,
    opponent: Any = None,
    team_of: Mapping[str, str] | None = None,
    sample: bool = False,
    output: FilePath | None = None,
    config: Any = None,
    listen: str | Listener = DEFAULT_ADDRESS,
    num_sims: int = 1,
    **access: Any,
) -> dict[str, Any]:
    """Plays each policy on the same seeds, as `bridge-server evaluate` does.

    Returns what its `--json` prints, and under `episodes` the rows of its CSV.

    Args:
        policies: One, a list, or a mapping by name. Each is what the command takes, a loaded
            policy, or a callable that makes a controller.
        options: Episode options, on top of those that the policies were trained under.
        opponent: A policy to play the other teams, while each of `policies` takes every seat.
        team_of: The agents' teams, as the setting has them.
        output: A directory for `episodes.csv` and `report.html`.
        config: Supplies a checkpoint's own classes, as for `load_policy`.
        access: `token`, `tls_cert`, `tls_key`, `tls_ca` and `insecure`, as for `Trainer`.
    """
    if unknown := access.keys() - {"token", "tls_cert", "tls_key", "tls_ca", "insecure"}:
        raise ConfigError(f"evaluate() has no argument {min(unknown)}.")
    for name, given in (("options", options), ("team_of", team_of)):
        if not isinstance(given, Mapping | None):
            raise ConfigError(f"{name}: expected a mapping, got {given!r}.")
    comparison = Comparison(
        policies, episodes, seed, options or {}, sample, config, opponent, team_of
    )
    logged_at = time.monotonic()

    def log(progress: str) -> None:
        nonlocal logged_at
        if time.monotonic() > logged_at + _LOG_EVERY_S:
            logged_at = time.monotonic()
            logger.info("%s", progress)

    with files.writable(None if output is None else Path(output)) as directory:
        if isinstance(listen, Listener):
            comparison.play(listen, log)
        else:
            listener, finished = Listener(listen, sim=sim, num_sims=num_sims, **access), False
            try:
                comparison.play(listener, log)
                finished = True
            finally:
                listener.close(finished)
        results = comparison.results()
        assert results is not None
        if directory is not None:
            files.write(results, directory)
    for note in results.notes():
        logger.warning("%s", note)
    return results.summary() | {"episodes": results.rows()}


def _judge_starts(by_seed: Sequence[Sequence[Job]]) -> bool | None:
    if len(by_seed) < 2 or len(by_seed[0]) < 2:
        return None
    traces = [[job.trace for job in jobs] for jobs in by_seed[:_COMPARED_STARTS]]
    return seeds.starts_follow_seeds(traces)


def _traced_rows(seed_index: int) -> int:
    if seed_index == 0:
        return _TRACED_ROWS
    return _REPLAYED_ROWS if seed_index < _REPLAYS else int(seed_index < _COMPARED_STARTS)


def _activity(listener: Listener, replays: bool) -> str:
    clients = listener.hub.describe_clients()
    if not clients:
        return f" Waiting for a simulator at {listener.address}."
    silent = max(clients, key=lambda client: client["idle_s"])
    if silent["idle_s"] > _SILENT_S:
        return f" {silent['name']} has sent nothing for {silent['idle_s']:.0f} s."
    return " Playing a few again, to see whether the simulator follows seeds." * replays
