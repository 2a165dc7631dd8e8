"""One line of the results table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    case: str
    spanlease: str
    beside: str
    target: str
    met: bool

    def __str__(self) -> str:
        return f"| {self.case} | {self.spanlease} | {self.beside} | {self.target} | {'yes' if self.met else '**no**'} |"


HEADER = "| Case | Spanlease | Beside it | Target | Met |\n|---|---|---|---|---|"
