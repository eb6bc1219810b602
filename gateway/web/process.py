"""Process-wide settings, for a gateway that has its process to itself."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from multiprocessing.process import BaseProcess
from types import FrameType


def tune_garbage_collector() -> None:
    gc.freeze()  # otherwise each full collection walks every loaded module, for some 50 ms
    gc.set_threshold(10_000)  # more than the live objects of the calls in flight


def set_on_shutdown_signal(stopping: asyncio.Event) -> None:
    """Set the event on SIGINT or SIGTERM, and then call the server's own handler.

    ASGI reports a shutdown only after every request has ended, which a stream never does.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stopping.set)
        if callable(handler := previous[signal.Signals(number)]):
            handler(number, frame)

    for number, handler in previous.items():
        if callable(handler):
            signal.signal(number, on_signal)


def exit_with_supervisor() -> None:
    """Stop this worker if its supervisor dies, so that it frees the port and the upstreams."""
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_terminate_after, args=[supervisor], daemon=True).start()


def _terminate_after(supervisor: BaseProcess) -> None:
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
