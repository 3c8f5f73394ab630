"""One figure of ours against another, with its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    name: str
    ours: float
    against: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.against

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))

    def row(self) -> list[str]:
        amounts = [f"{amount:.4g} {self.unit}" for amount in (self.ours, self.against)]
        target = ["", ""]
        if self.at_most or self.at_least:
            bound = f"at most {self.at_most}" if self.at_most else f"at least {self.at_least}"
            target = [bound, "met" if self.met else "MISSED"]
        return [self.name, *amounts, f"{self.ratio:.2f}", *target]
