"""All that a fold learns after its frame network."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor, nn

from raygest.models.hmm import DurationHmm
from raygest.models.policy import new_policy
from raygest.models.temporal import TemporalModel
from raygest.storage.tensors import below, prefixed

HMM_PREFIX = "grammar"  # Of its tensors in a stored model.


@dataclass(eq=False)
class SequenceModels:
    """The hidden Markov model, the temporal models by name, and the RL agent's policy."""

    hmm: DurationHmm
    temporal: dict[str, TemporalModel] = field(default_factory=dict)
    policy: nn.Module | None = None

    @property
    def gestures(self) -> int:
        """The number of gestures."""
        return len(self.hmm.first)

    def tensors(self) -> dict[str, Tensor]:
        """All their parameters, for a weights file."""
        counts = {key: torch.from_numpy(array) for key, array in asdict(self.hmm).items()}
        tensors = prefixed(HMM_PREFIX, counts)
        for name, model in self.temporal.items():
            tensors |= prefixed(name, model.state_dict())
        if self.policy:
            tensors |= prefixed("policy", self.policy.state_dict())
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], temporal: Iterable[str]) -> "SequenceModels":
        """The models in a weights file, with the temporal ones of these names."""
        counts = {key: tensor.numpy() for key, tensor in below(HMM_PREFIX, tensors).items()}
        learnt = cls(DurationHmm(**counts))
        for name in temporal:
            state = below(name, tensors)
            widths = state["network.widths"].tolist() if "network.widths" in state else []
            model = TemporalModel(name, len(state["mean"]), learnt.gestures, widths)
            model.load_state_dict(state)
            learnt.temporal[name] = model.eval()
        state = below("policy", tensors)
        if state:
            learnt.policy = new_policy(learnt.gestures)
            learnt.policy.load_state_dict(state)
        return learnt
