"""The weight-dropped LSTM of Merity, Keskar and Socher (2018), with tied embeddings."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import dropout

WORD_DROPOUT = 0.1
INPUT_DROPOUT = 0.4
RECURRENT_DROPOUT = 0.5
HIDDEN_DROPOUT = 0.25  # between layers
OUTPUT_DROPOUT = 0.4
SIZE_PENALTY = 2.0
CHANGE_PENALTY = 1.0


class LanguageModel(nn.Module):
    """Sequences are time x batch. A state is every layer's h and c, side by side."""

    carried: Tensor

    def __init__(
        self, vocabulary: int, sizes: list[int], batch_size: int, regularisation: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, sizes[-1])
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.bias = nn.Parameter(torch.zeros(vocabulary))
        self.layers = nn.ModuleList(map(nn.LSTM, [sizes[-1], *sizes], sizes))
        self.sizes = sizes
        self.regularisation = regularisation
        # Training carries its state from batch to batch. As a buffer, it is saved with the run.
        self.register_buffer("carried", torch.zeros(2, batch_size, sum(sizes)))

    def forward(self, words: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the next state, and the penalty on the last layer's activations."""
        if state is None:
            state = self.carried.new_zeros(2, words.shape[1], sum(self.sizes))
        kept_words = self._drop(self.bias.new_ones(len(self.bias), 1), WORD_DROPOUT)
        hidden = self.embedding(words) * kept_words[words]
        states = []
        for depth, layer_state in enumerate(state.split(self.sizes, 2)):
            hidden = self._drop_locked(hidden, HIDDEN_DROPOUT if depth else INPUT_DROPOUT)
            hidden, next_state = self._run_layer(self.layers[depth], hidden, layer_state)
            states.append(next_state)
        output = self._drop_locked(hidden, OUTPUT_DROPOUT)
        change = hidden.diff(dim=0).square().mean()
        penalty = SIZE_PENALTY * output.square().mean() + CHANGE_PENALTY * change
        logits = nn.functional.linear(output, self.embedding.weight, self.bias)
        return logits, torch.cat(states, dim=2), self.regularisation * penalty

    def _run_layer(self, layer: nn.Module, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One LSTM layer's outputs and next state. Training drops some of its recurrent weights."""
        replaced = {}
        if self.training:
            recurrent = layer.get_parameter("weight_hh_l0")
            replaced["weight_hh_l0"] = self._drop(recurrent, RECURRENT_DROPOUT)
        outputs, h_and_c = functional_call(layer, replaced, (inputs, state.contiguous().chunk(2)))
        return outputs, torch.cat(h_and_c).detach()

    def _drop(self, tensor: Tensor, rate: float) -> Tensor:
        return dropout(tensor, self.regularisation * rate, self.training)

    def _drop_locked(self, sequence: Tensor, rate: float) -> Tensor:
        """One mask for all time steps."""
        return sequence * self._drop(torch.ones_like(sequence[:1]), rate)
