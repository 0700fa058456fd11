"""The cache-line lock: `LineLock` beside each cache, and one `WaitQueue` at the bus."""

from quantloom.lock.config import LockConfig
from quantloom.lock.line_lock import LineLock, attach_queue
from quantloom.lock.ports import Op, Outcome
from quantloom.lock.wait_queue import WaitQueue

__all__ = ["LineLock", "LockConfig", "Op", "Outcome", "WaitQueue", "attach_queue"]
