"""Errors of this package. Each message is fit to show to a person."""


class AddonError(Exception):
    """A request about configuration, addons or abilities was refused, and nothing was changed."""


class InvalidDescriptor(AddonError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems
