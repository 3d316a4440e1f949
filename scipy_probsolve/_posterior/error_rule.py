class ErrorRule:
    pass
