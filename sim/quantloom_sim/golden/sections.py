"""The line-lock contract as a sequential memory, which judges what was seen at a cluster's ports.

Every access takes effect in the cycle that answers it, and a committed section all at once in
the cycle that answers its UNLOCK. Nothing here knows of caches, a bus or a queue.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

OUTCOMES = (
    "committed",
    "no_hold",
    "instruction_limit",
    "cycle_limit",
    "trap",
    "second_lock",
    "ordinary_store",
    "parked",
    "stray_store",
)
"""By the code that UNLOCK reads."""
ATOMICS = ("swap", "add", "compare_and_swap")
STORES = ("store", *ATOMICS)


@dataclass(frozen=True)
class Request:
    """One request at a core's port, or at DMA's."""

    op: str
    """load, store, one of `ATOMICS`, lock, section_load, section_store or unlock."""
    address: int = 0
    data: int = 0
    mask: int = -1
    """The bytes to store, a bit for each."""
    expected: int = 0


@dataclass(frozen=True)
class Access:
    """A request as it was seen: made in cycle `start` and answered in cycle `end`."""

    requester: int
    request: Request
    start: int
    end: int
    result: int | None
    """The word read, for requests that read one."""


@dataclass(frozen=True)
class History:
    """All that happened at the ports. `retired` and `traps` list cycles, by requester."""

    accesses: Sequence[Access]
    retired: Mapping[int, Sequence[int]]
    traps: Mapping[int, Sequence[int]]


@dataclass(frozen=True)
class Contract:
    line_bytes: int
    word_bytes: int
    max_cycles: int
    max_instructions: int
    longest_wait: int


@dataclass
class _Section:
    lock: Access
    inside: list[Access] = field(default_factory=list)
    intruders: list[Access] = field(default_factory=list)


class SequentialMemory:
    """Replays a history on `contents`, the memory's bytes before it."""

    def __init__(self, contract: Contract, contents: bytes, history: History) -> None:
        self.contents = bytearray(contents)
        self._contract = contract
        self._history = history
        self._sections: dict[int, _Section] = {}
        locks = (access for access in history.accesses if access.request.op == "lock")
        self._locked_lines = {self._line(lock) for lock in locks}

    def breaches(self) -> Iterator[str]:
        """Yield a sentence for each thing in the history that the contract forbids."""
        for access in sorted(self._history.accesses, key=lambda access: access.end):
            if access.end - access.start >= self._contract.longest_wait:
                yield f"{_name(access)} was made in cycle {access.start}, and waited too long"
            if access.request.op == "unlock":
                yield from self._unlock(access)
                continue
            for requester, section in self._sections.items():
                if requester != access.requester and self._line(section.lock) == self._line(access):
                    section.intruders.append(access)
            if access.request.op == "lock":
                yield from self._lock(access)
            else:
                yield from self._load_or_store(access)

    def _line(self, access: Access) -> int:
        return access.request.address // self._contract.line_bytes

    def _is_deferred(self, section: _Section, access: Access) -> bool:
        """Whether an access takes effect only if the section commits, and only then."""
        on_line = self._line(access) == self._line(section.lock)
        return on_line and access.request.op in ("section_load", "section_store")

    def _load_or_store(self, access: Access) -> Iterator[str]:
        section = self._sections.get(access.requester)
        if section:
            section.inside.append(access)
        is_deferred = section is not None and self._is_deferred(section, access)
        if not is_deferred and access.request.op != "section_store":
            yield from self._perform(access)

    def _lock(self, access: Access) -> Iterator[str]:
        section = self._sections.get(access.requester)
        # Taking a line needs a cycle or more, so a LOCK that is answered at once took nothing.
        if access.end == access.start:
            if section:
                section.inside.append(access)
            else:
                yield f"{_name(access)} took nothing, though no line was held"
            return
        if section and self._possible_outcomes(section, access.start) == {"committed"}:
            yield f"{_name(access)} took a second line"
        self._sections[access.requester] = _Section(access)

    def _unlock(self, access: Access) -> Iterator[str]:
        section = self._sections.pop(access.requester, None)
        allowed = self._possible_outcomes(section, access.start) if section else {"no_hold"}
        outcome = dict(enumerate(OUTCOMES)).get(-1 if access.result is None else access.result)
        if outcome not in allowed:
            yield f"{_name(access)} gave {outcome or access.result}, not {' or '.join(allowed)}"
        if section and outcome == "committed":
            for intruder in section.intruders:
                if intruder.end > section.lock.end and not _took_nothing(intruder):
                    yield f"{_name(intruder)} reached a line held since cycle {section.lock.end}"
            for inside in section.inside:
                if self._is_deferred(section, inside):
                    yield from self._perform(inside)

    def _possible_outcomes(self, section: _Section, now: int) -> set[str]:
        """What may end a section that would unlock in cycle `now`: the earliest of its causes."""
        core, first = section.lock.requester, section.lock.end + 1
        retired = [cycle for cycle in self._history.retired.get(core, ()) if cycle >= first]
        traps = self._history.traps.get(core, ())
        ends = [(cycle, "trap") for cycle in traps if cycle >= section.lock.start]
        if len(retired) >= self._contract.max_instructions:
            ends.append((retired[self._contract.max_instructions - 1] + 1, "instruction_limit"))
        if now - first >= self._contract.max_cycles:
            ends.append((first + self._contract.max_cycles - 1, "cycle_limit"))
        may_be_parked = False
        for access in section.inside:
            op, on_line = access.request.op, self._line(access) == self._line(section.lock)
            if op == "lock":
                ends.append((access.start, "second_lock"))
            elif op in STORES and on_line:
                ends.append((access.start + 1, "ordinary_store"))
            elif op == "section_store" and not on_line:
                ends.append((access.start + 1, "stray_store"))
            elif not on_line and self._line(access) in self._locked_lines:
                may_be_parked = True
        earliest = min((cycle for cycle, _ in ends if cycle <= now), default=None)
        outcomes = {cause for cycle, cause in ends if cycle == earliest} or {"committed"}
        return outcomes | {"parked"} if may_be_parked else outcomes

    def _perform(self, access: Access) -> Iterator[str]:
        request, size = access.request, self._contract.word_bytes
        start = request.address // size * size
        found = int.from_bytes(self.contents[start : start + size], "little")
        if request.op not in ("store", "section_store") and access.result != found:
            seen = "nothing" if access.result is None else hex(access.result)
            yield f"{_name(access)} read {seen}, not {found:#x}"
        refused = request.op == "compare_and_swap" and found != request.expected
        if request.op in (*STORES, "section_store") and not refused:
            word = request.data + (found if request.op == "add" else 0)
            for lane in range(size):
                if request.mask >> lane & 1:
                    self.contents[start + lane] = word >> 8 * lane & 0xFF


def _took_nothing(access: Access) -> bool:
    op = access.request.op
    return op == "section_store" or (op == "lock" and access.end == access.start)


def _name(access: Access) -> str:
    what = f"{access.request.op} of {access.request.address:#x}"
    return f"requester {access.requester}'s {what} in cycle {access.end}"
