def experiment() -> None:
    raise NotImplementedError
