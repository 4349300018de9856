"""What the folders above teach the loading of models. The tables lie apart, so filling them imports no block."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glueball.blocks.parameter import Parameter
    from glueball.blocks.symbol_block import StoredGraph
    from glueball.nd.files import Entry

# Each gives entries whose keys follow another scheme the paths of their parameters.
KEY_TRANSLATORS: "list[Callable[[Mapping[str, Parameter], Mapping[str, Entry]], Mapping[str, Entry]]]" = []

# Readers of other kinds of JSON graph. Each gives None for content that is not its own.
IMPORTERS: "list[Callable[[dict[str, Any]], StoredGraph | None]]" = []
