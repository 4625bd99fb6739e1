"""Under -num_gpus, nnUNetv2_train only launches the ranks. A signal would end it, and the job, before they save."""

import multiprocessing
import os
import signal
import sys
import threading
from types import FrameType

from nnunet_emf.trainers.interruptions import STOP_SIGNALS


def _stop_ranks_first(number: int, frame: FrameType | None) -> None:
    ranks = multiprocessing.active_children()
    if sys.platform != "win32":  # there the console tells every process, and os.kill would not let them save
        for pid in filter(None, (rank.pid for rank in ranks)):
            os.kill(pid, number)
    for rank in ranks:
        rank.join()
    raise SystemExit(128 + number)


def wait_for_ranks_on_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            signal.signal(number, _stop_ranks_first)
