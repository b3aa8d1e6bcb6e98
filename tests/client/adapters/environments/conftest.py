import pytest

from tests.client.adapters.environments import forms


@pytest.fixture(autouse=True)
def _nothing_played():
    for log in (forms.PLAYED, forms.RESETS, forms.ILLEGAL):
        log.clear()
