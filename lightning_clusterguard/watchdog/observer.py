"""Looks at this rank a few times a second, from the channel's thread. The training thread does nothing for it."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .. import config
from .recorder import Counts, Operations, Recorder
from .snapshot import UNNUMBERED, Activity, Collective, Progress, Samples, Snapshot
from .stacks import Stack, awaited_worker

STUCK_SECONDS = 4.0
"""Without progress, after which it is worth reading the whole of torch's record."""
LONGEST_TICK_SECONDS = 1.0
IDLE_SHARE = 0.05


class Observer:
    def __init__(self, size: int) -> None:
        self.now = 0.0
        """The seconds that this process has been awake to see. They stop while the job is suspended."""
        self._size, self._recorder = size, Recorder()
        self.follow(lambda stack: Progress())
        self._clock, self._processor = time.monotonic(), 0.0
        self._moved_at = self._stirred_at = 0.0
        self._marks: object = None
        self._lines: object = None
        self._samples = Samples()
        self._first_step: tuple[float, int] | None = None
        self._children: tuple[float, float] | None = None

    def follow(self, progress: Callable[[Stack], Progress]) -> None:
        """The calling thread, which is about to start a run."""
        self._thread, self._progress = threading.get_ident(), progress

    @property
    def quiet(self) -> float:
        return self.now - self._moved_at

    def tick(self) -> None:
        stack, counts, progress = self._look()
        if self._is_within_a_usual_step(progress):
            busy = self._recorder.busy(counts)
            # Under NCCL the host may be anywhere while its device waits.
            waiting = "nccl" in busy or (stack.is_in_torch_distributed() and bool(busy))
            loading = stack.is_loading()
            taken, waited, loaded = self._samples
            self._samples = Samples(taken + 1, waited + (waiting and not loading), loaded + loading)

    def snapshot(self, *, stuck: bool = False, trace: tuple[str, int] | None = None) -> Snapshot:
        """`trace` is the group and number of an operation whose origin is wanted."""
        stack, counts, progress = self._look()
        if self.quiet >= config.first_stall_seconds() / 2 and _neuron_compiles():
            self._moved_at = self._stirred_at = self.now
        pending, passed = self._operations(stack, counts) if stuck or self.quiet >= STUCK_SECONDS else ((), ())
        if not pending and progress.stage == "fit" and self.now - self._stirred_at >= STUCK_SECONDS:
            self._look_at_the_children()
        still, activity = self.now - self._stirred_at, stack.activity()
        return Snapshot(
            progress,
            activity,
            stack.own_frames(),
            self.quiet,
            still,
            waiting=(bool(pending) and activity is not Activity.LOADING)
            or (stack.is_in_torch_distributed() and still >= 1),
            pending=pending,
            samples=self._samples,
            worker=awaited_worker(self._thread) if activity is Activity.LOADING and self.quiet >= 1 else 0,
            in_signal_handler=stack.is_in_a_signal_handler(),
            passed=passed,
            origin=self._origin(*trace) if trace else None,
        )

    def _origin(self, group: str, number: int) -> tuple[Activity, tuple[str, ...]]:
        stack = Stack.of_a_record(self._recorder.frames(group, number))
        # On a GPU, DDP reduces its gradients from autograd's own thread, which has no Python frames.
        return stack.activity() if stack else Activity.BACKWARD, stack.own_frames()

    def where(self, error: BaseException | None) -> Snapshot:
        """Where the run ended."""
        stack = Stack.of_an_error(error) if error else Stack()
        under_way = bool(self._recorder.busy(self._recorder.counts()))
        return Snapshot(self._progress(stack), stack.activity(), stack.own_frames(), waiting=under_way)

    def _look(self) -> tuple[Stack, Counts, Progress]:
        clock, processor = time.monotonic(), time.process_time() - time.thread_time()
        elapsed = clock - self._clock
        self.now += min(elapsed, LONGEST_TICK_SECONDS)
        stack, counts = Stack.of_a_thread(self._thread), self._recorder.counts()
        progress = self._progress(stack)
        marks, lines = (progress._replace(data_ended=False), counts), [frame for frame in stack if frame.is_own]
        if marks != self._marks:
            self._moved_at = self._stirred_at = self.now
        if lines != self._lines or processor - self._processor > IDLE_SHARE * elapsed + 0.01:
            self._stirred_at = self.now
        self._clock, self._processor, self._marks, self._lines = clock, processor, marks, lines
        return stack, counts, progress

    def _is_within_a_usual_step(self, progress: Progress) -> bool:
        """A checkpoint or a metric that one rank works on now and then makes no slow rank."""
        if self._first_step is None or progress.step < self._first_step[1]:
            self._first_step = (self.now, progress.step) if progress.step else None
            return False
        since, first = self._first_step
        usual = (self.now - since) / max(progress.step - first, 1)
        return not progress.data_ended and self.quiet <= max(1, 2 * usual)

    def _operations(self, stack: Stack, counts: Counts) -> Operations:
        if stack.is_in_lightnings_own_barrier():
            return (Collective("", range(self._size), UNNUMBERED, "barrier"),), ()
        backends = self._recorder.busy(counts) | ({"gloo"} if stack.is_in_torch_distributed() else set())
        return self._recorder.operations(counts, backends) if backends else ((), ())

    def _look_at_the_children(self) -> None:
        """A rank that waits for a busy compiler or data worker is not still."""
        import psutil

        used = 0.0
        for child in psutil.Process().children(recursive=True):
            # Lightning's own ranks are children too, and use as little as this one if they are stuck.
            with suppress(psutil.Error):
                used += sum(child.cpu_times()[:4])
        if self._children and abs(used - self._children[1]) > IDLE_SHARE * (self.now - self._children[0]) + 0.1:
            self._stirred_at = self.now
        self._children = self.now, used


def _neuron_compiles() -> bool:
    """One graph can take it an hour. Any compiler on this host counts, since ranks wait for each other's."""
    if "torch_neuronx" not in sys.modules and "libneuronxla" not in sys.modules:
        return False
    import psutil

    running = (one.info for one in psutil.process_iter(["name", "status"]))
    return any(info["name"] == "neuronx-cc" and info["status"] != psutil.STATUS_ZOMBIE for info in running)
