import pytest

from tests.support.agent_homes import claude_env
from tests.support.night import pass_the_night


@pytest.mark.slow
@pytest.mark.long
def test_an_epic_lands_with_nobody_there(service, project, sample, model, tmp_path):
    project.env |= claude_env(tmp_path / "home", model)

    pass_the_night(project, sample, model, "--trust")
