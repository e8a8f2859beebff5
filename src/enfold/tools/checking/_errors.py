"""How a breach of the contract is reported."""

import contextlib
from collections.abc import Iterator

import jax

_NEEDS_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class ContractError(ValueError):
    """An environment breaks the contract. The message names the leaf and the remedy."""


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report a failure in the environment's own code as a breach, with the cause chained."""
    try:
        yield
    except ContractError:
        raise
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        message = f"{what} fails: {type(error).__name__}: {first_line}"
        if isinstance(error, _NEEDS_VALUE) or "concrete values" in first_line:
            message += (
                " It needs the value of a traced array. Use jax.numpy and jnp.where in place of "
                "NumPy and if, and declare a field that fixes a shape with static_field()."
            )
        raise ContractError(message) from error
