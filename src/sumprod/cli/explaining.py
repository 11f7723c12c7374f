"""The command `explain`."""


def explain() -> None: ...
