from tests.data.fixtures import world  # noqa: F401
