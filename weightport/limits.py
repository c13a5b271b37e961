"""How large a model may be. Each limit is far above any published network."""

from weightport.errors import WeightportError

MAX_NODES = 200_000
MAX_NESTING = 64
MAX_RANK = 8
MAX_CONFIG_BYTES = 256 * 2**20
MAX_TENSOR_VALUES = 2**32
MAX_WEIGHT_VALUES = 2**34


def check_limit(what: str, value: int, limit: int) -> None:
    if value > limit:
        raise WeightportError(
            f"{what} is {value:,}, above weightport's limit of {limit:,}. Check that the file is not damaged."
        )
