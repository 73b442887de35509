"""Steps in which the scripted agent asks to run a command, and a policy for them."""

NIGHT = '[policies.night]\nallow = ["pytest"]\ndeny = ["git push"]\n'


def runs(command):
    call = {
        "toolCallId": "c",
        "kind": "execute",
        "title": command,
        "rawInput": {"command": command},
    }
    options = [
        {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
        {"optionId": "no", "name": "No", "kind": "reject_once"},
    ]
    return ["request", "session/request_permission", {"toolCall": call, "options": options}]


def answers(hub):
    """The options that the agents were given as answers, in order."""
    return [it["result"]["outcome"].get("optionId") for it in hub.received() if "result" in it]
