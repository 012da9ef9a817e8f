"""Checks of arguments that many public functions share."""


def check_count(name: str, value: object, least: int) -> None:
    """Refuse an argument that is neither None nor an integer of at least `least`."""
    index = getattr(value, "__index__", None)
    if value is not None and (index is None or isinstance(value, bool) or index() < least):
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
