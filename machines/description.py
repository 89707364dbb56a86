"""What the passes that all targets share may ask of a machine."""

from __future__ import annotations

from typing import NamedTuple

from ..tensors.dtypes import I8, DType


class Rates(NamedTuple):
    """What a machine gets through in any one unit of time. The choice between ways to convolve rests on these."""

    products: float  # multiply-adds
    weights: float  # elements that stream in from memory
    transforms: float  # elements through one of Winograd's transforms
    lanes: int  # channels are computed in multiples of this
    has_spare_adders: bool = False  # whether as many additions again run beside its multiply-adds
    direct_gain: float = 1  # from narrow factors, which Winograd's transforms would make too coarse


class Machine:
    """The answers here suit a plain scalar processor. A description overrides those that differ."""

    @property
    def rates(self) -> Rates:
        return Rates(products=2, weights=1.2, transforms=0.25, lanes=1)

    @property
    def dot_products(self) -> tuple[tuple[DType, DType], ...]:
        """The pairs of types that one instruction multiplies and sums into 32 bits, a word at a time."""
        return ()

    @property
    def byte_dot(self) -> DType | None:
        """The bytes that it multiplies by int8 weights in that way, if any."""
        return next((left for left, right in self.dot_products if right == I8), None)

    @property
    def small_dot_products(self) -> tuple[tuple[DType, DType], ...]:
        """More such pairs, for which the sum of two neighbouring products must fit an int16."""
        return ()

    @property
    def word_lanes(self) -> int:
        """The lanes of a vector in which `simd.dot` works, or 0 if a kernel cannot use that op."""
        return 0

    @property
    def line_bytes(self) -> int:
        """Of the data cache, or 0 if how rows fall into its sets does not matter."""
        return 0

    @property
    def longest_column_bytes(self) -> int:
        """Of a product's weights. From this length on its reduction is cut into blocks, and never if it is 0."""
        return 0

    @property
    def byte_lookup_instructions(self) -> int:
        """To look a vector up in a table of 256 bytes. Without a permutation of bytes, each lane takes a few."""
        return 3 * max(self.rates.lanes, 4)

    @property
    def has_vector_math(self) -> bool:
        """Whether its own `exp`, `log`, `tanh` and their kin are as fast as polynomials."""
        return False

    @property
    def converts_float16(self) -> bool:
        return False

    @property
    def avoids_float64(self) -> bool:
        return False

    @property
    def has_math_library(self) -> bool:
        """Whether kernels can call `sinh`, `pow` and the like, in float64 too."""
        return True

    def multiplies(self, half: DType) -> bool:
        """Whether it has a matrix instruction for factors of this 16-bit type, with sums in float32."""
        return False

    @property
    def busy_items(self) -> int:
        """How many points keep it busy, if those are so many that even a sort or a running sum must be shared out."""
        return 0
