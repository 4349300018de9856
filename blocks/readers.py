"""What the folders above teach the loading of models. The tables lie apart, so filling them imports no block."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from glueball.blocks.parameter import Parameter
    from glueball.graph.inspect import display
    from glueball.nd.files import Entry


class StoredGraph(Protocol):
    """A graph that was read from a file."""

    def block(self, input_names: str | Sequence[str] | None, saved: "Mapping[str, Entry] | None") -> Any:
        """A `SymbolBlock` whose parameters have no values yet. `saved` is what they are going to get."""

    def lines(self) -> list[str]:
        """For people to read."""

    def drawing(self) -> "display.Graph":
        """Of what it predicts."""


# Each gives entries whose keys follow another scheme the paths of their parameters.
KEY_TRANSLATORS: "list[Callable[[Mapping[str, Parameter], Mapping[str, Entry]], Mapping[str, Entry]]]" = []

# Readers of other kinds of JSON graph. Each gives None for content that is not its own.
IMPORTERS: list[Callable[[dict[str, Any]], StoredGraph | None]] = []
