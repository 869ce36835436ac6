"""Where the tokens of a padded batch stand in the one row that the layers get."""

from typing import NamedTuple

from torch import Tensor


class Layout(NamedTuple):
    mask: Tensor
    """True for the tokens of the padded batch, which is padded on the right."""
    has_padding: bool
    kept: Tensor | None
    """The places of the padded batch that the layers compute: the rows' tokens, then some filler. None if
    they compute the padded batch itself."""
    offsets: Tensor | None
    """Where each row, and each stretch of filler, begins among those. None if no kernel takes them."""
    longest: int
    """No row or stretch is longer."""

    def pack(self, padded: Tensor) -> Tensor:
        if self.kept is None:
            return padded
        whole = padded.expand(len(self.mask), *padded.shape[1:])
        return whole.flatten(0, 1).index_select(0, self.kept)[None]

    def unpack(self, packed: Tensor) -> Tensor:
        if self.kept is None:
            return packed
        places = packed.new_zeros(self.mask.numel(), *packed.shape[2:])
        return places.index_copy_(0, self.kept, packed.squeeze(0)).view(*self.mask.shape, *packed.shape[2:])
