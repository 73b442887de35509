"""The turns in a journal that its transcript did not bring."""

from collections.abc import Iterable
from itertools import groupby

from acphub.protocol import events, updates
from acphub.protocol.messages import decode_entries
from acphub.transcripts.recording import known
from acphub.transcripts.recording.known import KnownPrompt
from acphub.transcripts.recording.recorder import SENDER
from acphub.transcripts.recording.story import Story


def take_in(story: Story, lines: Iterable[bytes]) -> bool:
    """Make the prompts in these lines known to the story. Returns whether a turn begins in them."""
    wanted = (x for x in lines if x.startswith(events.EVENT_PREFIX) or b'"user_message_chunk"' in x)
    entries = (decode_entries([line])[0] for line in wanted)
    # A turn may have begun before the last import, and end only now.
    unended = [prompt for prompt in story.known_prompts if prompt.end == known.OPEN]
    found: list[KnownPrompt] = []
    turn = None
    for message, run in groupby(entries, _message):
        if message is not None:
            if turn:
                content = [chunk.content for chunk in run if isinstance(chunk, updates.Chunk)]
                prompt = KnownPrompt.of(turn.at, content, turn.by == SENDER)
                found.append(prompt)
                unended.append(prompt)
            continue
        for entry in run:
            if isinstance(entry, events.TurnStarted | events.TurnEnded):
                for prompt in unended:
                    prompt.end = max(entry.at, prompt.start)
                unended = []
                turn = entry if isinstance(entry, events.TurnStarted) else turn
    known.add(story.known_prompts, found)
    return turn is not None


def _message(entry: object) -> str | None:
    """Steering gives a turn more than one prompt, each with an id of its own."""
    return entry.message_id or "" if isinstance(entry, updates.UserMessageChunk) else None
