def poses() -> None:
    raise NotImplementedError
