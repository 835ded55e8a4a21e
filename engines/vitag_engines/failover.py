"""Choosing between the GPU and the CPU: at start-up, and again if the GPU fails."""

from __future__ import annotations

import logging
from pathlib import Path

from vitag_engines.agreement import START_UP_SIZES, disagreement, fixed_inputs, is_finite
from vitag_engines.bundle import REMEDY, Model
from vitag_engines.cuda.backend import GpuBackend
from vitag_engines.cuda.device import gpu_expected
from vitag_engines.cuda.errors import GpuError, describe
from vitag_engines.errors import UserError
from vitag_engines.onnx_runner import CpuBackend
from vitag_engines.signature import Inputs, Outputs
from vitag_engines.stages import StageTimer, untimed

log = logging.getLogger(__name__)


def open_gpu(model: Model, precision: str, cache_dir: Path) -> GpuBackend:
    """A GPU backend that has just given the CPU's answers."""
    gpu, cpu = GpuBackend(model, precision, cache_dir), CpuBackend(model)
    try:
        for size in START_UP_SIZES:
            if fault := disagreement(gpu, cpu, precision, *size):
                raise GpuError(f"{fault}. Run `vitag selftest`.")
    except Exception:
        gpu.close()
        raise
    return gpu


class ChosenBackend:
    """The GPU for as long as it works, and the CPU from then on: most CUDA errors last as long as the process."""

    def __init__(self, cpu: CpuBackend) -> None:
        self.problem: str | None = None
        self._cpu = cpu
        self._gpu: GpuBackend | None = None

    @property
    def name(self) -> str:
        return (self._gpu or self._cpu).name

    def try_gpu(self, model: Model, precision: str, cache_dir: Path) -> None:
        try:
            self._gpu = open_gpu(model, precision, cache_dir)
            self.problem = self._gpu.cache.problem
        except Exception as error:
            self._fall_back(error)

    def step(self, inputs: Inputs, stage: StageTimer = untimed) -> Outputs:
        """The CPU redoes a step on which the GPU fails. The pairs' state is among the inputs, so no match is lost."""
        if self._gpu:
            try:
                if is_finite(outputs := self._gpu.step(inputs, stage)):
                    return outputs
                raise GpuError("the GPU returned NaN or infinity. Run `vitag selftest`.")
            except Exception as error:
                self._fall_back(error)
        return self._cpu.step(inputs, stage)

    def close(self) -> None:
        gpu, self._gpu = self._gpu, None
        if gpu:
            try:
                gpu.close()
            except Exception as error:  # a context that has failed refuses to be cleaned up as well
                log.debug("closing the GPU: %s", describe(error))

    def _fall_back(self, error: Exception) -> None:
        self.problem = f"running on the CPU: {describe(error)}"
        self.close()


def choose_backend(model: Model, *, backend: str, precision: str, cache_dir: Path) -> ChosenBackend:
    """`backend` is "auto", "cpu" or "gpu". Where a GPU is wanted and cannot be used, `problem` says why."""
    try:
        cpu = CpuBackend(model)
        trial = cpu.step(fixed_inputs(3, 3))
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UserError(f"engine.model: the model does not run here ({describe(error)}). {REMEDY}") from error
    if not is_finite(trial):
        raise UserError(f"engine.model: the model returns NaN or infinity. {REMEDY}")
    chosen = ChosenBackend(cpu)
    if backend == "gpu" or (backend == "auto" and gpu_expected()):
        chosen.try_gpu(model, precision, cache_dir)
    return chosen
