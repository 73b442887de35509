import json
from random import Random

import pytest

pytest.importorskip("hyperscan")

from acphub.fleet.masking.fingerprints import Fingerprint
from acphub.fleet.masking.journal_masker import JournalMasker
from acphub.fleet.masking.secrets import Secrets
from acphub.protocol.events import TurnEnded, event_line
from acphub.protocol.updates import update_line
from acphub.stress.workloads import Burst, Chunks, chunk, tool_call

# Put together here, so that no scanner takes this file for a leak.
BODY = "Zq7" + "xK2mP9vL4nR8wT1yB6cD3fG5hJ0sA" + "u7Ye"
KEY_LINES = ["MIIE" + (BODY * 2)[n : n + 60] for n in range(4)] + ["Qx7vB2=="]
KNOWN = "correct-horse-7"


def pem(lines, between="\n"):
    return between.join(
        ["-----BEGIN RSA " + "PRIVATE KEY-----", *lines, "-----END RSA PRIVATE KEY-----"]
    )


COMMANDS = [
    "redis-cli -h db -p 6379 -a @@ ping",
    "redis-cli --pass @@ ping",
    "redis-cli AUTH @@\n",
    'sqlcmd -S db -Q "select 1; go" -U sa -P @@\n',
    "sqlcmd -U sa \\\n  -P '@@' -i x",
    "echo @@ | sudo -S apt update",
    "cd x && echo '@@'|sudo -k -S true",
    "printf '%s\\n' @@ | docker login -u ada --password-stdin x",
    "sudo -S ls <<< @@\n",
    "mongosh -u ada -p @@ db",
    "mariadb-dump -u root -p@@ db",
    "7z a -p@@ x.7z y",
    "unzip -P @@ x.zip",
    "az login -u ada -p @@\n",
    "ldapsearch -x -D cn=a -w @@ x",
    "smbclient //h/s -U ada%@@ -c ls",
    "sqlplus scott/@@ x",
    "htpasswd -cb users ada @@\n",
    "openssl pkcs12 -passin pass:@@ -in x",
    "keytool -list -storepass @@ -v",
    'gpg --batch --passphrase "@@" -c x',
    "wget --http-password=@@ x",
    "influx -username a -password @@ x",
    "ssh-keygen -t ed25519 -N @@ -f x",
    "rabbitmqctl add_user ada @@\n",
    "nmcli dev wifi connect Home password @@\n",
    "vault login @@\n",
    "Log in, the password is @@ today",
]
MASKED = [
    (f"use sk-ant-{BODY} now", "use sk-[masked] now"),
    (f"a\nsk-proj-{BODY}\n", "a\nsk-[masked]\n"),
    (f"\x1b[32msk-{BODY}\x1b[0m", "\x1b[32msk-[masked]\x1b[0m"),
    (f"ghp_{BODY}.", "ghp_[masked]."),
    (f"xoxb-12-{BODY} ", "xoxb-[masked] "),
    (f"(AIza{BODY})", "(AIza[masked])"),
    ("id AKIA" + "IOSFODNN7EXAMPLE ", "id AKIA[masked] "),
    (f"jwt eyJ{BODY}.eyJ{BODY}.{BODY} ", "jwt eyJ[masked] "),
    ("postgres://ada:p@ss:w0rd@db/x", "postgres://ada:[masked]@db/x"),
    ("redis://:hunter2@cache", "redis://:[masked]@cache"),
    ("nats://s3cret@10.0.0.1:4222 ", "nats://[masked]@10.0.0.1:4222 "),
    (f"https://x.test/?a=1&sig={BODY}&b=2", "https://x.test/?a=1&sig=[masked]&b=2"),
    (f"Authorization: Bearer {BODY}\n", "Authorization: Bearer [masked]\n"),
    ("authorization: Basic YWRhOnB3\n", "authorization: Basic [masked]\n"),
    ("curl -s -u ada:hunter2 x", "curl -s -u ada:[masked] x"),
    ("export DB_PASSWORD=sw;ord\n", "export DB_PASSWORD=[masked]\n"),
    (f"AWS_SECRET_ACCESS_KEY={BODY}/+\n", "AWS_SECRET_ACCESS_KEY=[masked]\n"),
    (f"aws_secret_access_key = {BODY}\n", "aws_secret_access_key = [masked]\n"),
    ("password: swordfish\n", "password: [masked]\n"),
    ('password = "two wörds"', 'password = "[masked]"'),
    (f"api_key='{BODY}'", "api_key='[masked]'"),
    (f'{{"apiKey": "{BODY}", "n": 1}}', '{"apiKey": "[masked]", "n": 1}'),
    (f'env["MY_TOKEN"] = "{BODY}"', 'env["MY_TOKEN"] = "[masked]"'),
    (f"run --token {BODY} x", "run --token [masked] x"),
    (f"https://{BODY}@x.test/a.git", "https://[masked]@x.test/a.git"),
    ('curl -X POST x -u "ada:hunter2" y', 'curl -X POST x -u "ada:[masked]" y'),
    (f"Cookie: a=1; session={BODY}\n", "Cookie: a=[masked]\n"),
    ("mysql -u root -phunter2 db", "mysql -u root -p[masked] db"),
    ("sshpass -p hunter2 ssh x", "sshpass -p [masked] ssh x"),
    ("machine x login ada password hunter2\n", "machine x login ada password [masked]\n"),
    ("Uid=ada;Pwd=hunter2;", "Uid=ada;Pwd=[masked];"),
    ("<password>hunter2</password>", "<password>[masked]</password>"),
    ("WITH PASSWORD 'two words';", "WITH PASSWORD '[masked]';"),
    ("**Password:** `hunter2`", "**Password:** `[masked]`"),
    ('password: str = "hunter2"', 'password: str = "[masked]"'),
    ("password\t= hunter2\n", "password\t= [masked]\n"),
    ("- name: DB_PASSWORD\n  value: hunter2\n", "- name: DB_PASSWORD\n  value: [masked]\n"),
    (f"\x1b[31mAPI_KEY\x1b[m\x1b[K={BODY}\n", "\x1b[31mAPI_KEY\x1b[m\x1b[K=[masked]\n"),
    (f"AWS_BEARER_TOKEN_BEDROCK={BODY}\n", "AWS_BEARER_TOKEN_BEDROCK=[masked]\n"),
    (f"The API key is `{BODY}`.", "The API key is `[masked]`."),
    (f'setdefault("API_KEY", "{BODY}")', 'setdefault("API_KEY", "[masked]")'),
    (f'{{"auth": "{BODY}=="}}', '{"auth": "[masked]"}'),
    *(
        (command.replace("@@", "hunter2"), command.replace("@@", "[masked]"))
        for command in COMMANDS
    ),
    ("redis-cli -a 'two; w$rds' ping", "redis-cli -a '[masked]' ping"),
    ('echo "two words" | sudo -S ls', 'echo "[masked]" | sudo -S ls'),
    ("echo ada:hunter2 | sudo chpasswd\n", "echo [masked] | sudo chpasswd\n"),
    (f"it is {KNOWN}!", "it is [masked]!"),
    (pem(KEY_LINES) + "\nAfter", pem(["[masked]"] * 5) + "\nAfter"),
    (pem(KEY_LINES, "\r\n  12→"), pem(["[masked]"] * 5, "\r\n  12→")),
]
HARMLESS = [
    "echo done | sudo tee log; echo $PW | sudo -S ls\n",
    "redis-cli -p 6379 ping\nls -a src",
    'mysql -u root -p shop; redis-cli -a "$PW" ping; ssh-keygen -N "" -f x',
    "docker login --password-stdin; psql --no-password -l; the password is wrong",
    "a task-management-and-planning-tool",
    "http://localhost:8080/a@b and ada@example.com",
    "git@github.com:a/b.git",
    "token = self.next_token()\n",
    "password = getpass()\n",
    "def login(password: str, token: Token) -> None:",
    "connect(password=password, token=args.token2)",
    "API_KEY=$API_KEY TOKEN=${TOKEN}\n",
    "max_tokens=100000000 and the bearer instrumentation",
    'if line == "-----BEGIN ' + 'PRIVATE KEY-----": return Parse(line)',
    "commit 3c96bf3a6af7703f0d4aff3c96bf3a6af7703f0d",
    "docker run -u 1000:1000 x; date -u +%H:%M; fetch -u https://example.com/a",
    "TOKEN_LIMIT=4096 API_KEY_FILE=/run/secrets/key1 PASSWORD_MIN_LENGTH=12",
    'fields = ["password", "token", "created_at_utc"]',
]


@pytest.fixture(scope="module")
def secrets():
    return Secrets([Fingerprint.of(KNOWN)])


def message(text):
    return update_line("s", chunk("message", text))


def terminal(text):
    meta = {"terminal_output_delta": {"data": text, "terminal_id": "t"}}
    return update_line("s", {"sessionUpdate": "tool_call_update", "toolCallId": "t", "_meta": meta})


def text_of(block):
    updates = [json.loads(line)["params"].get("update", {}) for line in block.splitlines()]
    return "".join(
        update.get("content", {}).get("text", "")
        + update.get("_meta", {}).get("terminal_output_delta", {}).get("data", "")
        for update in updates
    )


def stream(secrets, lines, sizes):
    """Mask `lines` as they would arrive, so many at a time."""
    masker, out, position, arrived = JournalMasker(secrets), [], 0, 0
    while position < len(lines):
        arrived = min(len(lines), arrived + next(sizes))
        block, count = masker.mask(b"".join(lines[position:arrived]), hold=True)
        assert block.count(b"\n") == count
        out.append(block)
        position += count
    return b"".join(out)


@pytest.mark.parametrize(("text", "expected"), MASKED + [(text, text) for text in HARMLESS])
def test_a_string(secrets, text, expected):
    assert secrets.mask_value({"text": text}) == {"text": expected}


@pytest.mark.parametrize(("text", "expected"), MASKED + [(text, text) for text in HARMLESS])
@pytest.mark.parametrize("line", [message, terminal])
def test_any_split_gives_the_same_text(secrets, text, expected, line):
    random = Random(text)
    other = update_line("s", {"sessionUpdate": "usage_update", "used": 1, "size": 2})
    for longest in (1, 3, 9, 50):
        lines, rest = [], text
        while rest:
            size = random.randint(1, longest)
            lines += [line(rest[:size]), *[other] * (random.random() < 0.2)]
            rest = rest[size:]
        lines.append(event_line("s", TurnEnded("turn")))
        masked = stream(secrets, lines, iter(lambda: random.randint(1, 4), None))
        assert masked.count(b"\n") == len(lines)
        # A known value is recognised from its fourth character on.
        assert text_of(masked) == expected or KNOWN in text
        assert KNOWN[3:7] not in text_of(masked)


def test_fields_with_telling_names(secrets):
    value = {
        "password": 'a"b\\',
        "env": [{"name": "MY_API_KEY", "value": BODY}],
        "token": 123456789012,
        "lines": pem(KEY_LINES, "\n+").split("\n"),
    }
    assert secrets.mask_value(value) == {
        "password": "[masked]",
        "env": [{"name": "MY_API_KEY", "value": "[masked]"}],
        "token": 123456789012,
        "lines": pem(["[masked]"] * 5, "\n+").replace("+[", "[").split("\n"),
    }


def test_a_known_secret_is_told_from_its_look_alikes(secrets):
    alike = "correct-horse-8 is not correct-horse, nor corr"
    assert secrets.mask_value(f"{alike}{KNOWN}") == f"{alike}[masked]"


def test_a_command_as_an_array(secrets):
    value = {"argv": ["redis-cli", "-h", "db", "-a", "hunter2", "ping"], "a": "zip", "-P": "x"}
    assert secrets.mask_value(value) == value | {
        "argv": ["redis-cli", "-h", "db", "-a", "[masked]", "ping"]
    }


@pytest.mark.parametrize("mark", ["…", "..."])
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_secret_that_a_title_cuts_short(secrets, mark, ensure_ascii):
    starts = {"psql postgres://ada:": "hunter2", "use ": KNOWN[:-1], "ghp_": BODY[:11]}
    titles = [start + secret + mark for start, secret in starts.items()] + [f"Fix it{mark}"]
    masked = json.loads(secrets.mask(json.dumps(titles, ensure_ascii=ensure_ascii).encode()))
    assert masked == [f"{start}[masked]{mark}" for start in starts] + [f"Fix it{mark}"]


def test_escapes_hide_nothing(secrets):
    hidden = rb'{"a":"postgres:\/\/ada:pw@db","b":"PASSWORD\u003dhunter2","c":"\\u0041\u0022"}'
    assert json.loads(secrets.mask(hidden)) == {
        "a": "postgres://ada:[masked]@db",
        "b": "PASSWORD=[masked]",
        "c": '\\u0041"',
    }


def test_a_stalled_secret_is_masked_and_so_is_its_rest(secrets):
    masker = JournalMasker(secrets)
    start = message("Look: ") + message("ghp_" + BODY[:5])
    assert masker.mask(start, hold=True) == (message("Look: "), 1)
    assert text_of(masker.mask(message("ghp_" + BODY[:5]), hold=False)[0]) == "ghp_[masked]"
    assert text_of(masker.mask(message(BODY[5:] + " ok"), hold=True)[0]) == " ok"


def test_a_tool_call_ends_the_message(secrets):
    block = message("see http://localhost:8080") + update_line("s", tool_call("t", "ls", "read"))
    assert JournalMasker(secrets).mask(block, hold=True) == (block, 2)


@pytest.mark.parametrize("workload", [Chunks(count=5000), Burst(count=200, megabytes=1)])
def test_clean_lines_pass_untouched(secrets, workload):
    block = b"".join(workload.lines("s")) + event_line("s", TurnEnded("turn"))
    assert JournalMasker(secrets).mask(block, hold=True)[0] is block


@pytest.mark.slow
def test_output_is_always_json_of_the_same_shape():
    secrets = Secrets(map(Fingerprint.of, ["n0t-a-newline", "001b-and-more", '"quoted\\1']))
    parts = [text for text, _ in MASKED[:-2]] + KEY_LINES + pem([]).split("\n")
    parts += ["password", "token", "=", ":", '"', "'", "\\", "\n", "\x1b", "://", "@", " ", "é"]
    parts += ["…", "...", "`", "\t", "**"]
    parts += ["\n0t-a-newline", "\x1b-and-more", "quoted\\1", "PASSWORD=", "sk-", BODY] * 2
    random = Random(1)

    def text():
        joined = "".join(random.choices(parts, k=random.randint(0, 6)))
        return joined[: random.randint(0, 200)]

    for _ in range(5000):
        value = [text(), {"password": text(), "token": [text(), 1]}, json.dumps({"secret": text()})]
        encoded = json.dumps(value, ensure_ascii=random.random() < 0.5).encode()
        masked = json.loads(secrets.mask(encoded))
        assert [type(item) for item in masked] == [str, dict, str]
        assert list(masked[1]) == ["password", "token"]
        lines = [message(text()) for _ in range(3)]
        block, count = JournalMasker(secrets).mask(b"".join(lines), hold=False)
        assert count == len([json.loads(line) for line in block.splitlines()]) == 3
