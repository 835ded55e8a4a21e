"""The X-Translator (Cao et al., IEEE SECON 2022), predicting a mean and a spread for every channel.

An encoder for each of camera, IMU and FTM; their codes summed; a decoder for each. The pole runs
camera to phone, and the other paths shape the shared code in training. One second of a phone says too little of
where it is, so the pole's path from phone to camera has a longer encoder of its own, in `locator`.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vitag_edge.association.channels import RANGE
from vitag_engines.signature import CAMERA_FEATURES, CHANNELS
from vitag_tools.lab.training.descent import Descent
from vitag_tools.lab.training.examples import WindowExamples

WIDTH = 24
BATCH = 256
MODALITIES = ("camera", "imu", "ftm")
FEATURES = {"camera": len(CAMERA_FEATURES), "imu": len(CHANNELS) - 1, "ftm": 1}
DERIVED = 5  # see `with_course`
# Typical sizes, which bring every input and output near one.
SCALES = {"camera": [1, 1, 1, 1, 1, 8, 8, 0.5, 1, 10], "imu": [0.5, 0.5, 1, 0.7, 0.7], "ftm": [10]}

# The paper's six losses. Each lists (the modalities fed in, the modality scored).
LOSSES: dict[str, list[tuple[tuple[str, ...], str]]] = {
    "self": [((a,), a) for a in MODALITIES],
    "cross-modal": [((a,), b) for a in MODALITIES for b in MODALITIES if a != b],
    "cross-domain": [(("camera",), "imu"), (("camera",), "ftm"), (("imu", "ftm"), "camera")],
    "one-to-all": [((a,), b) for a in MODALITIES for b in MODALITIES],
    "fused": [(MODALITIES, b) for b in MODALITIES],
    "multi": [(MODALITIES, b) for b in MODALITIES],
}
# The paths that the pole never runs count for this much. Copying an input is so easy that it would win otherwise.
AUXILIARY_WEIGHT = 0.03
LIKELIHOOD_WEIGHT = 0.3


def with_course(camera: Tensor) -> Tensor:
    """Add speed, direction and two views of turning. They are products, which so small a network hardly learns."""
    vx, vy = camera[..., 3:4], camera[..., 4:5]
    speed = torch.sqrt(vx * vx + vy * vy + 0.05)
    x, y = vx / speed, vy / speed
    since_first, until_last = x[:1] * y - y[:1] * x, x * y[-1:] - y * x[-1:]
    return torch.cat([camera, speed, x, y, 2 * since_first, 2 * until_last], dim=2)


class Encoder(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(features, 32, kernel_size=3, padding=1)
        self.lstm = nn.LSTM(32, WIDTH, bidirectional=True)

    def forward(self, window: Tensor) -> Tensor:
        return self.lstm(self.convolution(window.permute(1, 2, 0)).relu().permute(2, 0, 1))[0]


class Decoder(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2 * WIDTH, width, bidirectional=True)
        self.mean, self.spread = nn.Linear(2 * width, features), nn.Linear(2 * width, features)

    def forward(self, code: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.lstm(code)[0]
        return self.mean(hidden), nn.functional.softplus(self.spread(hidden)) + 0.03


class XTranslator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict(
            {name: Encoder(FEATURES[name] + DERIVED * (name == "camera")) for name in MODALITIES}
        )
        self.decoders = nn.ModuleDict({n: Decoder(FEATURES[n], 8 if n == "ftm" else WIDTH) for n in MODALITIES})
        self._scales = {name: torch.tensor(scale, dtype=torch.float32) for name, scale in SCALES.items()}

    def encode(self, name: str, window: Tensor) -> Tensor:
        scaled = window / self._scales[name]
        return self.encoders[name](with_course(scaled) if name == "camera" else scaled)

    def decode(self, name: str, code: Tensor, camera: Tensor | None) -> tuple[Tensor, Tensor]:
        mean, spread = self.decoders[name](code)
        if name == "ftm" and camera is not None:
            return camera[..., -1:] + mean, spread  # geometry gives the range; the network only corrects it
        return mean * self._scales[name], spread * self._scales[name]

    def forward(self, camera: Tensor) -> Tensor:
        """Camera to phone: [K, N, CAMERA_FEATURES] to the means and then the spreads of CHANNELS."""
        code = self.encode("camera", camera)
        (imu, imu_spread), (ftm, ftm_spread) = self.decode("imu", code, camera), self.decode("ftm", code, camera)
        return torch.cat([imu, ftm, imu_spread, ftm_spread], dim=2)

    def loss(self, camera: Tensor, phone: Tensor) -> Tensor:
        """All six losses. A term is a squared error, as in the paper, plus a likelihood that learns the spreads."""
        windows = {"camera": camera, "imu": phone[..., :RANGE], "ftm": phone[..., RANGE:]}
        terms = [term for loss in LOSSES.values() for term in loss]
        few = camera.shape[1] // 8  # the auxiliary paths need no more than this
        codes = {n: self.encode(n, w.nan_to_num()[:, : None if n == "camera" else few]) for n, w in windows.items()}
        total = torch.zeros(())
        for fed, scored in sorted(set(terms)):
            deployed = fed == ("camera",) and scored != "camera"
            batch = slice(None if deployed else few)
            code = torch.stack([codes[name][:, batch] for name in fed]).sum(dim=0)
            mean, spread = self.decode(scored, code, camera[:, batch] if "camera" in fed else None)
            target = windows[scored][:, batch]
            miss = target.nan_to_num() - mean
            # The heavy-tailed likelihood alone would write off every turn as an outlier.
            surprise = 2.5 * torch.log1p((miss / spread) ** 2 / 4) + spread.log()
            term = (((miss / self._scales[scored]) ** 2 + LIKELIHOOD_WEIGHT * surprise) * target.isfinite()).mean()
            total = total + terms.count((fed, scored)) * (1 if deployed else AUXILIARY_WEIGHT) * term
        return total


def fit_translator(
    network: XTranslator, examples: WindowExamples, steps: int, rate: float, advance: Callable[[float], None]
) -> None:
    camera, phone = torch.from_numpy(examples.camera), torch.from_numpy(examples.phone)
    descent = Descent(network, steps, rate, advance)
    for _ in range(steps):
        batch = torch.randint(camera.shape[1], (BATCH,))
        descent.step(network.loss(camera[:, batch], phone[:, batch]))
