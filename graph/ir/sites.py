"""Where in a model an operator was traced."""

from typing import NamedTuple


class Unit(NamedTuple):
    """One call of a Composite, whose operators stay together. `mark` tells it from others."""

    name: str
    mark: object

    @property
    def backward(self) -> "Unit":
        return Unit(f"{self.name}.backward", self.mark)


class Site(NamedTuple):
    path: str = ""  # of the block
    line: str = ""
    unit: Unit | None = None
    recomputation: object = None  # marks one call of an activation checkpoint

    def explain(self, error: BaseException) -> None:
        """Adds this site to an error that its operator raised on replay."""
        if not self.line or vars(error).setdefault("_site", self) is not self:
            return
        note = f"in {self.path}, traced at {self.line}" if self.path else f"traced at {self.line}"
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]} ({note})",)
        else:
            error.add_note(note)
