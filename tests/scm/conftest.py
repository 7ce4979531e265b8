from tests.publishing.conftest import as_user, branch_off, github, hosted, work  # noqa: F401
