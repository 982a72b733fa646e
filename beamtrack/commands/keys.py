def keys() -> None:
    raise NotImplementedError
