import pytest

from acphub.agents.secret_values import suspects_in_env


@pytest.mark.parametrize(
    ("url", "password"),
    [("pg://me:two words@db", b"two words"), ("pg://me:hunter2@db?by=a@b", b"hunter2")],
)
def test_the_password_of_a_url_is_a_secret_by_itself(url, password):
    assert (b"$DATABASE", password) in suspects_in_env({"DATABASE": url})
