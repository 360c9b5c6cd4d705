from tests.runs.commands import project  # noqa: F401
