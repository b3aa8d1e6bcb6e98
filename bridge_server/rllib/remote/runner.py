"""The Ray actor: a port with its simulators, and a copy of the policies to answer them with."""

import concurrent.futures
import contextlib
import logging
import os
import pickle
import sys
import time
from collections import deque

import numpy as np
import ray
from ray import cloudpickle

from bridge_client.wire.declaration import Declaration
from bridge_server import process
from bridge_server.config import settings as schema
from bridge_server.errors import ConfigError, ListenError, TrainingDiverged
from bridge_server.games.pool import PastSelf
from bridge_server.policy.observations import has_images
from bridge_server.recording.directory import File
from bridge_server.recording.recorder import Recorder
from bridge_server.rllib.env_runner import BridgeEnvRunner, RunnerContext
from bridge_server.rllib.remote import running_stats
from bridge_server.rllib.remote.orders import Location, Orders, Report, RunnerSetup, Share, Status
from bridge_server.rllib.remote.runner_metrics import Counts, RunnerMetrics
from bridge_server.rllib.setup import live_settings
from bridge_server.rllib.setup.binding import bind, map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.sampling.metrics import Outcome
from bridge_server.sampling.sampler import Sampler
from bridge_server.transport.listener import Listener

# Slow simulators' steps are reported this often, however few they are.
_REPORT_S = 0.25
_STATUS_S = 0.25
_MOST_LOG_RECORDS = 1000


class Runner:
    """`serve` is called by one thread at a time. `recall` and `close` come beside it."""

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._env_runner: BridgeEnvRunner | None = None
        self._metrics, self._log = RunnerMetrics(), _LogBuffer()
        self._pool: list[PastSelf] = []
        self._recalled = 0
        self._status_at = 0.0
        # As the trainer last sent them, and as they were last reported.
        self._given_stats: list[running_stats.RunningStats] = []
        self._reported_stats: list[running_stats.RunningStats] = []
        self._share: Share | None = None
        self._outcomes: concurrent.futures.Future[list[Outcome]] = concurrent.futures.Future()
        self._evaluator = concurrent.futures.ThreadPoolExecutor(1, "evaluation")
        self._recorder: Recorder | None = None
        # Files stay until the next orders show that the report with them has arrived.
        self._recorded: deque[File] = deque()
        self._files_reported = 0

    def ping(self) -> None:
        """Answers once Ray has found the actor a place."""

    def open(self, setup: RunnerSetup) -> Location:
        process.tune_process()
        logging.getLogger("bridge_server").setLevel(setup.log_level)
        plan, node = setup.plan, ray.util.get_node_ip_address()
        with contextlib.suppress(OSError):  # Another node may lack it.
            os.chdir(setup.directory)
        sys.path += [path for path in (*setup.import_path, setup.directory) if path not in sys.path]
        self._setup = setup
        try:
            self._builder: ConfigBuilder = pickle.loads(setup.builder)
        except Exception as error:  # Whatever importing the user's code raises.
            raise ConfigError(
                f"--runners: the node {node} cannot load the config ({error!r}). Install your "
                f"own code on every node, or put it in {setup.directory} there."
            ) from None
        at_home = ray.get_runtime_context().get_node_id() == setup.server_node
        host = None if at_home else f"[{node}]" if ":" in node else node
        try:
            listener = self._listener = Listener(
                plan.listen_address(setup.index, host),
                first_sim_index=setup.index * plan.options["num_sims"],
                **plan.options,
            )
        except (ConfigError, ListenError) as error:
            text = str(error).replace("--listen; port 0 picks a free one", "--runner-port")
            raise type(error)(f"Runner {setup.index}, on {node}: {text}") from None
        self._hub = listener.hub
        self._sampler = Sampler(
            self._hub, self._metrics, lambda spaces: map_policies(self._builder, spaces)
        )
        listener.control.status = lambda: {"state": "a runner; the status is at --listen"}
        if setup.records:
            self._recorder = Recorder(self._recorded.append, self._hub)
        self._attach(None)
        port = int(listener.address.rpartition(":")[2])
        return Location(plan.redirect_address(port, host), listener.address, node, os.getpid())

    def serve(self, pickled: bytes) -> bytes:
        orders: Orders = pickle.loads(pickled)
        for _ in range(self._files_reported):
            self._recorded.popleft()
        self._sampler.check_running()  # It raises if the launched simulators keep failing.
        if self._share is not None and orders.share != self._share:
            self._share.cancelled = True
            concurrent.futures.wait([self._outcomes])
        with self._sampler.paused():
            self._update(orders)
        outcomes = None if orders.share is None else self._evaluate(orders.share)
        with self._sampler.paused():
            divergence = self._sample(orders) if orders.quota else None
            report = self._report(orders)
        report.outcomes, report.divergence = outcomes, divergence
        report.recorded = list(self._recorded)
        self._files_reported = len(report.recorded)
        return cloudpickle.dumps(report)

    def recall(self, serial: int) -> None:
        with self._sampler.paused():
            self._recalled = max(self._recalled, serial)
            self._hub.wake()

    def close(self, finished: bool) -> list[File]:
        """Returns the rest of its recording."""
        if self._listener is not None:
            self._listener.close(finished)
        if self._recorder is not None:
            self._recorder.close()
        return list(self._recorded)

    def _attach(self, declaration: Declaration | None) -> None:
        options = schema.group(self._builder.values, "options")
        self._hub.attach(
            self._sampler, declaration=declaration, seed=self._setup.seed, options=options
        )

    def _update(self, orders: Orders) -> None:
        if orders.env_steps is not None:
            self._metrics.catch_up(orders.env_steps)
        if orders.builder is not None:
            former, self._builder = self._builder.values, pickle.loads(orders.builder)
            self._hub.set_options(schema.group(self._builder.values, "options"))
            if self._env_runner is not None:
                values = self._builder.values.items()
                changes = {n: v for n, v in values if n not in former or former[n] != v}
                live_settings.apply_to_runner(self._env_runner, changes)
        if orders.declaration is not None:
            self._build(orders.declaration)
        if self._env_runner is None:
            return
        self._sampler.max_policy_lag = self._builder.value("max_policy_lag")
        if orders.batch_steps:
            self._sampler.batch_steps = orders.batch_steps
        if orders.stats:
            self._share_stats(orders.stats)
        if orders.pool is not None:
            held = {past.number: past for past in self._pool}
            self._pool = [held[own] if isinstance(own, int) else own for own in orders.pool]
            self._sampler.set_pool(self._pool)
        if orders.weights is not None:
            self._env_runner.set_state(pickle.loads(orders.weights))

    def _build(self, declaration: Declaration) -> None:
        hub, builder, seed = self._hub, self._builder, self._setup.seed
        if hub.declaration is None or hub.declaration.difference(declaration):
            self._attach(declaration)  # Clients with other spaces dial again, and are refused.
        self._sampler.policy_map = map_policies(builder, declaration)
        own_seed = int(np.random.default_rng(seed).integers(2**31)) if seed else None
        config = bind(builder, self._sampler.policy_map, own_seed)
        self._context = RunnerContext(builder, self._sampler, contextlib.nullcontext)
        self._context.attach(config)
        with process.tuned(has_images(declaration)):  # In a process of our own, it lasts.
            self._env_runner = BridgeEnvRunner(config=config)
        self._reported_stats = running_stats.read(self._env_runner.policy_set)

    def _share_stats(self, given: list[running_stats.RunningStats]) -> None:
        """Simulators with a deadline have added to them since the last report."""
        assert self._env_runner is not None
        policy_set, self._given_stats = self._env_runner.policy_set, given
        triples = zip(given, self._reported_stats, running_stats.read(policy_set), strict=True)
        running_stats.write(policy_set, [shared.plus(then, now) for shared, then, now in triples])

    def _sample(self, orders: Orders) -> str | None:
        """Returns what has diverged, if anything. Its simulators then wait for other weights."""
        sampler = self._sampler
        sampler.collector.chunk_length = orders.chunk_length
        sampler.collector.cuts_silent = orders.cuts_silent

        def enough() -> bool:
            return sampler.rollout.env_steps >= orders.quota or self._recalled >= orders.serial

        try:
            sampler.run(enough, _REPORT_S, least_steps=orders.quota)
        except TrainingDiverged as error:
            sampler.recover()
            return str(error.args[0])
        return None

    def _evaluate(self, share: Share) -> list[Outcome] | None:
        """It runs on a thread of its own, so that reports go on however long an episode takes."""
        if self._share is None or self._share.number != share.number:
            self._share = share
            self._outcomes = self._evaluator.submit(
                self._sampler.evaluate, share.episodes, None, share.longest, lambda: share.cancelled
            )
        done, _ = concurrent.futures.wait([self._outcomes], _REPORT_S)
        return self._outcomes.result() if done else None

    def _report(self, orders: Orders) -> Report:
        hub, env_runner = self._hub, self._env_runner
        # Steps stay here until they are asked for, so that the sampler's bound on them holds.
        wanted = env_runner is not None and (orders.quota or orders.cut)
        rollout = self._sampler.take_rollout(cut_all=orders.cut) if wanted else None
        new_counts = Counts() if orders.env_steps is None else self._metrics.drain(hub)
        report = Report(new_counts, self._log.drain())
        report.rollout = rollout or report.rollout
        if env_runner is None:
            report.declaration = hub.declaration
        else:
            if orders.stats:
                self._reported_stats = running_stats.read(env_runner.policy_set)
                report.stats = self._given_stats, self._reported_stats
            if wanted and env_runner.policy_set.pipelines:
                report.callback_metrics = env_runner.metrics.reduce()
        if orders.cut or time.monotonic() > self._status_at + _STATUS_S:
            self._status_at = time.monotonic()
            seconds = {part: round(own, 3) for part, own in self._metrics.seconds.items()}
            clients = {id_: client.stream is not None for id_, client in hub.clients.items()}
            departures = hub.departures.by_key()
            report.status = Status(hub.describe_clients(), seconds, clients, departures)
            if env_runner is not None:
                report.agents = dict(self._sampler.policy_map.agents)
        return report


class _LogBuffer(logging.Handler):
    """Keeps the log for the trainer to show, simulators' output among it."""

    def __init__(self) -> None:
        super().__init__()
        self._records: deque[tuple[str, int, str]] = deque(maxlen=_MOST_LOG_RECORDS)
        ours = logging.getLogger("bridge_server")
        ours.handlers, ours.propagate = [self], False

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append((record.name, record.levelno, record.getMessage()))

    def drain(self) -> list[tuple[str, int, str]]:
        return [self._records.popleft() for _ in range(len(self._records))]
