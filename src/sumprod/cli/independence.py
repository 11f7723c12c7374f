"""The command `independent`."""


def independent() -> None: ...
