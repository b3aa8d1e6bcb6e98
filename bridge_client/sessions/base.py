"""The episodes that a client has open, however it gets their actions."""

import abc
import itertools
import json
import logging
import threading
from copy import deepcopy
from typing import Any

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.steps.play_counts import PlayCounts
from bridge_client.steps.records import Agent, Lane, Record
from bridge_client.steps.rows import PendingRows, RowPacker
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.values import decode_json

logger = logging.getLogger("bridge_client")


class _Reporting:
    """A block around a simulator's call. It reports InvalidData, which the simulator may catch."""

    def __init__(self, session: "Session") -> None:
        self._session = session

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InvalidData):
            self._session.report(error)


class Session(abc.ABC):
    """Callers hold `lock`, except for `close`."""

    def __init__(self, declaration: Declaration, seed: int | None) -> None:
        self.lock = threading.RLock()
        self.reporting = _Reporting(self)
        self.declaration = declaration
        self.packer = RowPacker(declaration)
        self.counts = PlayCounts()
        # Welcome.driven, which is slow to read at every step.
        self.driven = False
        # The copies whose episode has closed. The next episode goes to the lowest.
        self.idle_copies: set[int] = set()
        # For the keys that the server gives no value.
        self.default_options: dict[str, Any] = {}
        self._overruled: set[str] = set()
        self._seed = seed
        self._options = ""
        self._episode_numbers = itertools.count()
        self._lane_numbers = itertools.count()
        self._records: dict[int, Record] = {}
        self._lanes: dict[int, Lane] = {}
        self._closed = threading.Event()

    @property
    @abc.abstractmethod
    def welcome(self) -> messages.Welcome:
        """The server's terms."""

    @abc.abstractmethod
    def ask(self, pending: PendingRows, *, partial: bool = False) -> None:
        """Gets actions for the rows, and puts them into their lanes."""

    def log(self, pending: PendingRows) -> None:
        """Takes LOGGED rows, which come with their actions."""
        self.ask(pending)

    def tell(self, pending: PendingRows) -> None:
        """Closes lanes and episodes. It never waits for the server."""
        if pending.rows:
            self.check_open()
        self.counts.count(pending)
        for packed in pending.rows:
            for lane in packed.lanes:
                del lane.record.lanes[lane.agent], self._lanes[lane.number]
        for record in pending.ends:
            self._close_record(record)

    def open(self, train: bool, copy: int | None = None) -> Record:
        """Begins an episode. Under a driven server it must be granted before it is played."""
        self.check_open()
        welcome = self.welcome
        if len(self._records) >= welcome.max_open_episodes:
            raise InvalidData(
                f"This would be open episode {len(self._records) + 1:,}, and the limit is "
                f"{welcome.max_open_episodes:,}. End some, or raise the server's "
                "--max-open-episodes."
            )
        if copy is None:
            copy = min(self.idle_copies, default=len(self._records))
        self.idle_copies.discard(copy)
        number, seed = next(self._episode_numbers), self._first_seed()
        record = self._records[number] = Record(
            number,
            self.declaration.multi_agent,
            train,
            copy,
            seed=None if seed is None else seed + number,
            options=self._episode_options(self._options),
            granted=not self.driven,
        )
        if not self.declaration.multi_agent:
            self.join(record, None, 0)
        return record

    def withdraw(self, record: Record) -> None:
        """Forgets an episode whose wait for a grant has failed."""
        if not record.closed:
            self._close_record(record)

    def join(self, record: Record, agent: Agent | None, role: int) -> None:
        lane = Lane(next(self._lane_numbers), record, role, agent)
        record.lanes[agent] = self._lanes[lane.number] = lane

    def refresh(self) -> None:  # noqa: B027
        """Gets the newest policy, if this client runs it locally."""

    def report(self, error: BaseException) -> None:  # noqa: B027
        """Tells the server, if there is one, what went wrong here. It never waits."""

    def check_open(self) -> None:
        if self._closed.is_set():
            raise BridgeError("The client is closed.")

    def close(self, *, hurry: bool = False) -> None:
        """Sends what is left, if a server is there to take it, and hangs up."""
        self._closed.set()

    def _episode_options(self, text: str) -> dict[str, Any]:
        given = decode_json(text, "options")
        for key, default in self.default_options.items():
            if key not in given:
                given[key] = deepcopy(default)  # A simulator may change what it is given.
            elif given[key] != default and key not in self._overruled:
                self._overruled.add(key)
                logger.warning(
                    "--option %s has no effect, since the server gives %s. Choose another there, "
                    "with --set options.%s=VALUE.",
                    *(key, json.dumps(given[key]), key),
                )
        return given

    def _first_seed(self) -> int | None:
        if self._seed is None and self.welcome.HasField("seed"):
            return self.welcome.seed.value
        return self._seed

    def _hand_out(self, pending: PendingRows) -> None:
        """Counts rows that have their actions, and gives those to their lanes."""
        self.counts.count(pending)
        for packed in pending.rows:
            assert packed.actions is not None
            values = self.packer.actions[packed.role].values(packed.actions)
            for index, lane in enumerate(packed.lanes):
                lane.latest, lane.action = (packed.columns, index), values[index]
                lane.record.acted = True

    def _close_record(self, record: Record) -> None:
        record.closed = True
        for lane in record.lanes.values():
            del self._lanes[lane.number]
        record.lanes.clear()
        del self._records[record.number]
        self.idle_copies.add(record.copy)
