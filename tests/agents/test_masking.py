import pytest

from acphub.agents.masking import secrets_in


@pytest.mark.parametrize(
    ("url", "password"),
    [("pg://me:two words@db", b"two words"), ("pg://me:hunter2@db?by=a@b", b"hunter2")],
)
def test_the_password_of_a_url_is_a_secret_by_itself(url, password):
    assert (b"$DATABASE", password) in secrets_in({"DATABASE": url})
